"""The clock that the scripts read. It is the server's own, unless a test stops it."""

from duetime._store.commands import Change
from duetime._store.requests import Operation

_SET_CLOCK = Change("set_clock")


def set_clock(millis: int | None) -> Operation[None]:
    yield from _SET_CLOCK({"millis": millis})
