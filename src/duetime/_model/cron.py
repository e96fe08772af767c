"""Cron schedules: when they fire, in ms since the epoch."""

import statistics
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import TypeAlias

from duetime._model.cron_text import parse
from duetime._model.instants import to_datetime
from duetime._model.spans import NEVER
from duetime._model.zones import zone_named

Stretch: TypeAlias = tuple[int, Sequence[int]]  # an instant, and times that count from it

_DAY, _MINUTE = timedelta(days=1), timedelta(minutes=1)
_DAY_MS = 86_400_000
_FIRST_DAY, _LAST_DAY = date(1, 1, 4), date(9999, 12, 27)
_FIRINGS_PER_TIMETABLE = 32


def _millis(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


class Cron:
    """Works a local day at a time. `skip` has local dates, joined by commas."""

    def __init__(self, expression: str, tz: str, skip: str | None = None) -> None:
        self._expression, self._zone, self._fields = expression, zone_named(tz), parse(expression)
        self._skipped = set(map(date.fromisoformat, skip.split(",") if skip else ()))
        hours, minutes = sorted(self._fields.hours), sorted(self._fields.minutes)
        self._times = [(hour * 60 + minute) * 60_000 for hour in hours for minute in minutes]
        _seconds, minute_field, hour_field, *_days = self._fields.parts
        self._has_fixed_times = not (minute_field.startswith("*") or hour_field.startswith("*"))
        self.timetable_span = _FIRINGS_PER_TIMETABLE * _DAY_MS // len(self._times)

    def floor(self, at: int) -> int:
        """The last firing at or before `at`."""
        day = self._day_of(at)
        while day >= _FIRST_DAY:
            midnight, times = self._firings_on(day)
            if index := bisect_right(times, at - midnight):
                return midnight + times[index - 1]
            day -= _DAY
        return -NEVER

    def next(self, at: int) -> int:
        """The first firing after `at`."""
        return next(self.firings_between(at, NEVER), NEVER)

    def days_between(self, after: int, until: int) -> Iterator[Stretch]:
        """The firings in (after, until], for each day that has some."""
        day, last_day = self._day_of(after), self._day_of(until)
        while day <= last_day:
            midnight, times = self._firings_on(day)
            first, stop = (
                bisect_right(times, after - midnight),
                bisect_right(times, until - midnight),
            )
            if first < stop:
                yield midnight, times if stop - first == len(times) else times[first:stop]
            day += _DAY

    def firings_between(self, after: int, until: int) -> Iterator[int]:
        return (base + each for base, times in self.days_between(after, until) for each in times)

    @cached_property
    def shortest_window(self) -> int:
        return min(self._sample_lengths())

    @cached_property
    def period(self) -> int:
        """The usual length of a window."""
        return statistics.median_low(self._sample_lengths())

    def _sample_lengths(self) -> list[int]:
        """Of its first few windows, clock changes and skipped dates aside."""
        firings = cron_of(self._expression, "UTC").firings_between(0, NEVER)
        return [end - start for start, end in pairwise(islice(firings, len(self._times) + 12))]

    def timetable(self, start: int, end: int) -> list[int]:
        """The firings in [start, end), with the one before them and the one after."""
        return [
            self.floor(start - 1),
            *self.firings_between(start - 1, end - 1),
            self.next(end - 1),
        ]

    def _day_of(self, at: int) -> date:
        try:
            day = to_datetime(at).astimezone(self._zone).date()
        except OverflowError:
            return _FIRST_DAY if at < 0 else _LAST_DAY
        # Where a clock change repeats the evening, that belongs to the day that has begun.
        day = min(max(day, _FIRST_DAY), _LAST_DAY)
        return day + _DAY if at >= self._midnight(day + _DAY) else day

    def _midnight(self, day: date) -> int:
        return _millis(datetime.combine(day, time(), self._zone))

    def _times_on(self, day: date) -> Sequence[int]:
        is_on = day.month in self._fields.months and self._fields.match_day(day)
        return self._times if is_on and day not in self._skipped else ()

    def _firings_on(self, day: date) -> Stretch:
        start, end = self._midnight(day), self._midnight(day + _DAY)
        if end - start == _DAY_MS == start - self._midnight(day - _DAY):
            return start, self._times_on(day)
        # A clock change can move a firing of the evening before past midnight.
        firings = {
            at
            for each in (day - _DAY, day)
            for since_midnight in self._times_on(each)
            for at in self._instants_of(each, timedelta(milliseconds=since_midnight))
        }
        return start, sorted(at - start for at in firings if start <= at < end)

    def _instants_of(self, day: date, since_midnight: timedelta) -> tuple[int, ...]:
        """As in Vixie cron: a fixed time fires once whatever the clocks do, and others fire
        whenever the clock shows them."""
        local = datetime.combine(day, time(), self._zone) + since_midnight
        first, second = _millis(local), _millis(local.replace(fold=1))
        if not self._has_fixed_times:
            return (first, second) if first <= second else ()
        while local.astimezone(UTC).astimezone(self._zone) != local:  # the clocks skip it
            local += _MINUTE
        return (_millis(local),)


cron_of = lru_cache(maxsize=1024)(Cron)
