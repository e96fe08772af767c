"""Reading the statistics that lua/lib/stats.lua keeps."""

import struct
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from msgspec.msgpack import decode

from duetime._model.instants import to_datetime
from duetime._model.stats import (
    BOUNDS,
    BUCKETS,
    OUTCOMES,
    Histogram,
    Period,
    QueueTotals,
    Totals,
    percentile,
)
from duetime._store.requests import Operation, script

# Where a tally's parts begin.
LATENESS = len(OUTCOMES)
DURATION = LATENESS + BUCKETS
SUMS = DURATION + BUCKETS
TALLY_SIZE = SUMS + 2

RINGS = {"1h": (60_000, 60, 0), "1d": (900_000, 96, 60)}  # a period's ms, how many, the first
_PERIOD = struct.Struct(f">{1 + DURATION}I")


def _outcomes(tally: Sequence[Any]) -> dict[str, int]:
    return dict(zip(OUTCOMES, tally, strict=False))


def read_totals() -> Operation[Totals]:
    now, _, tallies, failed_jobs, rules, gapped, groups = yield script("read_stats")
    queues = [
        QueueTotals(
            name.decode(),
            _outcomes(tally),
            Histogram(BOUNDS, tally[LATENESS:DURATION], tally[SUMS]),
            Histogram(BOUNDS, tally[DURATION:SUMS], tally[SUMS + 1]),
        )
        for name, tally in sorted(zip(tallies[::2], map(decode, tallies[1::2]), strict=True))
    ]
    running, paused = groups.count(b"running"), groups.count(b"paused")
    return Totals(to_datetime(now), queues, failed_jobs, rules, gapped, running, paused)


def read_history(span: str) -> Operation[list[Period]]:
    now, rings, *_ = yield script("read_stats")
    length, size, first = RINGS[span]
    rings = rings.ljust((first + size) * _PERIOD.size, b"\0")
    periods = []
    for number in range(now // length - size + 1, now // length + 1):
        its_number, *counts = _PERIOD.unpack_from(rings, (first + number % size) * _PERIOD.size)
        counts = counts if its_number == number else [0] * len(counts)
        p50, p99 = (percentile(counts[LATENESS:], share) for share in (0.5, 0.99))
        start = to_datetime(number * length)
        periods.append(Period(start, timedelta(milliseconds=length), _outcomes(counts), p50, p99))
    return periods
