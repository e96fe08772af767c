"""Sending new jobs to the server."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec

from duetime._model.codec import NIL
from duetime._model.errors import NotFound
from duetime._model.limits import StoredLimit
from duetime._model.options import Settings
from duetime._store.jobs import not_found
from duetime._store.requests import Operation, script
from duetime._store.stored import Extras, TaskDeclaration, pack


class _Terms(NamedTuple):
    """What a job with extras asks for beside its record."""

    replace: bool
    parents: tuple[str, ...]
    large_payload: bytes | None


# Its route and its record, then its terms if it has extras.
NewJob: TypeAlias = tuple[bytes, bytes] | tuple[bytes, bytes, _Terms]

_INLINE_BYTES = 16 * 1024  # keeps an exchange's reply small, whatever its jobs carry
_JOBS_PER_CALL = _PARENTS_PER_CALL = 1000
_BYTES_PER_CALL = 2**20
_BYTES_PER_PARENT = _BYTES_PER_CALL // _PARENTS_PER_CALL  # so that they fill a call as they cost
_pack_due = struct.Struct(">cq").pack


class JobTemplate:
    """All of a job but its arguments, packed once."""

    __slots__ = ("_head", "_route", "limit", "settings", "task")

    def __init__(self, task: str, settings: Settings, limit: StoredLimit | None) -> None:
        self.task, self.settings, self.limit = task, settings, limit
        kind, millis = settings.due
        lane = f"{settings.priority}:{settings.queue}"
        self._route = _pack_due(kind.encode(), millis) + lane.encode()
        is_plain = not (
            limit or settings.expires or settings.meta or settings.key or settings.after
        )
        self._head = self._pack_head(None) if is_plain else None

    def fill(self, payload: bytes, limit_value: str = "") -> NewJob:
        is_inline = len(payload) <= _INLINE_BYTES
        if self._head and is_inline:
            return self._route, self._head + payload
        settings, limit = self.settings, self.limit
        if limit and limit_value:
            limit = StoredLimit(limit.name, limit_value, *limit[2:])
        size = None if is_inline else len(payload)
        extras = Extras(
            settings.expires, settings.meta, settings.key, settings.key_ttl, limit, size
        )
        terms = _Terms(settings.replace, settings.after, None if is_inline else payload)
        return self._route, self._pack_head(extras) + (payload if is_inline else NIL), terms

    def _pack_head(self, extras: Extras | None) -> bytes:
        return pack((extras, self.settings.priority, self.settings.queue, self.task))[1:]


class _Batch(NamedTuple):
    """`more_parents` are those of its last job that do not fit."""

    size: int
    arguments: list[bytes]
    parents: list[str]
    more_parents: tuple[str, ...]


def can_share_a_call(job: NewJob, caller: str | None) -> bool:
    """A missing parent would fail the whole call, and a key's fate depends on the caller."""
    return len(job) == 2 or not (job[2].parents or caller)


def enqueue_one(job: NewJob, caller: str | None) -> Operation[str]:
    """`caller` is the id of the job that is running this code, if one is."""
    if len(job) == 2:
        (number,) = yield script("enqueue", 1, b"", *job)
        return f"{number:014x}"
    ids: list[str] = []
    yield from enqueue_many([job], caller, ids)
    return ids[0]


def enqueue_many(jobs: Sequence[NewJob], caller: str | None, ids: list[str]) -> Operation[None]:
    """Adds to `ids` as it goes, so that the caller knows how far it came if it raises."""
    for batch in _batches(jobs, caller):
        parents = pack(batch.parents) if batch.parents else b""
        reply = yield script("enqueue", batch.size, parents, *batch.arguments)
        if isinstance(reply, bytes):
            raise _no_parent(reply)
        first, *others = reply
        new_ids = [f"{number:014x}" for number in range(first, first + batch.size)]
        for index, job_id in zip(others[::2], others[1::2], strict=True):
            new_ids[index] = job_id.decode()
        ids += new_ids[:-1]
        if batch.size - 1 not in others[-2:]:
            yield from _link(new_ids[-1], batch.more_parents)
        ids.append(new_ids[-1])


def _link(job_id: str, parents: tuple[str, ...]) -> Operation[None]:
    for start in range(0, len(parents), _PARENTS_PER_CALL):
        stop = start + _PARENTS_PER_CALL
        more = "more" if stop < len(parents) else ""
        if missing := (yield script("link", job_id, pack(parents[start:stop]), more)):
            raise _no_parent(missing)


def _no_parent(job_id: bytes) -> NotFound:
    return NotFound(f"after: {not_found(job_id.decode())}")


def _batches(jobs: Sequence[NewJob], caller: str | None) -> Iterator[_Batch]:
    arguments: list[bytes] = []
    parents: list[str] = []
    count = size = 0
    for job in jobs:
        more_parents: tuple[str, ...] = ()
        if len(job) == 2:
            arguments += job
        else:
            replace, its_parents, payload = job[2]
            first, more_parents = its_parents[:_PARENTS_PER_CALL], its_parents[_PARENTS_PER_CALL:]
            request: dict[str, Any] = {"replace": replace, "caller": caller}
            if first:
                request |= {"parents": first, "has_more": bool(more_parents)}
            arguments += (job[0], job[1], pack(request), *([payload] if payload else []))
            parents += first
            size += len(payload or b"") + len(first) * _BYTES_PER_PARENT
        count += 1
        size += len(job[1])
        if count == _JOBS_PER_CALL or size >= _BYTES_PER_CALL or more_parents:
            yield _Batch(count, arguments, parents, more_parents)
            arguments, parents, count, size = [], [], 0, 0
    if count:
        yield _Batch(count, arguments, parents, ())


def read_task(name: str) -> Operation[TaskDeclaration | None]:
    packed = yield script("read_task", name)
    return msgspec.msgpack.decode(packed, type=TaskDeclaration) if packed else None
