"""Steps on their way to the server, and the jobs that wait until it has them."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeAlias

from duetime._client.journal import Stored
from duetime._worker.attempt import Attempt
from duetime._worker.handoff import call_in_loop

_STEPS_PER_REPORT, _BYTES_PER_REPORT = 500, 4 * 2**20

_Entry: TypeAlias = "tuple[Attempt, bytes, Stored | None]"


class StepQueue:
    """`store` and `note` may be called from any thread."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._loop, self._wake = asyncio.get_running_loop(), wake
        self._waiting: deque[_Entry] = deque()
        self._sent: list[_Entry] = []
        self._is_woken = self._is_closed = False

    def is_on_loop(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def store(self, attempt: Attempt, step: bytes) -> Stored:
        """The future is done once the server has answered, or the attempt has been given up."""
        stored: Stored = self._loop.create_future() if self.is_on_loop() else Future()
        self._waiting.append((attempt, step, stored))
        if self._is_closed:
            self.close()
        elif type(stored) is not Future:
            self._wake()
        elif not self._is_woken:
            self._is_woken = True
            call_in_loop(self._loop, self._wake)
        return stored

    def note(self, attempt: Attempt, step: bytes) -> None:
        """It goes with the next report, and so no later than the attempt's ending."""
        if not attempt.is_over:
            self._waiting.appendleft((attempt, step, None))

    def take(self) -> list[tuple[str, bytes]]:
        steps: list[tuple[str, bytes]] = []
        waiting, size = self._waiting, 0
        self._is_woken = False
        while waiting and len(steps) < _STEPS_PER_REPORT and size < _BYTES_PER_REPORT:
            attempt, step, stored = entry = waiting.popleft()
            self._sent.append(entry)
            if not (stored and attempt.is_over):  # the job may be this worker's again by now
                steps.append((attempt.job_id, step))
                size += len(step)
        return steps

    def confirm(self) -> None:
        """Call it once the reply has been acted on, so that a job that is lost knows of that."""
        sent, self._sent = self._sent, []
        for _, _, stored in sent:
            if stored and not stored.done():
                stored.set_result(None)
        if self._waiting:
            self._wake()

    def close(self) -> None:
        self._is_closed = True
        while self._waiting:
            self._sent.append(self._waiting.popleft())
        for attempt, _, _ in self._sent:
            attempt.cancelled = True
        self.confirm()
