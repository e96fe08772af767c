"""The records that users read."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from duetime._model.rules import Upstream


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
    run: "Run | None"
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


class GapReason(StrEnum):
    """Why a span is not covered."""

    MISSED = "missed"
    FAILED = "failed"
    PAUSED = "paused"
    STALE = "stale"


class WindowStatus(StrEnum):
    """Where one window of a rule stands. One that is `not_run` was never wanted."""

    COMPLETE = "complete"
    RUNNING = "running"
    PENDING = "pending"
    FAILED = "failed"
    MISSED = "missed"
    PAUSED = "paused"
    STALE = "stale"
    NOT_RUN = "not_run"


@dataclass(frozen=True, slots=True)
class Gap:
    """A span that a rule should have covered, and has not.

    If it lacks input, `reason` is a phrase that names the other rule.
    """

    start: datetime
    end: datetime
    reason: GapReason | str


@dataclass(frozen=True, slots=True)
class Window:
    """One window of a rule, or several in a row that are alike.

    `group_id` is the backfill that covered it or is about to. `job_id` is set while it is known.
    """

    start: datetime
    end: datetime
    status: WindowStatus
    reason: str | None = None
    group_id: str | None = None
    job_id: str | None = None


class Health(StrEnum):
    """The first of these that holds for a rule."""

    FAILING = "failing"
    LATE = "late"
    GAPS = "gaps"
    OK = "ok"


class RuleStatus(StrEnum):
    """Whether a rule fires. A `manual` one runs only in backfills and by `run_now`."""

    ACTIVE = "active"
    PAUSED = "paused"
    MANUAL = "manual"


@dataclass(frozen=True, slots=True)
class RecentRun:
    """A run of a rule, outside backfills, that has ended."""

    job_id: str
    run_at: datetime
    status: JobStatus


@dataclass(frozen=True, slots=True)
class RuleInfo:
    """A rule at one instant. `interval` is its `every` or its `cron`, as text.

    `upstream` is `after` with its options. `reason` explains its health, or what it waits for.
    """

    id: str
    task: str
    queue: str
    interval: str
    every: timedelta | None
    cron: str | None
    tz: str
    delay: timedelta
    jitter: timedelta
    after: list[str]
    live: bool
    overlap: bool
    catch_up: str
    params: dict[str, Any]
    declared_in_code: bool
    status: RuleStatus
    paused: bool
    reason: str | None
    created_at: datetime
    next_run_at: datetime | None
    unfinished_jobs: list[str]
    recent_runs: list[RecentRun]
    gap_count: int
    health: Health
    upstream: list[Upstream]
    start: datetime | None
    end: datetime | None
    skip: list[date]
    deadline: timedelta | None
    on_late: str | None
    tags: list[str]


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
class Span:
    """The time `start <= t < end`."""

    start: datetime
    end: datetime


@dataclass(frozen=True, slots=True)
class BackfillInfo:
    """One rule's part in a group. `counts` has every entry status, and adds up to `total`.

    Its windows run from `start` to `end`. `left_out` was asked for too, but had not closed.
    """

    id: str
    rule_id: str
    start: datetime
    end: datetime
    total: int
    counts: dict[EntryStatus, int]
    left_out: Span | None


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """A backfill group at one instant. `reason` says why it is paused, has failed or waits."""

    id: str
    mode: Mode
    status: GroupStatus
    reason: str | None
    created_at: datetime
    finished_at: datetime | None
    backfills: list[BackfillInfo]
