"""Values as people read them."""

import json
from datetime import UTC, datetime, timedelta

from markupsafe import Markup

from duetime._model.durations import format_duration
from duetime._model.instants import format_instant
from duetime._model.jsonable import jsonable
from duetime._model.text import printable

_LONGEST_VALUE = 20_000
_UNITS = ((86_400, 3600), (3600, 60), (10, 1))  # from so many seconds on, round down to so many


def as_text(value: object) -> object:
    """Control characters and lone surrogates are spelled out. Escaping markup comes after."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return "" if value is None else value


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(span: timedelta | None) -> str:
    if span is None:
        return "\N{EN DASH}"
    seconds = span.total_seconds()
    for least, unit in _UNITS:
        if seconds >= least:
            return format_duration(int(seconds // unit * unit * 1000))
    return f"{seconds:.2g}s" if seconds >= 0.9995 else f"{seconds * 1000:.3g}ms"


def instant(moment: datetime) -> str:
    text = format_instant(moment).removesuffix("Z").removesuffix(".000").replace("T", " ")
    return text.removesuffix(":00")


def local(moment: datetime) -> str:
    """As the clock of its own zone shows it."""
    return instant(moment.replace(tzinfo=UTC))


def relative(moment: datetime, now: datetime) -> str:
    seconds = int((moment - now).total_seconds())
    span = duration(timedelta(seconds=abs(seconds)))
    return "now" if not seconds else f"in {span}" if seconds > 0 else f"{span} ago"


def pretty(value: object) -> str:
    text = json.dumps(jsonable(value), indent=2, ensure_ascii=False)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}\n... The API has all {len(text):,} characters."
