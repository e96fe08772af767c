"""The producer on its own, for when workers scale to zero."""

from duetime._client.core import Core
from duetime._store import exchange
from duetime._store.commands import fill_timetables
from duetime._store.requests import Operation
from duetime._worker.log import log_faults, logger
from duetime._worker.options import POLL_SECONDS
from duetime._worker.outage import Outage, persist
from duetime._worker.signals import on_stop_signals


class Producer:
    """Moves due jobs to their queues and recovers those of dead workers. It runs no task."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._is_stopping = False

    def run(self) -> None:
        """Block until `stop()`, SIGTERM or SIGINT."""
        with on_stop_signals(lambda _number: self.stop()):
            self._core.store.run(self._produce())

    async def arun(self) -> None:
        """The async twin of `run`. It leaves signals to the caller."""
        await self._core.store.arun(self._produce())

    def stop(self) -> None:
        """Make `run` return. It may be called from any thread."""
        self._is_stopping = True

    def _produce(self) -> Operation[None]:
        wait = yield from self._produce_once()  # with no server at the start, say so and end
        logger.info("Producer is ready on %s", self._core.store.target.address.shown)
        outage = Outage()
        while not self._is_stopping:
            yield wait
            wait = yield from persist(self._produce_once, outage)

    def _produce_once(self) -> Operation[float]:
        """Returns the seconds until the next call."""
        if self._is_stopping:
            return 0
        reply = yield from exchange.produce()
        log_faults(reply.faults)
        if reply.wanted_timetables:
            yield from fill_timetables(reply.wanted_timetables)
            return 0
        return POLL_SECONDS if reply.wait_us is None else min(reply.wait_us / 1e6, POLL_SECONDS)
