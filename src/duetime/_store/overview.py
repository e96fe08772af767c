"""Reading the state of a whole namespace."""

from datetime import timedelta

from msgspec.msgpack import decode

from duetime._model.instants import to_datetime
from duetime._model.records import QueueInfo, WorkerInfo
from duetime._store.requests import Operation, script
from duetime._store.workers import Profile


def read_queues() -> Operation[list[QueueInfo]]:
    queues = [
        QueueInfo(**fields | {"lateness": timedelta(milliseconds=fields["lateness"])})
        for fields in decode((yield script("read_queues")))
    ]
    return sorted(queues, key=lambda queue: queue.name)


def read_workers() -> Operation[list[WorkerInfo]]:
    workers = []
    for worker_id, packed_profile, joined_at, running in (yield script("read_workers")):
        profile = decode(packed_profile, type=Profile)
        workers.append(
            WorkerInfo(
                id=worker_id.decode(),
                host=profile.host,
                pid=profile.pid,
                queues=profile.queues,
                concurrency=profile.concurrency,
                running=running,
                started_at=to_datetime(joined_at),
            )
        )
    return sorted(workers, key=lambda worker: worker.started_at, reverse=True)
