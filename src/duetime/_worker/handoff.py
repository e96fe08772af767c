"""Passing the endings of attempts from other threads to the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from duetime._worker.attempt import Attempt, Ending


def call_in_loop(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object
) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(callback, *arguments)


class Handoff:
    """Wakes the loop once for however many attempts have ended."""

    def __init__(self, on_end: Callable[[Attempt, Ending], None]) -> None:
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._is_loop_woken = False
        self.waiting: deque[tuple[Attempt, Ending]] = deque()

    def put(self, attempt: Attempt, ending: Ending) -> None:
        self.waiting.append((attempt, ending))
        if not self._is_loop_woken:
            self._is_loop_woken = True
            call_in_loop(self._loop, self._deliver)

    def _deliver(self) -> None:
        self._is_loop_woken = False
        while self.waiting:
            self._on_end(*self.waiting.popleft())
