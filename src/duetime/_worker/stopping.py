"""Stopping jobs for a timeout, a cancel or a shutdown, and noticing those that do not stop."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from duetime._worker.attempt import Attempt
from duetime._worker.board import Board
from duetime._worker.options import STUCK_AFTER_SECONDS
from duetime._worker.stacks import stack_of_coroutine, stack_of_thread

_BLOCKED_SECONDS = 0.25


class Watch(NamedTuple):
    deadline: float
    timer: asyncio.TimerHandle
    place: int | None


class Stopper:
    """`stuck` has the stack of each attempt that has not stopped in time."""

    def __init__(
        self,
        running: dict[Attempt, "asyncio.Task[None] | None"],
        board: Board,
        on_stuck: Callable[[Attempt, str], None],
    ) -> None:
        self._running, self._board, self._on_stuck = running, board, on_stuck
        self._loop = asyncio.get_running_loop()
        self.watches: dict[Attempt, Watch] = {}
        self.stuck: dict[Attempt, str] = {}

    def arm_timeout(self, attempt: Attempt) -> None:
        self._watch(attempt, (attempt.timeout or 0) / 1000, self._time_out)

    def stop(self, attempt: Attempt, may_get_stuck: bool) -> None:
        """Cancel an `async def`, or raise in a job's own process. A thread is only told."""
        if attempt.cancelled or attempt not in self._running:
            return
        if attempt.offloads:
            attempt.offloads.note_stop()
        attempt.cancelled = True
        # A task that has not begun sees the flag. If it were cancelled, it would never report.
        if (task := self._running[attempt]) and getattr(task.get_coro(), "cr_suspended", False):
            task.cancel()
        if interrupt := attempt.interrupt:  # read once, as its thread may take it away
            interrupt()
        self.forget(attempt)
        if may_get_stuck and not attempt.has_process:
            self._watch(attempt, STUCK_AFTER_SECONDS, self._give_up)

    def forget(self, attempt: Attempt) -> None:
        self.stuck.pop(attempt, None)
        if watch := self.watches.pop(attempt, None):
            watch.timer.cancel()
            self._board.remove(watch.place)

    def _watch(self, attempt: Attempt, seconds: float, then: Callable[[Attempt], None]) -> None:
        deadline = time.monotonic() + seconds
        # The loop's timers may fire up to a millisecond early.
        timer = self._loop.call_later(seconds + 0.001, then, attempt)
        self.watches[attempt] = Watch(deadline, timer, self._board.add(deadline))

    def _was_loop_blocked(self, attempt: Attempt) -> bool:
        return time.monotonic() > self.watches[attempt].deadline + _BLOCKED_SECONDS

    def _time_out(self, attempt: Attempt) -> None:
        if attempt.may_be_extended and self._running[attempt] and self._was_loop_blocked(attempt):
            # The time went to another job, so this one gets its own once more.
            attempt.may_be_extended = False
            self.forget(attempt)
            self.arm_timeout(attempt)
            return
        attempt.has_timed_out = True
        self.stop(attempt, may_get_stuck=True)

    def _give_up(self, attempt: Attempt) -> None:
        self.forget(attempt)
        self.stuck[attempt] = stack = self._stack_of(attempt)
        self._on_stuck(attempt, stack)
        if attempt.offloads:
            attempt.offloads.kill_processes()

    def _stack_of(self, attempt: Attempt) -> str:
        task = self._running[attempt]
        thread_ids = [attempt.thread_id, *(attempt.offloads.thread_ids if attempt.offloads else ())]
        stack = stack_of_coroutine(task.get_coro()) if task else ""
        return stack + "".join(map(stack_of_thread, [*filter(None, thread_ids)][:2]))
