"""Sending new jobs to the server."""

import logging
import struct
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec

from duetime._model.codec import NIL
from duetime._model.errors import NotFound
from duetime._model.limits import StoredLimit
from duetime._model.options import Settings
from duetime._model.selectors import Order
from duetime._store.commands import Command
from duetime._store.delivery import ServerFull
from duetime._store.jobs import not_found
from duetime._store.library import Access
from duetime._store.requests import Operation
from duetime._store.stored import Extras, TaskDeclaration, pack


class _Terms(NamedTuple):
    """What a job with extras asks for beside its record."""

    replace: bool
    parents: tuple[str, ...]
    large_payload: bytes | None
    aliases: tuple[str, ...]


class Caller(Protocol):
    """The job that is running the code which enqueues."""

    job_id: str
    cancelled: bool
    is_over: bool
    has_overdrawn: bool  # it has stored a job on a full server


class _Reply(msgspec.Struct):
    """lua/commands/enqueue.lua explains the fields."""

    first: int = 0
    others: dict[str, str] | None = None
    missing_parent: str | None = None


# Its route and its record, then its terms if it has extras.
NewJob: TypeAlias = tuple[bytes, bytes] | tuple[bytes, bytes, _Terms]

_ENQUEUE = Command[int | _Reply](
    "enqueue", Access.ADD, int | _Reply, needs_receipt=True, stores_work=True
)
_ENQUEUE_ANYWAY = Command[int | _Reply](
    "enqueue", Access.WRITE, int | _Reply, needs_receipt=True, stores_work=True
)
_ADD_PARENTS = Command[_Reply]("add_parents", Access.WRITE, _Reply, needs_receipt=True)
_READ_TASK = Command[TaskDeclaration | None]("read_task", Access.READ, TaskDeclaration | None)

_INLINE_BYTES = 16 * 1024  # keeps an exchange's reply small, whatever its jobs carry
_BYTES_PER_CALL = 2**20
_FULL_PAUSE, _OVERDRAWN_BYTES_A_SECOND = 0.2, 10_000
# What a call may take of the server's time, counted in plain jobs.
_COST_PER_CALL, _COST_OF_EXTRAS, _COST_OF_A_PARENT = 1000, 5, 4
_PARENTS_PER_CALL = _COST_PER_CALL // _COST_OF_A_PARENT
_pack_due = struct.Struct(">cq").pack


class JobTemplate:
    """All of a job but its arguments, packed once."""

    __slots__ = ("_head", "_route", "limit", "order", "settings", "task")

    def __init__(
        self, task: str, settings: Settings, limit: StoredLimit | None, order: Order | None = None
    ) -> None:
        self.task, self.settings, self.limit, self.order = task, settings, limit, order
        kind, millis = settings.due
        lane = f"{settings.priority}:{settings.queue}"
        self._route = _pack_due(kind.encode(), millis) + lane.encode()
        own = (settings.own_retries, settings.own_timeout, settings.give_up_after)
        is_plain = own == (None, None, None) and not (
            limit or order or settings.expires or settings.meta or settings.key or settings.after
        )
        self._head = self._pack_head(None) if is_plain else None

    def fill(self, payload: bytes, limit_value: str = "", sequence: str | None = None) -> NewJob:
        is_inline = len(payload) <= _INLINE_BYTES
        if self._head and is_inline:
            return self._route, self._head + payload
        settings, limit = self.settings, self.limit
        if limit and limit_value:
            limit = limit.with_value(limit_value)
        size = None if is_inline else len(payload)
        extras = Extras(
            settings.expires,
            settings.meta,
            settings.key,
            settings.key_ttl,
            limit,
            size,
            order=sequence,
            after_any=settings.when == "ended",
            retries=settings.own_retries,
            timeout=settings.own_timeout,
            give_up_after=settings.give_up_after,
        )
        large = None if is_inline else payload
        terms = _Terms(settings.replace, settings.after, large, settings.aliases)
        return self._route, self._pack_head(extras) + (payload if is_inline else NIL), terms

    def with_meta(self, meta: dict[str, str] | None) -> "JobTemplate":
        return JobTemplate(
            self.task, msgspec.structs.replace(self.settings, meta=meta), self.limit, self.order
        )

    def _pack_head(self, extras: Extras | None) -> bytes:
        return pack((extras, self.settings.priority, self.settings.queue, self.task))[1:]


class _Batch(NamedTuple):
    """`more_parents` are those of its last job that do not fit."""

    size: int
    blobs: Sequence[bytes]
    parents: list[str]
    more_parents: tuple[str, ...]


