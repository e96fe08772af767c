"""Limits on how many jobs run at once, and on how often they start."""

import enum
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from duetime._model.durations import duration_millis
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_integer, check_name
from duetime._model.plain import as_plain
from duetime._model.text import printable

_RATE = re.compile(r" *(\d{1,9}) */ *(\S.{0,30})")
_WORDS = re.compile(r"(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)our|(d)ay|(w)eek)s?$")
_LONGEST_VALUE = 100


class StoredLimit(NamedTuple):
    """As lua/jobs/records.lua reads it. 0 stands for no limit of that kind."""

    name: str
    value: str
    concurrency: int
    starts: int
    period: int


@dataclass(frozen=True)
class Limit:
    """At most `concurrency` jobs at once, and `rate` starts such as "100/s", across all workers.

    With `per`, each value of that parameter has a limit of its own. Tasks that give one `name`
    share the limit.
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

    def _stored(self, task: str, is_the_tasks_own: bool) -> StoredLimit:
        """A nameless limit given for some jobs only is shared by those with the same numbers."""
        own = f"task:{task}" if is_the_tasks_own else f"jobs:{self._numbers}:{task}"
        return StoredLimit(f"name:{self.name}" if self.name else own, "", *self._numbers)


def is_in_place(given: StoredLimit | None, own: StoredLimit) -> bool:
    """Whether a job's limit serves for its task's own. One under another of its names does not."""
    if given is None:
        return False
    return given.name == own.name or not all(e.name.startswith("task:") for e in (given, own))


def _parse_rate(rate: object) -> tuple[int, int]:
    found = _RATE.fullmatch(rate) if isinstance(rate, str) else None
    if found and int(found[1]):
        period = _WORDS.sub(lambda word: "".join(word.groups("")), found[2].strip())
        return int(found[1]), duration_millis(
            period if period[0].isdigit() else f"1{period}", "rate", 1
        )
    raise InvalidInput(f'rate: give starts per time, as in "100/s" or "5/10m", not {brief(rate)}.')


def value_text(value: Any) -> str:
    """What tells one value of `per` from another."""
    if is_secret := hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    text = printable(str(value.value if isinstance(value, enum.Enum) else as_plain(value)))
    is_kept = len(text) <= _LONGEST_VALUE and not is_secret
    return text if is_kept else hashlib.sha256(text.encode()).hexdigest()
