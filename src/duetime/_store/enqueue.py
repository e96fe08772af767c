"""Sending new jobs to the server."""

import struct
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from duetime._model.codec import NIL
from duetime._model.options import Settings
from duetime._store.requests import Operation, script
from duetime._store.stored import Extras, pack

# A job as the enqueue script takes it: route, record, and large arguments if any.
NewJob: TypeAlias = tuple[bytes, ...]

_INLINE_BYTES = 16 * 1024  # keeps an exchange's reply small, whatever its jobs carry
_JOBS_PER_CALL = 1000
_BYTES_PER_CALL = 2**20
_pack_due = struct.Struct(">cq").pack


class JobTemplate:
    """All of a job but its arguments, packed once."""

    __slots__ = ("_head", "_route", "_settings", "_task")

    def __init__(self, task: str, settings: Settings) -> None:
        self._task, self._settings = task, settings
        kind, millis = settings.due
        lane = f"{settings.priority}:{settings.queue}"
        self._route = _pack_due(kind.encode(), millis) + lane.encode()
        self._head = self._pack_head(None)

    def fill(self, payload: bytes) -> NewJob:
        if len(payload) <= _INLINE_BYTES:
            return self._route, self._head + payload
        return self._route, self._pack_head(len(payload)) + NIL, payload

    def _pack_head(self, size: int | None) -> bytes:
        settings = self._settings
        has_extras = settings.expires or settings.meta or size
        extras = Extras(settings.expires, settings.meta, size) if has_extras else None
        return pack((extras, settings.priority, settings.queue, self._task))[1:]


def enqueue_one(job: NewJob) -> Operation[str]:
    number = yield script("enqueue", 1, *job)
    return f"{number:014x}"


def enqueue_many(jobs: Sequence[NewJob], ids: list[str]) -> Operation[None]:
    """Adds to `ids` as it goes, so that the caller knows how far it came if it raises."""
    for count, arguments in _batches(jobs):
        first = yield script("enqueue", count, *arguments)
        ids += [f"{number:014x}" for number in range(first, first + count)]


def _batches(jobs: Sequence[NewJob]) -> Iterator[tuple[int, list[bytes]]]:
    arguments: list[bytes] = []
    count = size = 0
    for job in jobs:
        arguments += job
        count += 1
        size += len(job[-1])
        if count == _JOBS_PER_CALL or size >= _BYTES_PER_CALL:
            yield count, arguments
            arguments, count, size = [], 0, 0
    if count:
        yield count, arguments
