"""Time zones. They come from the tzdata package, since the files of two hosts may disagree."""

from datetime import UTC, tzinfo
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from duetime._model.errors import InvalidInput, brief
from duetime._model.names import did_you_mean


class UnknownZone(InvalidInput):
    """The name is wrong, or newer than this host's tzdata."""


@cache
def _names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text(encoding="ascii").split())


@cache
def _load(name: str) -> tzinfo:
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


def zone_named(name: object) -> tzinfo:
    if name in ("UTC", None):
        return UTC
    try:
        if isinstance(name, str) and name in _names():
            return _load(name)
    except OSError:
        pass  # some distributions leave files out of the package
    advice = did_you_mean(name, _names() - {name} if isinstance(name, str) else ())
    raise UnknownZone(
        f"tz: {brief(name)} is not a time zone in this host's tzdata package. "
        + (advice or 'Give a name such as "Europe/Berlin" or "UTC", or upgrade the package.')
    )
