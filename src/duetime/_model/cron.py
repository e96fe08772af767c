"""Cron schedules: when they fire, in ms since the epoch."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import islice, pairwise
from typing import TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import to_datetime

Stretch: TypeAlias = tuple[int, Sequence[int]]  # an instant, and times that count from it

NEVER = 2**52

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_DAY = timedelta(days=1)
_DAY_MS = 86_400_000
_FIRST_DAY, _LAST_DAY = date(1, 1, 4), date(9999, 12, 27)
_FIRINGS_PER_TIMETABLE = 32
_LONGEST_EXPRESSION = 500


def zone_named(name: object) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)  # type: ignore[arg-type]
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f'tz: {brief(name)} is not a time zone. Give a name such as "Europe/Berlin" or "UTC".'
        ) from None


class Cron:
    """Works a local day at a time, and leaves the days around a clock change to cronsim."""

    def __init__(self, expression: str, tz: str) -> None:
        # Sunday is both 0 and 7, and a range has to end on the second.
        self._expression = re.sub(
            r"(?<!sun)-sun\b", "-7", _ALIASES.get(expression.lower(), expression.lower())
        )
        self._zone = zone_named(tz)
        self._fields = _parse(self._expression, expression)
        hours, minutes = sorted(self._fields.hours), sorted(self._fields.minutes)
        self._times = [(hour * 60 + minute) * 60_000 for hour in hours for minute in minutes]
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

    def shortest_window(self) -> int:
        """Among its first few firings, clock changes aside."""
        firings = islice(
            cron_of(self._expression, "UTC").firings_between(0, NEVER), len(self._times) + 7
        )
        return min(later - earlier for earlier, later in pairwise(firings))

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
        return round(datetime.combine(day, time(), self._zone).timestamp() * 1000)

    def _firings_on(self, day: date) -> Stretch:
        start, end = self._midnight(day), self._midnight(day + _DAY)
        if end - start == _DAY_MS == start - self._midnight(day - _DAY):
            is_on = day.month in self._fields.months and self._fields.match_day(day)
            return start, self._times if is_on else ()
        firings: list[int] = []
        for moment in CronSim(self._expression, to_datetime(start - 1000).astimezone(self._zone)):
            at = round(moment.timestamp() * 1000) - start
            if at >= end - start:
                break
            if at > (firings[-1] if firings else -1):
                firings.append(at)
        return start, firings


def _parse(expression: str, as_given: str) -> CronSim:
    problem = f"cron: {brief(as_given)}"
    if len(expression.split()) != 5:
        raise InvalidInput(
            f"{problem} is not a cron schedule. Give five fields (minute, hour, day, month, "
            f'weekday) as in "0 6 * * mon-fri", or one of {", ".join(_ALIASES)}.'
        )
    try:
        fields = CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC))
        next(fields)
    except CronSimError as error:
        is_a_day = expression.split()[2] in ("30", "31", "30,31", "30-31")
        cause = (
            "is never due: no such month has that day"
            if is_a_day and "day-of-month" in str(error)
            else f"cannot be read: {error}"
        )
        raise InvalidInput(f"{problem} {cause}.") from None
    except StopIteration:
        raise InvalidInput(f"{problem} is never due.") from None
    return fields


def check_expression(value: object) -> str:
    if not isinstance(value, str) or len(value) > _LONGEST_EXPRESSION:
        raise InvalidInput(f'cron: give text such as "0 6 * * mon-fri", not {brief(value)}.')
    return " ".join(value.split())


cron_of = lru_cache(maxsize=1024)(Cron)
