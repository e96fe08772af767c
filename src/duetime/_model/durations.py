"""Durations, as users give them and as whole milliseconds."""

import math
import re
from datetime import timedelta
from typing import TypeAlias

from duetime._model.errors import InvalidInput, brief

Duration: TypeAlias = timedelta | float | str

_UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_LONGEST_MS = 1000 * 365.25 * _UNITS["d"]
_LONGEST_TEXT = 100
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER}) *(ms|[wdhms]) *")
_WITH_UNITS = re.compile(rf"[+-]?(?:{_PART.pattern})+")
_SECONDS = re.compile(rf"[+-]?{_NUMBER}")


def _text_millis(text: str) -> float | None:
    if _SECONDS.fullmatch(text):
        return float(text) * 1000
    if not _WITH_UNITS.fullmatch(text):
        return None
    total = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    return -total if text.startswith("-") else total


def duration_millis(value: object, name: str, at_least: int | None = 0) -> int:
    """Return the duration in ms, rounded up. `name` is the option, for the error."""
    millis: float | None = None
    if isinstance(value, timedelta):
        millis = value.total_seconds() * 1000
    elif isinstance(value, int | float) and not isinstance(value, bool):
        millis = value * 1000
    elif isinstance(value, str) and len(value) <= _LONGEST_TEXT:
        millis = _text_millis(value.strip())

    if millis is None or millis != millis:
        raise InvalidInput(
            f"{name}: {brief(value)} is not a duration. Give a timedelta, a number of seconds, "
            'or text such as "250ms", "30s", "5m", "12h", "1d", "1w" or "1h30m".'
        )
    if abs(millis) > _LONGEST_MS:
        raise InvalidInput(f"{name}: a duration may be 1,000 years at most, not {brief(value)}.")
    whole = math.ceil(round(millis, 3))  # 0.1 s is a hair over 100 ms in binary
    if at_least is not None and whole < at_least:
        least = format_duration(at_least)
        raise InvalidInput(f"{name}: the duration must be at least {least}, not {brief(value)}.")
    return whole


def format_duration(millis: int) -> str:
    """Spell a duration the way that `duration_millis` reads it, such as "1h30m"."""
    text = ""
    for unit, size in _UNITS.items():
        if unit != "w" and millis >= size:
            count, millis = divmod(millis, size)
            text += f"{count}{unit}"
    return text or "0s"
