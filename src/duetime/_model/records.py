"""The records that users read."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any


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


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A job at one instant. `due_at` and `started_at` are those of its latest attempt."""

    id: str
    task: str
    queue: str
    priority: int
    status: JobStatus
    attempts: int
    args: list[Any]
    kwargs: dict[str, Any]
    meta: dict[str, str]
    due_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    waiting_for: str | None
    errors: list[JobError]


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """A queue's unfinished jobs. `lateness` is how long its oldest due job has waited."""

    name: str
    scheduled: int
    ready: int
    waiting: int
    running: int
    lateness: timedelta


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A worker process. `queues` is None if it serves them all."""

    id: str
    host: str
    pid: int
    queues: list[str] | None
    concurrency: int
    running: int
    started_at: datetime


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a rule. It covers `window_start <= t < window_end`."""

    window_start: datetime
    window_end: datetime
    rule_id: str = ""
    group_id: str | None = None


class Mode(StrEnum):
    """How the backfills of a group keep step."""

    INDEPENDENT = "independent"
    SYNCHRONIZED = "synchronized"
    SERIAL = "serial"


class EntryStatus(StrEnum):
    """Where one window of a backfill stands."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETE = "complete"
    FAILED = "failed"
    CANCELLED = "cancelled"


class GroupStatus(StrEnum):
    """Where a backfill group stands."""

    RUNNING = "running"
    PAUSED = "paused"
    COMPLETE = "complete"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Entry:
    """One window of a backfill. `run_at` is its end."""

    run_at: datetime
    status: EntryStatus
    interval: str
    error: str | None = None
    job_id: str | None = None


@dataclass(frozen=True, slots=True)
class BackfillInfo:
    """One rule's part in a group. `counts` has every entry status, and adds up to `total`."""

    id: str
    rule_id: str
    start: datetime
    end: datetime
    total: int
    counts: dict[EntryStatus, int]


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """A backfill group at one instant. `reason` says why it is paused or failed."""

    id: str
    mode: Mode
    status: GroupStatus
    reason: str | None
    backfills: list[BackfillInfo]
