"""`/api/queues`, `/api/workers`, and the state of the whole namespace."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from duetime import Check, Period, QueueInfo, TaskTotals, Totals, WorkerInfo
from duetime.web._paging import PAGE_SIZE, Paged, page_of
from duetime.web._routing import Routes, Visit

routes = Routes("/api")


class QueueSwitch(TypedDict):
    """Whether a queue is paused now."""

    name: str
    paused: bool


class QueueClearance(TypedDict):
    """How many of a queue's jobs were cancelled."""

    name: str
    cancelled: int


@routes.add("GET", "/queues")
def list_queues(
    visit: Visit, *, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[QueueInfo]:
    """List the queues by name."""
    return page_of(visit.app.queues.list(), cursor, limit)


@routes.add("POST", "/queues/{name:path}/pause")
def pause_queue(visit: Visit, name: str) -> QueueSwitch:
    """Start no more of a queue's jobs."""
    visit.app.queues.pause(name)
    return {"name": name, "paused": True}


@routes.add("POST", "/queues/{name:path}/resume")
def resume_queue(visit: Visit, name: str) -> QueueSwitch:
    """Undo a pause."""
    visit.app.queues.resume(name)
    return {"name": name, "paused": False}


@routes.add("POST", "/queues/{name:path}/clear")
def clear_queue(visit: Visit, name: str) -> QueueClearance:
    """Cancel a queue's scheduled, ready and waiting jobs."""
    return {"name": name, "cancelled": visit.app.queues.clear(name)}


@routes.add("GET", "/workers")
def list_workers(
    visit: Visit, *, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[WorkerInfo]:
    """List the worker processes, newest first."""
    return page_of(visit.app.workers.list(), cursor, limit)


@routes.add("GET", "/stats")
def get_totals(visit: Visit) -> Totals:
    """Counters and histograms for each queue, and counts of failed jobs, rules and groups."""
    return visit.app.stats.totals()


@routes.add("GET", "/stats/tasks")
def list_tasks(
    visit: Visit, *, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[TaskTotals]:
    """Counters and histograms for each task, by name."""
    return page_of(visit.app.stats.tasks(), cursor, limit)


@routes.add("GET", "/stats/history")
def get_history(visit: Visit, *, span: Literal["1h", "1d"] = "1h") -> Sequence[Period]:
    """The last hour by the minute, or the last day by the quarter hour."""
    return visit.app.stats.history(span)


@routes.add("GET", "/doctor")
def run_doctor(visit: Visit) -> Sequence[Check]:
    """Check that the server is set up to keep jobs safe, and name each fix."""
    return visit.app.doctor()
