"""Statistics: how jobs have ended, how late they started and how long they took."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

# Upper bounds in seconds. One more bucket holds all that is above them.
BOUNDS = (
    *(0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5),
    *(1.0, 2.0, 5.0, 10.0, 20.0, 60.0, 120.0, 300.0, 900.0, 3600.0),
)
BUCKETS = len(BOUNDS) + 1
OUTCOMES = ("complete", "retried", "failed", "cancelled", "expired")


@dataclass(frozen=True, slots=True)
class Histogram:
    """`counts[i]` is how many values were in (bounds[i - 1], bounds[i]]. The last has no bound."""

    bounds: Sequence[float]
    counts: list[int]
    sum: float

    def percentile(self, percent: float) -> timedelta | None:
        """An estimate from the buckets, as for 50 or 99. None if there are no values."""
        is_single = sum(self.counts) == 1
        return timedelta(seconds=self.sum) if is_single else percentile(self.counts, percent / 100)


@dataclass(frozen=True, slots=True)
class QueueTotals:
    """A queue's counters, which only grow. Queues past the first 50 count as "(other)"."""

    name: str
    outcomes: dict[str, int]
    lateness: Histogram
    duration: Histogram


@dataclass(frozen=True, slots=True)
class TaskTotals:
    """A task's counters, which only grow. Tasks past the first 1,000 count as "(other)".

    `retried` counts attempts that failed and were tried again, and the others count jobs.
    """

    name: str
    complete: int
    retried: int
    failed: int
    cancelled: int
    expired: int
    duration: Histogram
    lateness: Histogram


TRIMMING_FIX = "To keep them, raise Retention(bytes=...) or the server's maxmemory."
TRIMMED = {
    "finished": "finished jobs",
    "tracebacks": "repeated tracebacks",
    "failed": "failed jobs",
}


@dataclass(frozen=True, slots=True)
class Trimmed:
    """How many of a kind have gone before their age, for want of memory, and when one last did.

    `kind` is "finished", "tracebacks" or "failed".
    """

    kind: str
    count: int
    at: datetime

    def __str__(self) -> str:
        return f"{TRIMMED[self.kind]} have been trimmed early, {self.count:,} so far"


@dataclass(frozen=True, slots=True)
class Totals:
    """A namespace at `at`, by the server's clock. `failed_jobs` are those still kept."""

    at: datetime
    queues: list[QueueTotals]
    failed_jobs: int
    rules: int
    rules_with_gaps: int
    running_groups: int
    paused_groups: int
    failing_rules: int
    late_rules: int
    trimmed: list[Trimmed]

    def trimmed_lately(self) -> list[Trimmed]:
        """Those kinds of which any has gone in the last hour."""
        return [each for each in self.trimmed if self.at - each.at < timedelta(hours=1)]


@dataclass(frozen=True, slots=True)
class Period:
    """What happened from `start` for `length`. The percentiles are read off buckets."""

    start: datetime
    length: timedelta
    outcomes: dict[str, int]
    lateness_p50: timedelta | None
    lateness_p99: timedelta | None


def percentile(counts: Sequence[int], share: float) -> timedelta | None:
    rank, lower = sum(counts) * share, 0.0
    for count, upper in zip(counts, (*BOUNDS, BOUNDS[-1]), strict=True):
        if count and rank <= count:
            return timedelta(seconds=lower + (upper - lower) * rank / count)
        rank, lower = rank - count, upper
    return None
