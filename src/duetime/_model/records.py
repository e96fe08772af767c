"""The records that users read of jobs, queues and workers."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple


class JobStatus(StrEnum):
    """Where a job is in its life."""

    SCHEDULED = "scheduled"
    READY = "ready"
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETE = "complete"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


@dataclass(frozen=True, slots=True)
class JobError:
    """Why one attempt failed."""

    type: str
    message: str
    traceback: str


class Progress(NamedTuple):
    """What a job last said of itself through `current().progress`."""

    done: float
    total: float | None


@dataclass(frozen=True, slots=True)
class Step:
    """One call of a job. Its `kind` is "step", "sleep" or "receive".

    `outcome` is "done", "timeout", or "error" for one that the task has caught. A wait that is not
    over has none, and `ends_at` instead if it has a time.
    """

    name: str
    kind: str
    started_at: datetime
    finished_at: datetime | None = None
    outcome: str | None = None
    ends_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a rule. It covers `window_start <= t < window_end`.

    `run_actions` is false in a backfill that asks the rule to keep quiet.
    """

    window_start: datetime
    window_end: datetime
    rule_id: str = ""
    group_id: str | None = None
    run_actions: bool = True


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A job at one instant. `due_at` and `started_at` are those of its latest attempt.

    A running job is `stopping` once it is cancelled, or is 2 s past its timeout. If it has not
    stopped after 2 s, `stack` says where it is.
    """

    id: str
    task: str
    queue: str
    priority: int
    status: JobStatus
    attempts: int
    args: list[Any]
    kwargs: dict[str, Any]
    meta: dict[str, str]
    enqueued_at: datetime
    due_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: Progress | None
    waiting_for: str | None
    errors: list[JobError]
    key: str | None
    worker_id: str | None
    run: Run | None
    stopping: bool
    stack: str | None
    steps: list[Step]


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """A queue's unfinished jobs. `lateness` is how long a job has waited for a worker."""

    name: str
    paused: bool
    scheduled: int
    ready: int
    waiting: int
    running: int
    lateness: timedelta


@dataclass(frozen=True, slots=True)
class Blockage:
    """What has kept a worker's event loop from running for longer than its lease.

    If something `holds_gil`, nothing more can be told. Nor can the job, if a callback blocks.
    """

    holds_gil: bool = False
    job_id: str | None = None
    task: str | None = None
    stack: str | None = None

    def __str__(self) -> str:
        if self.job_id:
            return f"job {self.job_id} of {self.task} blocks the event loop"
        return "something holds the GIL" if self.holds_gil else "something blocks the event loop"


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A worker process. `queues` is None if it serves them all.

    `running_tasks` counts its jobs by task, for a hundred of them at most. `stuck` has the ids of
    those among them that were told to stop and have not.
    """

    id: str
    host: str
    pid: int
    queues: list[str] | None
    concurrency: int
    running: int
    running_tasks: dict[str, int]
    started_at: datetime
    stuck: list[str]
    blockage: Blockage | None


class CheckStatus(StrEnum):
    """How one of the doctor's checks came out."""

    OK = "ok"
    WARNING = "warning"
    ERROR = "error"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Check:
    """One of the doctor's findings, and what to do about it."""

    name: str
    status: CheckStatus
    detail: str
    fix: str | None = None
