"""Reading the state of a whole namespace, and changing its queues."""

from collections import Counter
from datetime import timedelta

import msgspec

from duetime._model.instants import to_datetime
from duetime._model.records import Blockage, QueueInfo, WorkerInfo
from duetime._store.commands import Change, Command
from duetime._store.library import Access
from duetime._store.membership import Profile
from duetime._store.requests import Operation

_CLEAR_BATCH = 125
_MILLISECOND = timedelta(milliseconds=1)


class _Queue(msgspec.Struct):
    """What one call has found of a queue. `lateness` is in ms."""

    name: str
    scheduled: int = 0
    ready: int = 0
    waiting: int = 0
    running: int = 0
    lateness: int = 0
    paused: bool = False


class _Queues(msgspec.Struct):
    queues: list[_Queue]
    cursor: dict[str, str] | None = None


class _Cleared(msgspec.Struct):
    cancelled: int
    has_more: bool
    cursor: str | None = None


class _Worker(msgspec.Struct):
    profile: Profile
    running: int
    tasks: list[str]
    stuck: list[str]
    blockage: Blockage | None = None


class _Workers(msgspec.Struct):
    workers: list[_Worker]
    after: str | None = None


_READ_QUEUES = Command[_Queues]("read_queues", Access.READ, _Queues)
_PAUSE_QUEUE = Change("pause_queue", needs_receipt=True)
_CLEAR_QUEUE = Command[_Cleared]("clear_queue", Access.WRITE, _Cleared, needs_receipt=True)
_READ_WORKERS = Command[_Workers]("read_workers", Access.READ, _Workers)


def read_queues() -> Operation[list[QueueInfo]]:
    queues: dict[str, _Queue] = {}
    cursor: dict[str, str] | None = {"lanes": "", "running": "0", "paused": "0"}
    while cursor:
        found = yield from _READ_QUEUES(cursor)
        for part in found.queues:
            queues[part.name] = _sum(queues[part.name], part) if part.name in queues else part
        cursor = found.cursor
    return [
        QueueInfo(
            name, q.paused, q.scheduled, q.ready, q.waiting, q.running, q.lateness * _MILLISECOND
        )
        for name, q in sorted(queues.items())
    ]


def _sum(a: _Queue, b: _Queue) -> _Queue:
    return _Queue(
        a.name,
        scheduled=a.scheduled + b.scheduled,
        ready=a.ready + b.ready,
        waiting=a.waiting + b.waiting,
        running=max(a.running, b.running),  # a scan may give a queue twice
        lateness=max(a.lateness, b.lateness),
        paused=a.paused or b.paused,
    )


def set_queue_paused(queue: str, is_paused: bool) -> Operation[None]:
    yield from _PAUSE_QUEUE({"queue": queue, "is_paused": is_paused})


def clear_queue(name: str) -> Operation[int]:
    """Cancels no more than there were, so that it ends even while jobs keep coming."""
    queues = yield from read_queues()
    total = sum(q.scheduled + q.ready + q.waiting for q in queues if q.name == name)
    cancelled, last = 0, _Cleared(0, has_more=True)
    while last.has_more and cancelled < total:
        most = min(_CLEAR_BATCH, total - cancelled)
        last = yield from _CLEAR_QUEUE({"queue": name, "most": most, "cursor": last.cursor})
        cancelled += last.cancelled
    return cancelled


def read_workers() -> Operation[list[WorkerInfo]]:
    found = yield from _READ_WORKERS({})
    workers = found.workers
    while found.after:
        found = yield from _READ_WORKERS({"after": found.after})
        workers += found.workers
    return sorted(map(_describe, workers), key=lambda worker: worker.started_at, reverse=True)


def _describe(worker: _Worker) -> WorkerInfo:
    profile = worker.profile
    return WorkerInfo(
        id=profile.id,
        host=profile.host,
        pid=profile.pid,
        queues=profile.queues,
        concurrency=profile.concurrency,
        running=worker.running,
        running_tasks=dict(Counter(worker.tasks).most_common()),
        started_at=to_datetime(profile.joined_at),
        stuck=sorted(worker.stuck),
        blockage=worker.blockage,
    )
