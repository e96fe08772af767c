"""The event loops that duetime makes, which a job must not be able to stop."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_SPARE_THREADS = 32


def run_until_done(loop: asyncio.AbstractEventLoop, future: "asyncio.Future[T]") -> T:
    future.add_done_callback(lambda _future: loop.stop())
    while not future.done():
        # asyncio throws these out of the loop when a task that a job started raises them.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    return future.result()


def run_on_new_loop(work: Coroutine[Any, Any, None], slots: int) -> None:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        loop = runner.get_loop()
        # asyncio's own has a few threads, and a few stuck jobs would take them all.
        loop.set_default_executor(ThreadPoolExecutor(slots + _SPARE_THREADS, "asyncio"))
        run_until_done(loop, loop.create_task(work))
