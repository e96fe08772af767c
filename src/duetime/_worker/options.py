"""How a worker is set up."""

from collections.abc import Sequence

import msgspec

from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_integer, check_name

POLL_SECONDS = 0.5  # wake-ups are hints, and this backs them
STUCK_AFTER_SECONDS = 2  # a job that is told to stop has this long
EXIT_SECONDS = 5  # after its last job, for a process to leave the lifespan and end


class WorkerOptions(msgspec.Struct, frozen=True):
    """`lease` and `grace` are in seconds."""

    concurrency: int
    queues: list[str] | None
    lease: float
    grace: float


def check_worker_options(
    concurrency: int, queues: Sequence[str] | None, lease: Duration, grace: Duration
) -> WorkerOptions:
    if queues is not None and (isinstance(queues, str) or not queues):
        raise InvalidInput(f"queues: give a list of names, or None for all, not {brief(queues)}.")
    return WorkerOptions(
        concurrency=check_integer(concurrency, "concurrency", 1, 10_000),
        queues=sorted({check_name(queue, "queue") for queue in queues}) if queues else None,
        lease=duration_millis(lease, "lease", 500) / 1000,
        grace=duration_millis(grace, "grace") / 1000,
    )
