"""A worker's life: starting, running, and stopping."""

import asyncio
from contextlib import suppress
from typing import Self

from duetime._client.core import Core
from duetime._model.errors import Conflict
from duetime._worker.assembly import assembled
from duetime._worker.green import refuse_green_threads
from duetime._worker.log import flush_each_line, logger
from duetime._worker.loops import run_on_new_loop
from duetime._worker.options import WorkerOptions
from duetime._worker.shutdown import Shutdown, first_of
from duetime._worker.signals import on_stop_signals
from duetime._worker.supervision import Supervision


class Worker:
    """Runs an app's jobs in this process. Get one from `app.worker()`, and run it once."""

    def __init__(
        self, core: Core, options: WorkerOptions, supervision: Supervision, shutdown: Shutdown
    ) -> None:
        refuse_green_threads()
        self._core, self._options = core, options
        self._supervision, self._shutdown = supervision, shutdown
        self._has_been_run = False
        self._started = asyncio.Event()

    def run(self, until_idle: bool = False) -> None:
        """Block until `stop()`, SIGTERM or SIGINT. A second signal ends the grace period.

        With `until_idle`, also return when nothing is ready, running or retrying and no backfill
        group runs.
        """
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise Conflict("An event loop is running here. Use `async with app.worker():` in it.")
        with on_stop_signals(self._on_signal):
            run_on_new_loop(self.arun(until_idle), self._options.concurrency)

    async def arun(self, until_idle: bool = False) -> None:
        """The async twin of `run`. It leaves signals to the caller."""
        if self._has_been_run:
            raise Conflict("This worker has been run before. Get a new one from app.worker().")
        self._has_been_run = True
        flush_each_line()
        self._shutdown.starting = asyncio.current_task()
        try:
            await self._serve(until_idle)
        except asyncio.CancelledError:
            if self._started.is_set() or not self._shutdown.has_begun:
                raise

    async def _serve(self, until_idle: bool) -> None:
        core, worker_id = self._core, self._supervision.worker_id
        async with assembled(core, self._options, self._supervision) as exchange:
            logger.info(
                "Worker %s is ready: %d tasks, %s, on %s",
                worker_id,
                len(core.registry.tasks),
                ", ".join(self._options.queues or ["all queues"]),
                core.store.target.address.shown,
            )
            if not core.registry.tasks:
                logger.warning(
                    "This worker has no tasks. Name the modules that declare them in "
                    "App(include=[...]) or, for Django, run `manage.py duetime worker`."
                )
            self._started.set()
            await self._shutdown.serve(exchange, exchange.run(until_idle))
        logger.info("Worker %s has stopped", worker_id)

    def stop(self) -> None:
        """Claim no more, give running jobs the grace period, and hand back the rest.

        It returns at once, and may be called from any thread.
        """
        self._shutdown.begin()

    async def __aenter__(self) -> Self:
        self._background = asyncio.create_task(self.arun())
        try:
            await first_of(self._background, self._started)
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

    def _on_signal(self, _number: int) -> None:
        if self._shutdown.has_begun:
            self._shutdown.hurry()
        self._shutdown.begin()


def _log_failure(background: "asyncio.Task[None]") -> None:
    if not background.cancelled() and (error := background.exception()):
        logger.error("The worker in the background has ended: %s", error)
