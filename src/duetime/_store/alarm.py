"""A timer whose time may be moved often, at next to no cost."""

import asyncio
from collections.abc import Callable
from time import monotonic

NEVER = float("inf")


class Alarm:
    """The loop's timer is set only when the time moves closer. If it moves away, the timer goes
    off in vain once, and is set again."""

    def __init__(self, on_time: Callable[[], None]) -> None:
        self._on_time = on_time
        self._loop = asyncio.get_running_loop()
        self._due_at = self._set_for = NEVER
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due_at: float) -> None:
        """By the monotonic clock. NEVER calls it off."""
        self._due_at = due_at
        if due_at < self._set_for:
            self._set_for = due_at
            self._start_timer(due_at)

    def close(self) -> None:
        self._set_for = -NEVER  # so that it is never set again
        if self._handle:
            self._handle.cancel()

    def _start_timer(self, due_at: float) -> None:
        if self._handle:
            self._handle.cancel()
        self._handle = self._loop.call_later(max(due_at - monotonic(), 0), self._go_off)

    def _go_off(self) -> None:
        due_at, self._due_at, self._set_for = self._due_at, NEVER, NEVER
        if monotonic() < due_at:
            self.set(due_at)
        else:
            self._on_time()