def can_share_a_call(job: NewJob, caller: Caller | None) -> bool:
    """A missing parent would fail the whole call, and a key's fate depends on the caller."""
    return len(job) == 2 or not (job[2].parents or caller)


def enqueue_one(job: NewJob, caller: Caller | None) -> Operation[str]:
    if len(job) == 2:
        number = (
            yield from _send(1, _Batch(1, job, [], ()), caller) if caller else _ENQUEUE(1, *job)
        )
        return f"{number:014x}"
    ids: list[str] = []
    yield from enqueue_many([job], caller, ids)
    return ids[0]


def enqueue_many(jobs: Sequence[NewJob], caller: Caller | None, ids: list[str]) -> Operation[None]:
    """Adds to `ids` as it goes, so that the caller knows how far it came if it raises."""
    for batch in _batches(jobs, caller):
        request = {"count": batch.size, "parents": batch.parents} if batch.parents else batch.size
        found = yield from _send(request, batch, caller)
        reply = _Reply(found) if isinstance(found, int) else _check_parents(found)
        new_ids = [f"{number:014x}" for number in range(reply.first, reply.first + batch.size)]
        *given, last = map(reply.others.get, new_ids, new_ids) if reply.others else new_ids
        ids += given
        if last == new_ids[-1]:
            yield from _add_parents(last, batch.more_parents)
        ids.append(last)


def _send(request: object, batch: _Batch, caller: Caller | None) -> Operation[int | _Reply]:
    """A job must not fail for a full server, since ending jobs is what empties it.

    Its first small job only takes its own place, and is stored at once. Any other call waits for
    room, and then goes ahead too, or all slots could wait for ever. That slows the growth.
    """
    deadline = None
    while True:
        try:
            return (yield from _ENQUEUE(request, *batch.blobs))
        except ServerFull:
            if not caller or caller.cancelled or caller.is_over:
                raise
        size = sum(map(len, batch.blobs))
        is_first = batch.size == 1 and size <= _INLINE_BYTES and not caller.has_overdrawn
        if is_first or (deadline and monotonic() > deadline):
            caller.has_overdrawn = True
            return (yield from _ENQUEUE_ANYWAY(request, *batch.blobs))
        if not deadline:
            deadline = monotonic() + 1 + size / _OVERDRAWN_BYTES_A_SECOND
            logging.getLogger("duetime").warning(
                "The server is full, so job %s waits for room to enqueue more", caller.job_id
            )
        yield _FULL_PAUSE


def _add_parents(job_id: str, parents: tuple[str, ...]) -> Operation[None]:
    for start in range(0, len(parents), _PARENTS_PER_CALL):
        stop = start + _PARENTS_PER_CALL
        request = {
            "job_id": job_id,
            "parents": parents[start:stop],
            "has_more": stop < len(parents),
        }
        _check_parents((yield from _ADD_PARENTS(request)))


def _check_parents(reply: _Reply) -> _Reply:
    if reply.missing_parent:
        raise NotFound(f"after: {not_found(reply.missing_parent)}")
    return reply


def _batches(jobs: Sequence[NewJob], caller: Caller | None) -> Iterator[_Batch]:
    blobs: list[bytes] = []
    parents: list[str] = []
    count = cost = size = 0
    for job in jobs:
        more_parents: tuple[str, ...] = ()
        if len(job) == 2:
            blobs += job
        else:
            replace, its_parents, payload, aliases = job[2]
            first, more_parents = its_parents[:_PARENTS_PER_CALL], its_parents[_PARENTS_PER_CALL:]
            terms: dict[str, Any] = {"replace": replace, "caller": caller and caller.job_id}
            if aliases:
                terms["aliases"] = aliases
            if first:
                terms |= {"parents": first, "has_more": bool(more_parents)}
            blobs += (job[0], job[1], pack(terms), *([payload] if payload else []))
            parents += first
            size += len(payload or b"")
            cost += _COST_OF_EXTRAS + len(first) * _COST_OF_A_PARENT
        count += 1
        size += len(job[1])
        if count + cost >= _COST_PER_CALL or size >= _BYTES_PER_CALL or more_parents:
            yield _Batch(count, blobs, parents, more_parents)
            blobs, parents, count, cost, size = [], [], 0, 0, 0
    if count:
        yield _Batch(count, blobs, parents, ())


def read_task(name: str) -> Operation[TaskDeclaration | None]:
    return _READ_TASK({"task": name})
