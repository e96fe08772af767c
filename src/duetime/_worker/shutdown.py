"""Stopping a worker in good order."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from duetime._worker.exchange import ExchangeLoop
from duetime._worker.handoff import call_in_loop
from duetime._worker.log import logger
from duetime._worker.options import STUCK_AFTER_SECONDS

_CLEAN_UP_SECONDS = 0.5  # for jobs that are cancelled when the grace period ends


class Shutdown:
    """`begin` and `hurry` may be called from any thread, and before the worker has started."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._exchange: ExchangeLoop | None = None
        self._begun, self._out_of_grace = asyncio.Event(), asyncio.Event()
        self.has_begun = False
        self.starting: asyncio.Task[Any] | None = None  # until the worker serves

    def begin(self) -> None:
        """Claim no more, and give running jobs the grace period."""
        self.has_begun = True
        if self._exchange:
            self._exchange.is_claiming = False  # now, even if a job is blocking the loop
            call_in_loop(self._exchange.loop, self._begun.set)

    def hurry(self) -> None:
        """End the grace period, or a start that hangs."""
        self.begin()
        if self._exchange:
            call_in_loop(self._exchange.loop, self._out_of_grace.set)
        elif self.starting:
            call_in_loop(self.starting.get_loop(), self.starting.cancel)

    async def wait(self) -> None:
        await self._begun.wait()

    async def serve(self, exchange: ExchangeLoop, work: Coroutine[Any, Any, None]) -> None:
        """Run `work`, which makes the exchanges, until it returns or the grace period is over."""
        self._exchange, executor = exchange, exchange.executor
        if self.has_begun:
            self.begin()
        running = asyncio.create_task(work)
        try:
            await first_of(running, self._begun)
            exchange.stop_claiming()
            if executor.running and not running.done():
                message = "Stopping: %d running jobs have %g s to finish"
                logger.info(message, len(executor.running), self._grace)
            await first_of(running, self._out_of_grace, self._grace)
            executor.stop_all()
            has_processes = any(attempt.has_process for attempt in executor.running)
            patience = _CLEAN_UP_SECONDS + (STUCK_AFTER_SECONDS if has_processes else 0)
            await asyncio.wait([running], timeout=patience)
            if running.done():
                running.result()
            elif executor.running:
                logger.warning(
                    "%d jobs have not stopped, and are handed back", len(executor.running)
                )
        finally:
            executor.give_up(executor.job_ids(), may_get_stuck=False)
            running.cancel()
            await asyncio.wait([running])


async def first_of(
    task: "asyncio.Task[None]", event: asyncio.Event, seconds: float | None = None
) -> None:
    """Wait until the task is done, the event is set, or the time is up."""
    waiter = asyncio.create_task(event.wait())
    try:
        await asyncio.wait([task, waiter], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiter.cancel()
