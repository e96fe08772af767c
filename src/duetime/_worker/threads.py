"""Threads for plain `def` tasks."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from duetime._worker.attempt import Attempt, Ending
from duetime._worker.calling import call_function
from duetime._worker.handoff import Handoff
from duetime._worker.layers import Layers


class ThreadPool:
    """Grows to the work in hand.

    One thread is woken at a time, and wakes the next if jobs are left. So short jobs run one after
    another, and do not pass the GIL from thread to thread.
    Its threads are daemons, so that a stuck job does not keep the process from ending.
    """

    def __init__(self, layers: Layers, on_end: Callable[[Attempt, Ending], None]) -> None:
        self._layers, self._on_end = layers, on_end
        self._loop = asyncio.get_running_loop()
        # Each job gets a copy, so that context variables never pass from one job to the next.
        self._scope = contextvars.copy_context()
        self._waiting: deque[Attempt] = deque()
        self._wakeups: SimpleQueue[bool] = SimpleQueue()  # False ends a thread
        self._is_waking = False
        self._threads = self._in_hand = 0
        self.is_served = False  # by a thread that is not its own, so that it starts none
        self.endings = Handoff(self._end)

    def submit(self, attempt: Attempt) -> None:
        self._in_hand += 1
        self._waiting.append(attempt)
        if not self._is_waking:
            self._wake_one()
        if self._in_hand > self._threads and not self.is_served:
            # If the system has no thread to spare, the job waits for one of ours.
            with suppress(RuntimeError):
                threading.Thread(target=self.serve, name="duetime-job", daemon=True).start()
                self._threads += 1

    def close(self) -> None:
        for _ in range(self._threads):
            self.let_one_go()

    def let_one_go(self) -> None:
        self._wakeups.put(False)

    def _wake_one(self) -> None:
        self._is_waking = True
        self._wakeups.put(True)

    def serve(self) -> None:
        """Runs jobs in the calling thread, until that is let go."""
        while self._wakeups.get():
            self._is_waking = False
            self._run_what_waits()

    def _run_what_waits(self) -> None:
        thread_id, awaiter, waiting = threading.get_ident(), self._await, self._waiting
        while waiting:
            try:
                attempt = waiting.popleft()
            except IndexError:  # another thread was quicker
                return
            if waiting and not self._is_waking:
                self._wake_one()
            attempt.thread_id = thread_id
            ending = self._scope.copy().run(call_function, attempt, self._layers, awaiter)
            attempt.thread_id = None
            self.endings.put(attempt, ending)

    def _await(self, attempt: Attempt, coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        attempt.interrupt = future.cancel
        if attempt.cancelled:
            future.cancel()
        return future.result()

    def _end(self, attempt: Attempt, ending: Ending) -> None:
        self._in_hand -= 1
        self._on_end(attempt, ending)
