"""Calling the files of lua/commands. Each takes a request and any packed blobs."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import msgspec

from duetime._model.cron import cron_of
from duetime._model.zones import UnknownZone, zone_named
from duetime._store.delivery import OlderFormat
from duetime._store.library import Access
from duetime._store.requests import Operation, Request, Script

T = TypeVar("T")

# Workers that have just stopped count as running for a second.
_IN_USE_TRIES, _IN_USE_PAUSE = 7, 0.25


class Command(Generic[T]):
    """`reply` is the type that its reply is read as. Script explains the options."""

    def __init__(
        self,
        name: str,
        access: Access,
        reply: Any,
        *,
        needs_receipt: bool = False,
        stores_work: bool = False,
    ) -> None:
        self._script = Script(name, access, needs_receipt, stores_work)
        self._decode: Callable[[bytes], T] = msgspec.msgpack.Decoder(reply).decode

    def __call__(self, request: object, *blobs: bytes) -> Operation[T]:
        step = Request(self._script, blobs, request)
        while True:
            try:
                return self._decode((yield step))
            except OlderFormat:
                yield from migrate()


class Answer(msgspec.Struct):
    """lua/main.lua explains the fields."""

    refusal: str | None = None
    unfinished: str | None = None
    must_repeat: bool = False
    missing_timetables: list[str] = []
    cycle: list[str] | None = None
    job_id: str | None = None
    rule_id: str | None = None
    group_id: str | None = None
    status: str | None = None
    at: int = 0


class Change(Command[Answer]):
    """A command whose work may take several calls. It returns once all of that is done."""

    def __init__(self, name: str, access: Access = Access.WRITE, **options: bool) -> None:
        super().__init__(name, access, Answer, **options)

    def __call__(self, request: object, *blobs: bytes) -> Operation[Answer]:
        last_missing: list[str] = []
        while True:
            answer = yield from super().__call__(request, *blobs)
            if missing := answer.missing_timetables:
                if missing == last_missing:  # it cannot do without, so a refusal is final
                    zone_named(missing[0].split("\t")[2])
                yield from fill_timetables(last_missing := missing)
            while answer.unfinished:
                answer.unfinished = (yield from _WORK_ON({"item": answer.unfinished})).unfinished
            if not answer.must_repeat:
                return answer


_MIGRATE = Change("migrate")
_FILL_TIMETABLES = Change("fill_timetables")
_WORK_ON = Command[Answer]("work_on", Access.WRITE, Answer)


def migrate(*, force: bool = False) -> Operation[None]:
    """Converts older data. That stops the older release's workers, so only a new one forces it."""
    for _ in range(_IN_USE_TRIES):
        answer = yield from _MIGRATE({"force": force})
        if answer.status:
            logging.getLogger("duetime").warning(
                "The stored data has been converted to a newer format, which older releases refuse"
            )
        if not answer.refusal:
            return
        yield _IN_USE_PAUSE
    raise OlderFormat(
        "Workers of an older duetime are running, and converting their data would stop them. "
        "Stop them, or start a worker of this release."
    )


class Timetable(msgspec.Struct):
    """lua/rules/timetables.lua explains it."""

    firings: list[int]
    period: int


def compute_timetables(names: Iterable[str]) -> tuple[dict[str, Timetable], list[str]]:
    """Also returns the names of those whose zone this host lacks."""
    computed, refused = {}, []
    for name in set(names):
        start, end, tz, expression, *skip = name.split("\t")
        try:
            cron = cron_of(expression, tz, skip[0] if skip else None)
            computed[name] = Timetable(cron.timetable(int(start), int(end)), cron.period)
        except UnknownZone:
            refused.append(name)
    return computed, refused


def fill_timetables(names: Iterable[str]) -> Operation[None]:
    computed, refused = compute_timetables(names)
    yield from _FILL_TIMETABLES({"timetables": computed, "refused": refused})
