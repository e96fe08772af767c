"""Sets of instants, as sorted lists of ranges that neither overlap nor touch."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import TypeAlias

Range: TypeAlias = tuple[int, int]  # start <= t < end, in ms since the epoch

NEVER = 2**52
ALWAYS: Range = (-NEVER, NEVER)


def union(*parts: Iterable[Range]) -> list[Range]:
    """The parts may be in any order, and may overlap."""
    merged: list[Range] = []
    for start, end in sorted(each for part in parts for each in part):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif start < end:
            merged.append((start, end))
    return merged


def without(ranges: Iterable[Range], holes: Sequence[Range]) -> list[Range]:
    left = []
    for start, end in ranges:
        at, index = start, bisect_right(holes, start, key=itemgetter(1))
        while index < len(holes) and holes[index][0] < end:
            if holes[index][0] > at:
                left.append((at, holes[index][0]))
            at, index = holes[index][1], index + 1
        if at < end:
            left.append((at, end))
    return left


def common(ranges: Sequence[Range], others: Sequence[Range]) -> list[Range]:
    return without(ranges, without(ranges, others))
