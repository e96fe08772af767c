"""Reading the statistics that lua/jobs/stats.lua keeps."""

import struct
from collections.abc import Sequence
from datetime import timedelta
from operator import add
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
    TaskTotals,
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

OTHER, _MOST_TASKS = "(other)", 1000  # lua/jobs/stats.lua has both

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


class _Tasks(msgspec.Struct):
    """Each tally ends in the task's place in the order in which they were first counted."""

    tallies: dict[str, list[Any]]
    declared: list[str]
    cursor: str | None = None


_READ_TASKS = Command[_Tasks]("read_tasks", Access.READ, _Tasks)
_READ_STATS = Command[StoredStats]("read_stats", Access.READ, StoredStats)


def _outcomes(tally: Sequence[Any]) -> dict[str, int]:
    return dict(zip(OUTCOMES, tally, strict=False))


def _lateness(tally: Sequence[Any]) -> Histogram:
    return Histogram(BOUNDS, [*tally[LATENESS:DURATION]], tally[SUMS])


def _duration(tally: Sequence[Any]) -> Histogram:
    return Histogram(BOUNDS, [*tally[DURATION:SUMS]], tally[SUMS + 1])


def add_tallies(first: Sequence[float] | None, second: Sequence[float]) -> list[float]:
    return [*map(add, first, second)] if first else [*second]


def _task_totals(tallies: dict[str, list[Any]]) -> list[TaskTotals]:
    return [
        TaskTotals(name, **_outcomes(tally), duration=_duration(tally), lateness=_lateness(tally))
        for name, tally in sorted(tallies.items())
    ]


def read_tasks() -> Operation[list[TaskTotals]]:
    """Those that have been counted, and those that a running worker declares."""
    found = yield from _READ_TASKS({})
    tallies, declared = found.tallies, found.declared
    while found.cursor:
        found = yield from _READ_TASKS({"cursor": found.cursor})
        declared += found.declared
    # Once others are counted together, a task with no tally may well have run.
    unused = {} if len(tallies) >= _MOST_TASKS else dict.fromkeys(declared)
    return _task_totals({name: [0] * TALLY_SIZE for name in unused} | tallies)


def read_first_tasks(most: int) -> Operation[list[TaskTotals]]:
    """The later ones count as one. A task never changes sides, so each counter only grows."""
    tallies: dict[str, list[Any]] = {}
    for name, tally in (yield from _READ_TASKS({})).tallies.items():
        label = name if tally[TALLY_SIZE] <= most else OTHER
        tallies[label] = add_tallies(tallies.get(label), tally)
    return _task_totals(tallies)


def read_totals() -> Operation[Totals]:
    stats = yield from _READ_STATS({})
    queues = [
        QueueTotals(name, _outcomes(tally), _lateness(tally), _duration(tally))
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
