"""A worker's life: joining, the lifespan, running, and stopping in good order."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Self

import uvloop

from duetime._client.context import JobContext
from duetime._client.core import Core
from duetime._client.rule_info import unfed_rules
from duetime._model.errors import Conflict
from duetime._store.exchange import ExchangeReply
from duetime._store.membership import WorkerKind
from duetime._worker.deadlines import DeadlineBoard
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.executor import Surroundings
from duetime._worker.heartbeat import Heartbeat
from duetime._worker.log import add_job_fields, logger
from duetime._worker.member import Member, new_lineage, new_worker_id
from duetime._worker.options import WorkerOptions
from duetime._worker.signals import on_stop_signals
from duetime._worker.watchdog import Watchdog

_CLEAN_UP_SECONDS = 0.5  # for jobs that are cancelled when the grace period ends


class Worker:
    """Runs an app's jobs in this process. Get one from `app.worker()`, and run it once."""

    _kind: WorkerKind = "unsupervised"

    def __init__(self, core: Core, options: WorkerOptions) -> None:
        self._core, self._options = core, options
        self._id, self._lineage = new_worker_id(), new_lineage()
        self._board = DeadlineBoard(options.concurrency)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._exchange: ExchangeLoop | None = None
        self._is_stopping = False
        self._started = asyncio.Event()
        self._stopping = asyncio.Event()
        self._out_of_grace = asyncio.Event()

    def run(self, until_idle: bool = False) -> None:
        """Block until `stop()`, SIGTERM or SIGINT. A second signal ends the grace period.

        With `until_idle`, also return when nothing is ready, running or retrying and no backfill
        group runs.
        """
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise Conflict("An event loop is running here. Use `async with app.worker():` in it.")
        with (
            on_stop_signals(self._on_signal),
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        ):
            loop = runner.get_loop()
            serving = loop.create_task(self.arun(until_idle))
            while not serving.done():
                # asyncio throws these out of the loop when a task that a job started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(serving)
            serving.result()

    async def arun(self, until_idle: bool = False) -> None:
        """The async twin of `run`. It leaves signals to the caller."""
        if self._loop:
            raise Conflict("This worker has been run before. Get a new one from app.worker().")
        self._loop = asyncio.get_running_loop()
        member = Member(self._core, self._options, self._id, self._kind, self._lineage)
        add_job_fields()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(member.store.aclose)
            await self._join(member, stack)
            lifespan = self._core.lifespan
            state = await stack.enter_async_context(lifespan()) if lifespan else None
            self._exchange = exchange = ExchangeLoop(
                member, Surroundings(state, self._board, self._on_stuck), self._on_reply
            )
            stack.push_async_callback(exchange.close)
            stack.callback(Watchdog(exchange.executor, self._on_overrun).stop)
            self._on_started()
            if not self._is_stopping:
                await self._serve(exchange, until_idle)
        logger.info("Worker %s has stopped", self._id)

    def stop(self) -> None:
        """Claim no more, give running jobs the grace period, and hand back the rest.

        It returns at once, and may be called from any thread.
        """
        self._is_stopping = True
        if self._exchange:
            self._exchange.is_claiming = False  # now, even if a job is blocking the loop
        self._call_in_loop(self._stopping.set)

    async def __aenter__(self) -> Self:
        self._background = asyncio.create_task(self.arun())
        try:
            await _first(self._background, self._started)
        except BaseException:
            self._background.cancel()
            raise
        if self._background.done():
            self._background.result()
        self._background.add_done_callback(_log_failure)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.stop()
        await self._background

    async def _join(self, member: Member, stack: AsyncExitStack) -> None:
        await member.store.arun(member.join())
        stack.callback(Heartbeat(member.store, self._options.lease, lambda: [self._id]).stop)
        stack.push_async_callback(member.leave)
        for problem in await member.store.arun(unfed_rules(self._core)):
            logger.warning("%s", problem)

    def _on_started(self) -> None:
        queues = ", ".join(self._options.queues or ["all queues"])
        logger.info(
            "Worker %s is ready: %d tasks, %s, on %s",
            self._id,
            len(self._core.registry.tasks),
            queues,
            self._core.store.target.address.shown,
        )
        self._started.set()

    def _on_reply(self, reply: ExchangeReply) -> None:
        """A supervised worker has things to pass on."""

    def _on_stuck(self, job: JobContext) -> None:
        logger.warning(
            "Job %s of %s has not stopped. With no supervisor, this worker can only wait for it",
            job.job_id,
            job.task,
        )

    def _on_overrun(self, job: JobContext) -> None:
        """Only a supervisor can end a job that blocks the loop. The watchdog has named it."""

    async def _exchange_until_done(self, exchange: ExchangeLoop, until_idle: bool) -> None:
        await exchange.run(until_idle, until_stuck=False)

    def _on_signal(self, _number: int) -> None:
        if self._is_stopping:
            self._call_in_loop(self._out_of_grace.set)
        self.stop()

    def _call_in_loop(self, callback: Callable[[], None]) -> None:
        if self._loop:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(callback)

    async def _serve(self, exchange: ExchangeLoop, until_idle: bool) -> None:
        executor = exchange.executor
        running = asyncio.create_task(self._exchange_until_done(exchange, until_idle))
        try:
            await _first(running, self._stopping)
            exchange.stop_claiming()
            if executor.running:
                message = "Stopping: %d running jobs have %g s to finish"
                logger.info(message, len(executor.running), self._options.grace)
            await _first(running, self._out_of_grace, self._options.grace)
            executor.stop_all()
            await asyncio.wait([running], timeout=_CLEAN_UP_SECONDS)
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


async def _first(
    task: "asyncio.Task[None]", event: asyncio.Event, seconds: float | None = None
) -> None:
    """Wait until the task is done, the event is set, or the time is up."""
    waiter = asyncio.create_task(event.wait())
    try:
        await asyncio.wait([task, waiter], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiter.cancel()


def _log_failure(background: "asyncio.Task[None]") -> None:
    if not background.cancelled() and (error := background.exception()):
        logger.error("The worker in the background has ended: %s", error)
