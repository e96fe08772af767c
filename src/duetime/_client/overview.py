"""`app.queues`, `app.workers` and `app.stats`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from duetime._client.listing import Listing, whole
from duetime._model.names import check_choice, check_name
from duetime._model.records import QueueInfo, WorkerInfo
from duetime._model.stats import Period, Totals
from duetime._store.overview import clear_queue, read_queues, read_workers, set_queue_paused
from duetime._store.stats import RINGS, read_history, read_totals

if TYPE_CHECKING:
    from duetime._client.app import App


class Queues:
    """A queue exists while it has jobs. It can be paused before that."""

    def __init__(self, app: "App") -> None:
        self._app = app

    def list(self) -> Sequence[QueueInfo]:
        """The queues that are paused, have unfinished jobs or have statistics, by name."""
        return self._app._link.run(read_queues())

    def alist(self) -> Listing[QueueInfo]:
        """The async twin of `list`."""
        return whole(self._app._link, read_queues)

    def pause(self, queue: str) -> None:
        """Start no more of its jobs. Running ones finish, and new ones are accepted."""
        self._app._link.run(set_queue_paused(check_name(queue, "queue"), True))

    async def apause(self, queue: str) -> None:
        """The async twin of `pause`."""
        await self._app._link.arun(set_queue_paused(check_name(queue, "queue"), True))

    def resume(self, queue: str) -> None:
        """Undo `pause`."""
        self._app._link.run(set_queue_paused(check_name(queue, "queue"), False))

    async def aresume(self, queue: str) -> None:
        """The async twin of `resume`."""
        await self._app._link.arun(set_queue_paused(check_name(queue, "queue"), False))

    def clear(self, queue: str) -> int:
        """Cancel its scheduled, ready and waiting jobs. Returns how many."""
        return self._app._link.run(clear_queue(check_name(queue, "queue")))

    async def aclear(self, queue: str) -> int:
        """The async twin of `clear`."""
        return await self._app._link.arun(clear_queue(check_name(queue, "queue")))


class Workers:
    """Workers come and go by themselves, so there is only this to ask."""

    def __init__(self, app: "App") -> None:
        self._app = app

    def list(self) -> Sequence[WorkerInfo]:
        """The worker processes whose lease holds, newest first."""
        return self._app._link.run(read_workers())

    def alist(self) -> Listing[WorkerInfo]:
        """The async twin of `list`."""
        return whole(self._app._link, read_workers)


class Stats:
    """Workers send their counts about once a second."""

    def __init__(self, app: "App") -> None:
        self._app = app

    def totals(self) -> Totals:
        """Counters and histograms for each queue, and counts of failed jobs, rules and groups."""
        return self._app._link.run(read_totals())

    async def atotals(self) -> Totals:
        """The async twin of `totals`."""
        return await self._app._link.arun(read_totals())

    def history(self, span: str = "1h") -> Sequence[Period]:
        """The last hour by the minute, or with "1d" the last day by the quarter hour."""
        return self._app._link.run(read_history(check_choice(span, "span", RINGS)))

    async def ahistory(self, span: str = "1h") -> Sequence[Period]:
        """The async twin of `history`."""
        return await self._app._link.arun(read_history(check_choice(span, "span", RINGS)))
