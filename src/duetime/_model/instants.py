"""Instants, as users give them and as whole milliseconds since the Unix epoch."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import TypeAlias

from duetime._model.errors import InvalidInput, brief

Instant: TypeAlias = datetime | str

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
EARLIEST = (datetime(1, 1, 2, tzinfo=UTC) - _EPOCH) // _MILLISECOND
LATEST = (datetime(9999, 12, 31, tzinfo=UTC) - _EPOCH) // _MILLISECOND


def _parse(text: str) -> date | str:
    for kind in (date, datetime):
        with suppress(ValueError):
            return kind.fromisoformat(text.strip().upper())
    return text


def instant_millis(value: object, name: str, date_zone: tzinfo | None = None) -> int:
    """Return the instant in ms, rounded up. With `date_zone`, a bare date is midnight there."""
    moment = _parse(value) if isinstance(value, str) else value
    if not isinstance(moment, datetime):
        if not isinstance(moment, date):
            raise InvalidInput(
                f"{name}: {brief(value)} is not a time. Give an aware datetime, "
                'or ISO 8601 text such as "2027-01-04T09:30:00Z".'
            )
        moment = datetime.combine(moment, time(), date_zone)
    if moment.utcoffset() is None:
        local = moment.isoformat()
        raise InvalidInput(
            f'{name}: {local} has no time zone. Add one: "{local}Z" for UTC, an offset as in '
            f'"{local}+01:00", or datetime(..., tzinfo=ZoneInfo("Europe/Warsaw")).'
        )
    millis = -((_EPOCH - moment) // _MILLISECOND)
    if not EARLIEST <= millis <= LATEST:
        raise InvalidInput(f"{name}: give a time between 0001-01-02 and 9999-12-31.")
    return millis


def to_datetime(millis: int) -> datetime:
    return _EPOCH + _MILLISECOND * millis


def to_local(millis: int, zone: tzinfo) -> datetime:
    """With a fixed offset, so that subtraction counts elapsed time."""
    if zone is UTC:
        return to_datetime(millis)
    local = to_datetime(millis).astimezone(zone)
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta()), fold=0)


def format_local(moment: datetime) -> str:
    """As its own clock shows it, and no more exactly than it needs."""
    precision = "milliseconds" if moment.microsecond else "seconds" if moment.second else "minutes"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def format_span(start: int, end: int, zone: tzinfo) -> str:
    return f"{format_local(to_local(start, zone))} to {format_local(to_local(end, zone))}"


def format_instant(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
