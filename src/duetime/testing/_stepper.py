"""A worker that makes exchanges only when asked, and moves the scripts' clock between them."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from duetime._client.context import JobContext
from duetime._client.core import Core
from duetime._model.control import Snooze, Suspend
from duetime._store.clock import set_clock
from duetime._worker.assembly import assembled
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.loops import run_on_new_loop
from duetime._worker.options import check_worker_options
from duetime._worker.shutdown import Shutdown
from duetime._worker.unsupervised import Unsupervised
from duetime.testing._failures import Failures


class Stepper:
    """It has a thread and a loop of its own, so that a test may block its own loop to wait.

    `now` is in ms. With one slot, jobs run in one order.
    """

    _exchange: ExchangeLoop
    _stepping: Future[None]

    def __init__(self, core: Core, now: int, failures: Failures | None, is_inline: bool) -> None:
        self._core, self.now, self._failures, self.is_inline = core, now, failures, is_inline
        self._options = check_worker_options(1, None, lease="1h", grace=0)
        self._declared = core.registry.changes
        self._shutdown = Shutdown(self._options.grace)
        self._interrupts: list[BaseException] = []
        self._turn = asyncio.Lock()
        self._ready: Future[None] = Future()
        self._ended: Future[None] = Future()

    def start(self) -> None:
        self._core.store.run(set_clock(self.now))  # first: rules count from when they are declared
        threading.Thread(target=self._live, name="duetime-harness", daemon=True).start()
        self._ready.result()

    def finish(self) -> None:
        self._shutdown.begin()
        self._ended.result()

    def step_to(self, end: int) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(self._step_to(end), self._exchange.loop)

    def wait_for(self, stepping: Future[None]) -> None:
        """Inline, the waiting thread is the one that runs plain `def` jobs."""
        if self.is_inline:
            threads, self._stepping = self._exchange.executor.threads, stepping
            stepping.add_done_callback(lambda _: threads.let_one_go())
            while not stepping.done():
                threads.serve()
            if self._interrupts:
                raise self._interrupts.pop()
        stepping.result()

    @contextmanager
    def pass_on_interrupt(self, _job: JobContext) -> Iterator[None]:
        """A layer for inline jobs. Ctrl-C and a test's own failure are not the job's."""
        try:
            yield
        except (Exception, asyncio.CancelledError, SystemExit, Suspend):
            raise
        except BaseException as interrupt:
            if isinstance(interrupt, BaseExceptionGroup):
                raise
            self._interrupts.append(interrupt)
            self._stepping.cancel()
            raise Snooze from None

    def _live(self) -> None:
        try:
            run_on_new_loop(self._serve(), self._options.concurrency)
        except BaseException as error:
            (self._ended if self._ready.done() else self._ready).set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self) -> None:
        # A job in another process would not see the test's mocks.
        supervision = Unsupervised(self._options, may_fork=False)
        async with assembled(self._core, self._options, supervision) as self._exchange:
            self._exchange.executor.threads.is_served = self.is_inline
            self._ready.set_result(None)
            await self._shutdown.serve(self._exchange, self._shutdown.wait())

    async def _step_to(self, end: int) -> None:
        async with self._turn:
            await self._declare_additions()
            await self._run_what_is_due()
            while self.now < end:
                wait_us = self._exchange.wait_us
                moment = end if wait_us is None else min(self.now + wait_us // 1000, end)
                await self._exchange.member.store.arun(set_clock(moment))
                self.now = moment
                await self._run_what_is_due()

    async def _declare_additions(self) -> None:
        """A test may declare tasks and rules after its fixture has opened the harness."""
        member = self._exchange.member
        if (declared := self._core.registry.changes) != self._declared:
            await member.leave()
            await member.ask(member.join)
            self._declared = declared

    async def _run_what_is_due(self) -> None:
        exchange = self._exchange
        while True:
            next_at = await exchange.run_once()
            if exchange.executor.running:
                await exchange.sleep_until(next_at)
            elif next_at:
                break
        if self._failures:
            await self._failures.raise_the_next()
