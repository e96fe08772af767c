"""The clock that the scripts read. It is the server's own, unless a test stops it."""

from duetime._store.requests import Operation, script


def set_clock(millis: int | None) -> Operation[None]:
    yield script("set_clock", "" if millis is None else millis)
