"""Many entries, drawn as few cells."""

from collections.abc import Mapping

from duetime._model.records import EntryStatus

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
