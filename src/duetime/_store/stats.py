"""Reading the statistics that lua/jobs/stats.lua keeps."""

import struct
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import msgspec

from duetime._model.instants import to_datetime
from duetime._model.stats import (
    BOUNDS,
    BUCKETS,
    OUTCOMES,
    Histogram,
    Period,
    QueueTotals,
    Totals,
    Trimmed,
    percentile,
)
from duetime._store.commands import Command
from duetime._store.library import Access
from duetime._store.requests import Operation

# Where a tally's parts begin.
LATENESS = len(OUTCOMES)
DURATION = LATENESS + BUCKETS
SUMS = DURATION + BUCKETS
TALLY_SIZE = SUMS + 2

RINGS = {"1h": (60_000, 60, 0), "1d": (900_000, 96, 60)}  # a period's ms, how many, the first
_PERIOD = struct.Struct(f">{1 + DURATION}I")


class _Trimmed(msgspec.Struct):
    count: int
    at: int


class StoredStats(msgspec.Struct):
    now: int
    periods: bytes
    tallies: dict[str, list[Any]]
    failed_jobs: int
    rules: int
    gapped_rules: int
    running_groups: int
    paused_groups: int
    failing_rules: int
    late_rules: int
    trimmed: dict[str, _Trimmed]


_READ_STATS = Command[StoredStats]("read_stats", Access.READ, StoredStats)


def _outcomes(tally: Sequence[Any]) -> dict[str, int]:
    return dict(zip(OUTCOMES, tally, strict=False))


def read_totals() -> Operation[Totals]:
    stats = yield from _READ_STATS({})
    queues = [
        QueueTotals(
            name,
            _outcomes(tally),
            Histogram(BOUNDS, tally[LATENESS:DURATION], tally[SUMS]),
            Histogram(BOUNDS, tally[DURATION:SUMS], tally[SUMS + 1]),
        )
        for name, tally in sorted(stats.tallies.items())
    ]
    return Totals(
        to_datetime(stats.now),
        queues,
        stats.failed_jobs,
        stats.rules,
        stats.gapped_rules,
        stats.running_groups,
        stats.paused_groups,
        stats.failing_rules,
        stats.late_rules,
        [
            Trimmed(kind, each.count, to_datetime(each.at))
            for kind, each in sorted(stats.trimmed.items())
        ],
    )


def read_history(span: str) -> Operation[list[Period]]:
    stats = yield from _READ_STATS({})
    length, size, first = RINGS[span]
    now, rings = stats.now, stats.periods.ljust((first + size) * _PERIOD.size, b"\0")
    periods = []
    for number in range(now // length - size + 1, now // length + 1):
        its_number, *counts = _PERIOD.unpack_from(rings, (first + number % size) * _PERIOD.size)
        counts = counts if its_number == number else [0] * len(counts)
        p50, p99 = (percentile(counts[LATENESS:], share) for share in (0.5, 0.99))
        start = to_datetime(number * length)
        periods.append(Period(start, timedelta(milliseconds=length), _outcomes(counts), p50, p99))
    return periods
