"""The event loop of a job process.

Only the main thread can be interrupted, so jobs of both kinds run there. While that thread
waits for a job or runs a plain `def`, another keeps the loop going for the lifespan's sake.
"""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

from duetime._worker.loops import run_until_done

T = TypeVar("T")


class MainLoop:
    def __init__(self, is_needed_meanwhile: bool) -> None:
        self.loop, self._is_needed_meanwhile = uvloop.new_event_loop(), is_needed_meanwhile
        self.task: asyncio.Task[Any] | None = None  # the one that the main thread is running
        self._background: tuple[threading.Thread, asyncio.Future[None]] | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        self.stop_background()
        self.task = task = asyncio.Task(coroutine, loop=self.loop)
        try:
            return run_until_done(self.loop, task)
        finally:
            self.task = None
            if self._is_needed_meanwhile:
                self._start_background()

    def stop_background(self) -> None:
        if self._background:
            (thread, wanted_back), self._background = self._background, None
            self.loop.call_soon_threadsafe(wanted_back.set_result, None)
            thread.join()

    def _start_background(self) -> None:
        wanted_back = self.loop.create_future()
        thread = threading.Thread(
            target=run_until_done, args=(self.loop, wanted_back), name="duetime-loop", daemon=True
        )
        thread.start()
        self._background = thread, wanted_back
