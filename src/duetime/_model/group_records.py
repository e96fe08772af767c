"""The records that users read of backfills."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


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
