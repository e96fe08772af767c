"""Reading the state of a whole namespace."""

from collections import Counter
from datetime import timedelta

from msgspec.msgpack import decode

from duetime._model.instants import to_datetime
from duetime._model.records import QueueInfo, WorkerInfo
from duetime._store.requests import Operation, script
from duetime._store.workers import Profile

_CLEAR_BATCH = 250


def read_queues() -> Operation[list[QueueInfo]]:
    queues = [
        QueueInfo(**fields | {"lateness": timedelta(milliseconds=fields["lateness"])})
        for fields in decode((yield script("read_queues")))
    ]
    return sorted(queues, key=lambda queue: queue.name)


def set_queue_paused(queue: str, is_paused: bool) -> Operation[None]:
    yield script("pause_queue", queue, "pause" if is_paused else "resume")


def clear_queue(name: str) -> Operation[int]:
    """Cancels no more than there were, so that it ends even while jobs keep coming."""
    queues = yield from read_queues()
    total = sum(q.scheduled + q.ready + q.waiting for q in queues if q.name == name)
    cancelled, has_more = 0, True
    while has_more and cancelled < total:
        count, has_more = yield script("clear_queue", name, min(_CLEAR_BATCH, total - cancelled))
        cancelled += count
    return cancelled


def read_workers() -> Operation[list[WorkerInfo]]:
    workers = []
    for worker_id, packed_profile, joined_at, running, tasks in (yield script("read_workers")):
        profile = decode(packed_profile, type=Profile)
        workers.append(
            WorkerInfo(
                id=worker_id.decode(),
                host=profile.host,
                pid=profile.pid,
                queues=profile.queues,
                concurrency=profile.concurrency,
                running=running,
                running_tasks=dict(Counter(task.decode() for task in tasks).most_common()),
                started_at=to_datetime(joined_at),
            )
        )
    return sorted(workers, key=lambda worker: worker.started_at, reverse=True)
