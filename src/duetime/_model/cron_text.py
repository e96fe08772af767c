"""Cron lines as people write them, turned into what cronsim reads."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from duetime._model.errors import InvalidInput, brief

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@quarterly": "0 0 1 */3 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONGEST_EXPRESSION = 500
_RANGE = re.compile(r"(\w+)-(\w+)(?:/([0-9]+))?")


class _Field(NamedTuple):
    """`name` is cronsim's, and `words` name its values from the first on."""

    name: str
    values: range
    advice: str
    words: str = ""

    def number(self, text: str) -> int | None:
        words = self.words.split()
        if text in words:
            return self.values[words.index(text)]
        return int(text) if text.isascii() and text.isdigit() else None

    def unwrap(self, term: str) -> str:
        """A range such as 22-5 goes round the end of the field, and becomes a list."""
        if not (match := _RANGE.fullmatch(term)):
            return term
        first, last, step = self.number(match[1]), self.number(match[2]), int(match[3] or 1)
        highest = self.values[-1] + (self.name == "day-of-week")  # Sunday is 7 too
        if (
            first is None
            or last is None
            or not (step and self.values[0] <= last < first <= highest)
        ):
            return term
        around = [*range(first, self.values.stop), *range(self.values.start, last + 1)]
        return ",".join(map(str, around[::step]))


_FIELDS = (
    _Field("minute", range(60), "0 to 59"),
    _Field("hour", range(24), "0 to 23"),
    _Field("day-of-month", range(1, 32), "1 to 31, L or LW"),
    _Field(
        "month",
        range(1, 13),
        "1 to 12 or jan to dec",
        "jan feb mar apr may jun jul aug sep oct nov dec",
    ),
    _Field(
        "day-of-week",
        range(7),
        "0 to 7, sun to sat, or as in 5L or 2#1",
        "sun mon tue wed thu fri sat",
    ),
)


def _fields_of(expression: str) -> list[str]:
    fields = _ALIASES.get(expression.lower(), expression.lower()).split()
    if len(fields) != len(_FIELDS):
        raise InvalidInput(
            f"cron: {brief(expression)} is not a cron schedule. Give five fields (minute, hour, "
            f'day, month, weekday) as in "0 6 * * mon-fri", or one of {", ".join(_ALIASES)}.'
        )
    return fields


def parse(expression: str) -> CronSim:
    given = _fields_of(expression)
    plain = [
        "*" if text == "?" else ",".join(map(field.unwrap, text.split(",")))
        for field, text in zip(_FIELDS, given, strict=True)
    ]
    problem = f"cron: {brief(expression)}"
    try:
        parsed = CronSim(" ".join(plain), datetime(2000, 1, 1, tzinfo=UTC))
        next(parsed)
    except CronSimError as error:
        field, text = next(
            pair for pair in zip(_FIELDS, given, strict=True) if str(error) == f"Bad {pair[0].name}"
        )
        if field.name == "day-of-month" and text in ("30", "31", "30,31", "30-31"):
            raise InvalidInput(f"{problem} is never due: no such month has that day.") from None
        raise InvalidInput(
            f"{problem} has the {field.name} {brief(text)}. Give {field.advice}, "
            "a list, a range or a step as in 1,5 or 1-5 or */5, or *."
        ) from None
    except StopIteration:
        raise InvalidInput(f"{problem} is never due.") from None
    return parsed


def check_expression(value: object) -> str:
    if not isinstance(value, str) or len(value) > _LONGEST_EXPRESSION:
        raise InvalidInput(f'cron: give text such as "0 6 * * mon-fri", not {brief(value)}.')
    expression = " ".join(value.split())
    for field, text in zip(_FIELDS, _fields_of(expression), strict=True):
        if any(int(step) > len(field.values) for step in re.findall("/([0-9]+)", text)):
            raise InvalidInput(
                f"cron: {brief(value)} has a step that is longer than its {field.name} field, "
                "which starts over and so would fire too often. "
                'For elapsed time, use every, as in every="90m".'
            )
    return expression
