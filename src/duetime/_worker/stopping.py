"""Stopping jobs for a timeout, a cancel or a shutdown, and noticing those that do not stop."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from duetime._client.context import JobContext
from duetime._worker.deadlines import DeadlineBoard

STUCK_AFTER_SECONDS = 2
BLOCKED_SECONDS = 0.25


class Watch(NamedTuple):
    deadline: float
    timer: asyncio.TimerHandle
    place: int | None


class Stopper:
    def __init__(
        self,
        running: dict[JobContext, "asyncio.Task[None] | None"],
        board: DeadlineBoard,
        on_stuck: Callable[[JobContext], None],
    ) -> None:
        self._running, self._board, self._on_stuck = running, board, on_stuck
        self._loop = asyncio.get_running_loop()
        self.watches: dict[JobContext, Watch] = {}
        self.stuck: set[JobContext] = set()

    def arm_timeout(self, job: JobContext, millis: int) -> None:
        self._watch(job, millis / 1000, self._time_out)

    def stop(self, job: JobContext, may_get_stuck: bool) -> None:
        """Cancel an `async def`. A plain `def` is only told."""
        if job.cancelled:
            return
        job.cancelled = True
        if task := self._running[job]:
            # After its first step: a task that is cancelled before that never reports.
            self._loop.call_soon(task.cancel)
        if job._awaited:
            job._awaited.cancel()
        self.forget(job)
        if may_get_stuck:
            self._watch(job, STUCK_AFTER_SECONDS, self._give_up)

    def forget(self, job: JobContext) -> None:
        self.stuck.discard(job)
        if watch := self.watches.pop(job, None):
            watch.timer.cancel()
            self._board.remove(watch.place)

    def _watch(self, job: JobContext, seconds: float, then: Callable[[JobContext], None]) -> None:
        deadline = time.monotonic() + seconds
        # The loop's timers may fire up to a millisecond early.
        timer = self._loop.call_later(seconds + 0.001, then, job)
        self.watches[job] = Watch(deadline, timer, self._board.add(deadline))

    def _time_out(self, job: JobContext) -> None:
        was_loop_blocked = time.monotonic() > self.watches[job].deadline + BLOCKED_SECONDS
        if was_loop_blocked and job._may_be_extended and job._task._is_async:
            # The time went to another job, so this one gets its own once more.
            job._may_be_extended = False
            self.forget(job)
            self.arm_timeout(job, job._task._settings.timeout or 0)
            return
        job._has_timed_out = True
        self.stop(job, may_get_stuck=True)

    def _give_up(self, job: JobContext) -> None:
        self.forget(job)
        self.stuck.add(job)
        self._on_stuck(job)
