"""The records that users read of rules and their windows."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Any

from duetime._model.records import JobStatus
from duetime._model.rules import Upstream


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
