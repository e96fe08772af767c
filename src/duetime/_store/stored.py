"""Jobs as the server stores them. lua/lib/jobs.lua reads and writes the same shapes."""

from typing import NamedTuple

import msgspec
from msgspec import Raw


class StoredRun(NamedTuple):
    group_id: str
    place: str
    rule_id: str
    window_start: int
    window_end: int


class Extras(msgspec.Struct, omit_defaults=True):
    """What most jobs do without. `size` is that of arguments which are kept apart."""

    expires: int | None = None
    meta: dict[str, str] | None = None
    size: int | None = None
    run: StoredRun | None = None


class Record(msgspec.Struct, array_like=True, gc=False):
    due: int
    extras: Extras | None
    priority: int
    queue: str
    task: str
    payload: Raw


class History(msgspec.Struct):
    """`due` is that of the latest attempt, and `hold` names the lane that a returned job is in."""

    due: int
    failures: int
    hold: str | None = None


class State(msgspec.Struct, array_like=True):
    """`status` is "open" until the job ends. `attempts` counts those that have ended."""

    status: str
    attempts: int
    started: int | None
    finished: int | None
    history: History | None
    result: Raw


decode_record = msgspec.msgpack.Decoder(Record).decode
decode_state = msgspec.msgpack.Decoder(State).decode
pack = msgspec.msgpack.Encoder().encode
