"""Limits on how many jobs run at once, and on how often they start."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from duetime._model.durations import duration_millis
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_integer, check_known, check_name

_RATE = re.compile(r" *(\d{1,9}) */ *(\S.{0,30})")
_WORDS = re.compile(r"(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)our|(d)ay|(w)eek)s?$")


class PerLimit(NamedTuple):
    """The second of two limits. It is as a `StoredLimit`."""

    name: str
    value: str
    concurrency: int
    starts: int
    period: int


class StoredLimit(NamedTuple):
    """As lua/jobs/records.lua reads it. 0 stands for no limit of that kind."""

    name: str
    value: str
    concurrency: int
    starts: int
    period: int
    per: PerLimit | None = None

    def with_value(self, value: str) -> "StoredLimit":
        if per := self.per:
            return StoredLimit(*self[:5], PerLimit(per.name, value, *per[2:]))
        return StoredLimit(self.name, value, *self[2:])

    def numbers_by_name(self) -> dict[str, tuple[int, int, int]]:
        return {self.name: self[2:5]} | ({self.per.name: self.per[2:]} if self.per else {})


@dataclass(frozen=True)
class Limit:
    """At most `concurrency` jobs at once, and `rate` starts such as "100/s", across all workers.

    With `per`, each value of that parameter, or of a path into it, has a limit of its own. Tasks
    that give one `name` share the limit.
    """

    concurrency: int | None = None
    rate: str | None = None
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.concurrency is None and self.rate is None:
            raise InvalidInput('A Limit needs a concurrency, or a rate such as "100/s".')
        for field in ("per", "name"):
            if getattr(self, field) is not None:
                check_name(getattr(self, field), field)
        _ = self._numbers

    @cached_property
    def _numbers(self) -> tuple[int, int, int]:
        given = self.concurrency
        concurrency = 0 if given is None else check_integer(given, "concurrency", 1, 10**9)
        return (concurrency, *((0, 0) if self.rate is None else _parse_rate(self.rate)))

    def _name_in(self, task: str, is_the_tasks_own: bool, prefix: str = "") -> str:
        """A nameless limit given for some jobs only is shared by those with the same numbers."""
        own = f"task:{task}" if is_the_tasks_own else f"jobs:{self._numbers}:{task}"
        return f"name:{self.name}" if self.name else prefix + own


def check_limits(value: object) -> tuple[Limit, ...]:
    """Of two, the shared one comes first."""
    given = value if isinstance(value, list | tuple) else [] if value is None else [value]
    limits = sorted(map(_check_limit, given[:3]), key=lambda limit: bool(limit.per))
    if len(limits) > 1 and [bool(limit.per) for limit in limits] != [False, True]:
        raise InvalidInput("limit: give one Limit, or two of which one has per= and one has not.")
    if len(limits) > 1 and limits[0].name and limits[0].name == limits[1].name:
        raise InvalidInput("limit: give the two limits different names.")
    return tuple(limits)


def _check_limit(value: object) -> Limit:
    if isinstance(value, Limit):
        return value
    if isinstance(value, Mapping):  # as JSON gives it
        check_known(value, Limit.__match_args__, "a field of a limit")
        return Limit(**value)
    raise InvalidInput(f"limit: give a Limit(concurrency=..., rate=...), not {brief(value)}.")


def stored_limit(limits: Sequence[Limit], task: str, is_the_tasks_own: bool) -> StoredLimit | None:
    if not limits:
        return None
    first, last = limits[0], limits[-1]
    if len(limits) == 1:
        return StoredLimit(first._name_in(task, is_the_tasks_own), "", *first._numbers)
    per = PerLimit(last._name_in(task, is_the_tasks_own), "", *last._numbers)
    return StoredLimit(first._name_in(task, is_the_tasks_own, "all:"), "", *first._numbers, per)


def is_in_place(given: StoredLimit | None, own: StoredLimit) -> bool:
    """Whether a job's limits serve for its task's. Those of another version of it do not."""
    if given is None or (given.name == own.name and bool(given.per) == bool(own.per)):
        return given is not None
    names = own.numbers_by_name()
    return not all(
        n in names or n.startswith(("task:", "all:task:")) for n in given.numbers_by_name()
    )


def _parse_rate(rate: object) -> tuple[int, int]:
    found = _RATE.fullmatch(rate) if isinstance(rate, str) else None
    if found and int(found[1]):
        period = _WORDS.sub(lambda word: "".join(word.groups("")), found[2].strip())
        return int(found[1]), duration_millis(
            period if period[0].isdigit() else f"1{period}", "rate", 1
        )
    raise InvalidInput(f'rate: give starts per time, as in "100/s" or "5/10m", not {brief(rate)}.')
