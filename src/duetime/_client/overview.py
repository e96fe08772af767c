"""`app.queues`, `app.workers` and `app.stats`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from duetime._client.listing import Listing, whole
from duetime._model.names import check_choice, check_name
from duetime._model.records import QueueInfo, WorkerInfo
from duetime._model.stats import Period, TaskTotals, Totals
from duetime._store.overview import clear_queue, read_queues, read_workers, set_queue_paused
from duetime._store.stats import RINGS, read_history, read_tasks, read_totals

if TYPE_CHECKING:
    from duetime._client.core import Core


class Queues:
    """A queue exists while it has jobs. It can be paused before that."""

    def __init__(self, core: "Core") -> None:
        self._core = core

    def list(self) -> Sequence[QueueInfo]:
        """The queues that are paused, have unfinished jobs or have statistics, by name."""
        return self._core.store.run(read_queues())

    def alist(self) -> Listing[QueueInfo]:
        """The async twin of `list`."""
        return whole(self._core.store, read_queues)

    def pause(self, queue: str) -> None:
        """Start no more of its jobs. Running ones finish, and new ones are accepted."""
        self._core.store.run(set_queue_paused(check_name(queue, "queue"), True))

    async def apause(self, queue: str) -> None:
        """The async twin of `pause`."""
        await self._core.store.arun(set_queue_paused(check_name(queue, "queue"), True))

    def resume(self, queue: str) -> None:
        """Undo `pause`."""
        self._core.store.run(set_queue_paused(check_name(queue, "queue"), False))

    async def aresume(self, queue: str) -> None:
        """The async twin of `resume`."""
        await self._core.store.arun(set_queue_paused(check_name(queue, "queue"), False))

    def clear(self, queue: str) -> int:
        """Cancel its scheduled, ready and waiting jobs. Returns how many."""
        return self._core.store.run(clear_queue(check_name(queue, "queue")))

    async def aclear(self, queue: str) -> int:
        """The async twin of `clear`."""
        return await self._core.store.arun(clear_queue(check_name(queue, "queue")))


class Workers:
    """Workers come and go by themselves, so there is only this to ask."""

    def __init__(self, core: "Core") -> None:
        self._core = core

    def list(self) -> Sequence[WorkerInfo]:
        """The worker processes whose lease holds, newest first."""
        return self._core.store.run(read_workers())

    def alist(self) -> Listing[WorkerInfo]:
        """The async twin of `list`."""
        return whole(self._core.store, read_workers)


class Stats:
    """Workers send their counts about once a second."""

    def __init__(self, core: "Core") -> None:
        self._core = core

    def totals(self) -> Totals:
        """Counters and histograms for each queue, and counts of failed jobs, rules and groups."""
        return self._core.store.run(read_totals())

    async def atotals(self) -> Totals:
        """The async twin of `totals`."""
        return await self._core.store.arun(read_totals())

    def tasks(self) -> Sequence[TaskTotals]:
        """Counters and histograms for each task that has run or that a worker declares, by name."""
        return self._core.store.run(read_tasks())

    async def atasks(self) -> Sequence[TaskTotals]:
        """The async twin of `tasks`."""
        return await self._core.store.arun(read_tasks())

    def history(self, span: str = "1h") -> Sequence[Period]:
        """The last hour by the minute, or with "1d" the last day by the quarter hour."""
        return self._core.store.run(read_history(check_choice(span, "span", RINGS)))

    async def ahistory(self, span: str = "1h") -> Sequence[Period]:
        """The async twin of `history`."""
        return await self._core.store.arun(read_history(check_choice(span, "span", RINGS)))
