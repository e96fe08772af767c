"""Where a rule's windows begin and end."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from itertools import islice
from typing import Any

import msgspec

from duetime._model.cron import Cron, cron_of
from duetime._model.cron_text import check_expression
from duetime._model.durations import duration_millis, format_duration
from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import instant_millis
from duetime._model.spans import Range, union
from duetime._model.zones import zone_named

_SHORTEST_MS = 100
_MOST_SKIPPED = 500


class Timing(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Windows end each `every` ms from `origin`, or at the firings of `cron` in `tz`."""

    interval: str  # either of them, as people read it
    every: int | None = None
    origin: int = 0
    cron: str | None = None
    tz: str | None = None
    skip: str | None = None  # local dates with no firing, joined by commas
    timetable_span: int | None = msgspec.field(default=None, name="page_span")

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.tz)

    @property
    def firings(self) -> Cron:
        return cron_of(self.cron, self.tz, self.skip)

    @property
    def period(self) -> int:
        """The usual length of a window."""
        return self.every or self.firings.period

    def floor(self, at: int) -> int:
        return at - (at - self.origin) % self.every if self.every else self.firings.floor(at)

    def next(self, at: int) -> int:
        return self.floor(at) + self.every if self.every else self.firings.next(at)

    def ceil(self, at: int) -> int:
        return self.next(at - 1)

    def whole_windows(self, ranges: Iterable[Range]) -> list[Range]:
        """The windows that overlap these."""
        return union((self.floor(start), self.ceil(end)) for start, end in ranges)

    def timing_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Timing.__struct_fields__}


def _skipped_date(value: object) -> date:
    with suppress(ValueError):
        value = date.fromisoformat(value.strip()) if isinstance(value, str) else value
    if not isinstance(value, date) or isinstance(value, datetime):
        raise InvalidInput(f'skip: {brief(value)} is not a date such as "2027-12-25".')
    return value


def _skip(value: object) -> str | None:
    given = [value] if isinstance(value, str | date) else value or ()
    if not isinstance(given, Iterable):
        raise InvalidInput(f"skip: give a list of dates, not {brief(value)}.")
    if len(dates := list(islice(given, _MOST_SKIPPED + 1))) > _MOST_SKIPPED:
        raise InvalidInput(f"skip: give {_MOST_SKIPPED} dates at most.")
    return ",".join(sorted({_skipped_date(each).isoformat() for each in dates})) or None


def timing_of(options: Mapping[str, Any]) -> Timing:
    every, cron, start = options.get("every"), options.get("cron"), options.get("start")
    tz, skip = options.get("tz") or "UTC", _skip(options.get("skip"))
    if (every is None) == (cron is None):
        raise InvalidInput('A rule takes either every="1h" or cron="0 6 * * *".')
    if cron is not None:
        expression = check_expression(cron)
        zone = str(zone_named("UTC" if tz is UTC else getattr(tz, "key", tz)))
        span = cron_of(expression, zone, skip).timetable_span
        return Timing(interval=expression, cron=expression, tz=zone, skip=skip, timetable_span=span)
    if skip or tz not in ("UTC", UTC):
        raise InvalidInput(
            f"{'skip' if skip else 'tz'} goes with cron: every counts elapsed time, whatever the "
            'calendar does. For each local day, use cron="@daily".'
        )
    millis = duration_millis(every, "every", _SHORTEST_MS)
    has_unit = isinstance(every, str) and every.strip()[-1].isalpha()
    return Timing(
        interval=str(every).strip() if has_unit else format_duration(millis),
        every=millis,
        origin=0 if start is None else instant_millis(start, "start", UTC) % millis,
    )
