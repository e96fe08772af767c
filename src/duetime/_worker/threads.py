"""Threads for plain `def` tasks."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

Work = TypeVar("Work")
Done = TypeVar("Done")


class ThreadPool(Generic[Work, Done]):
    """Grows to the work in hand, and wakes the loop once for however much has been done.

    Its threads are daemons, so that a stuck job does not keep the process from ending.
    """

    def __init__(self, do: Callable[[Work], Done], on_done: Callable[[Work, Done], None]) -> None:
        self._do, self._on_done = do, on_done
        self._loop = asyncio.get_running_loop()
        self._waiting: SimpleQueue[Work | None] = SimpleQueue()
        self._done: deque[tuple[Work, Done]] = deque()
        self._is_loop_woken = False
        self._threads = self._in_hand = 0

    def submit(self, work: Work) -> None:
        self._in_hand += 1
        self._waiting.put(work)
        if self._in_hand > self._threads:
            # If the system has no thread to spare, the work waits for one of ours.
            with suppress(RuntimeError):
                threading.Thread(target=self._serve, name="duetime-job", daemon=True).start()
                self._threads += 1

    def close(self) -> None:
        for _ in range(self._threads):
            self._waiting.put(None)

    def _serve(self) -> None:
        while (work := self._waiting.get()) is not None:
            self._done.append((work, self._do(work)))
            del work  # its arguments may be large
            if not self._is_loop_woken:
                self._is_loop_woken = True
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_loop_woken = False
        while self._done:
            self._in_hand -= 1
            self._on_done(*self._done.popleft())
