"""Which windows of one rule are read by those of another.

lua/rules/inputs.lua has the same sums, for one window at a time.
"""

from collections.abc import Iterable

from duetime._model.rules import RuleFields
from duetime._model.spans import NEVER, Range, common, union


def _need(reader: RuleFields, upstream: RuleFields, start: int, end: int) -> Range:
    reading, is_shorter = reader.reading(upstream.id), upstream.period < reader.period
    first = upstream.floor(start - reading.back)
    last = upstream.ceil(end) if is_shorter and reading.overlap else upstream.floor(end)
    if not is_shorter:
        last_of_first = min(upstream.floor(reader.next(start)), upstream.last)
        first = min(first, upstream.floor(last_of_first - 1))
    return max(first, upstream.first), min(last, upstream.last)


def needs(reader: RuleFields, upstream: RuleFields, windows: Iterable[Range]) -> list[Range]:
    """What these windows of `reader` need of `upstream`."""
    return union(_need(reader, upstream, start, end) for start, end in windows)


def first_reader(reader: RuleFields, upstream: RuleFields, at: int) -> int:
    """The start of the first window of `reader` that needs `upstream` at this time, or later."""
    may_overlap = upstream.period < reader.period and reader.reading(upstream.id).overlap
    return reader.floor(upstream.floor(at) if may_overlap else upstream.next(at) - 1)


def _end_of_readers(reader: RuleFields, upstream: RuleFields, end: int) -> int:
    last_end = upstream.ceil(end)
    last = reader.ceil(last_end + reader.reading(upstream.id).back)
    if upstream.period < reader.period:
        return last
    if last_end == upstream.last:
        return NEVER
    return max(last, reader.floor(upstream.next(last_end) - 1))


def readers(reader: RuleFields, upstream: RuleFields, spans: list[Range]) -> list[Range]:
    """The windows of `reader` that read some of these spans of `upstream`.

    They read what is before its start too, if it is there.
    """
    return union(
        (
            first_reader(reader, upstream, start) if start > -NEVER else start,
            _end_of_readers(reader, upstream, end) if end < NEVER else end,
        )
        for start, end in common(spans, [(-NEVER, upstream.last)])
    )
