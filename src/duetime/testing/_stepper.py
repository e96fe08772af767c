"""A worker that makes exchanges only when asked, and moves the scripts' clock between them."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack

from duetime._client.core import Core
from duetime._store.clock import set_clock
from duetime._store.exchange import ExchangeReply
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.member import Member
from duetime._worker.options import check_worker_options
from duetime._worker.worker import Worker


class Stepper(Worker):
    """It has a thread and a loop of its own, so that a test may block its own loop to wait.

    `now` is in ms. With one slot, jobs run in one order.
    """

    def __init__(self, core: Core, now: int) -> None:
        super().__init__(core, check_worker_options(1, None, lease="1h", grace=0))
        self.now = now
        self._wait_us: int | None = None
        self._turn = asyncio.Lock()
        self._ready: Future[None] = Future()
        self._ended: Future[None] = Future()

    def start(self) -> None:
        threading.Thread(target=self._live, name="duetime-harness", daemon=True).start()
        self._ready.result()

    def finish(self) -> None:
        self.stop()
        self._ended.result()

    def step_to(self, end: int) -> Future[None]:
        assert self._loop
        return asyncio.run_coroutine_threadsafe(self._step_to(end), self._loop)

    def _live(self) -> None:
        try:
            self.run()
        except BaseException as error:
            (self._ended if self._ready.done() else self._ready).set_exception(error)
        else:
            self._ended.set_result(None)

    async def _join(self, member: Member, stack: AsyncExitStack) -> None:
        self._member, self._declared = member, len(self._core.registry.tasks)
        await self._set_clock(self.now)  # first, since rules count from when they are declared
        await super()._join(member, stack)

    def _on_started(self) -> None:
        self._ready.set_result(None)

    def _on_reply(self, reply: ExchangeReply) -> None:
        self._wait_us = reply.wait_us

    async def _exchange_until_done(self, exchange: ExchangeLoop, until_idle: bool) -> None:
        await self._stopping.wait()

    async def _step_to(self, end: int) -> None:
        async with self._turn:
            await self._declare_additions()
            await self._run_what_is_due()
            while self.now < end:
                next_due = end if self._wait_us is None else self.now + self._wait_us // 1000
                await self._set_clock(min(next_due, end))
                await self._run_what_is_due()

    async def _declare_additions(self) -> None:
        """A test may declare tasks and rules after its fixture has opened the harness."""
        if (declared := len(self._core.registry.tasks)) != self._declared:
            await self._member.leave()
            await self._member.ask(self._member.join)
            self._declared = declared

    async def _set_clock(self, millis: int) -> None:
        await self._member.store.arun(set_clock(millis))
        self.now = millis

    async def _run_what_is_due(self) -> None:
        exchange = self._exchange
        assert exchange
        while True:
            next_at = await exchange.run_once()
            if exchange.executor.running:
                await exchange.sleep_until(next_at)
            elif next_at:
                return
