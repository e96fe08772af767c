"""Many entries or windows, drawn as few cells."""

from collections.abc import Mapping, Sequence
from math import ceil

from duetime._model.group_records import EntryStatus
from duetime._model.rule_records import Window, WindowStatus
from duetime._model.timeline import BY_URGENCY

# A cell shows the status that most needs to be seen.
_BY_URGENCY = (
    EntryStatus.FAILED,
    EntryStatus.RUNNING,
    EntryStatus.CANCELLED,
    EntryStatus.PENDING,
    EntryStatus.COMPLETE,
)


def slices(length: int, most: int) -> list[tuple[int, int]]:
    """Split `length` entries into at most `most` even parts."""
    count = min(length, most)
    return [(part * length // count, (part + 1) * length // count) for part in range(count)]


def tone_of(counts: Mapping[EntryStatus, int]) -> EntryStatus:
    return next(status for status in _BY_URGENCY if counts[status])


def coverage_cells(stretches: Sequence[Window], count: int) -> list[WindowStatus]:
    """The status of each of `count` even parts of the time that these span."""
    start, length = stretches[0].start, stretches[-1].end - stretches[0].start
    ranks = [len(BY_URGENCY)] * count
    for each in stretches:
        rank = BY_URGENCY.index(each.status)
        first, stop = (each.start - start) / length * count, (each.end - start) / length * count
        for cell in range(int(first + 1e-6), min(max(ceil(stop - 1e-6), int(first) + 1), count)):
            ranks[cell] = min(ranks[cell], rank)
    return [BY_URGENCY[rank] for rank in ranks]
