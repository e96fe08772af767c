"""The producer on its own, for when workers scale to zero."""

from duetime._client.app import App
from duetime._store import workers
from duetime._store.requests import Operation
from duetime._worker.log import logger
from duetime._worker.options import POLL_SECONDS
from duetime._worker.outage import Outage, persist
from duetime._worker.signals import on_stop_signals


class Producer:
    """Moves due jobs to their queues and recovers those of dead workers. It runs no task."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._is_stopping = False

    def run(self) -> None:
        """Block until `stop()`, SIGTERM or SIGINT."""
        with on_stop_signals(lambda _number: self.stop()):
            self._app._link.run(self._produce())

    async def arun(self) -> None:
        """The async twin of `run`. It leaves signals to the caller."""
        await self._app._link.arun(self._produce())

    def stop(self) -> None:
        """Make `run` return. It may be called from any thread."""
        self._is_stopping = True

    def _produce(self) -> Operation[None]:
        wait_us = yield from workers.produce()  # with no server at the start, say so and end
        logger.info("Producer is ready on %s", self._app._link.target.address.shown)
        outage = Outage()
        while not self._is_stopping:
            yield POLL_SECONDS if wait_us < 0 else min(wait_us / 1e6, POLL_SECONDS)
            wait_us = yield from persist(self._produce_once, outage)

    def _produce_once(self) -> Operation[int]:
        return 0 if self._is_stopping else (yield from workers.produce())
