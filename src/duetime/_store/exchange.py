"""The exchange, in which a worker reports on its jobs and claims new ones."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec

from duetime._model.limits import StoredLimit
from duetime._model.records import Blockage
from duetime._store.commands import Command
from duetime._store.library import Access
from duetime._store.requests import Operation
from duetime._store.stored import Fault, Problem, Record, State, StoredStep, Wait

Verb: TypeAlias = Literal[
    "again",
    "retry",
    "fail",
    "crash",
    "snooze",
    "wait",
    "release",
    "decline",
    "park",
    "unfit",
    "terms",
    "progress",
    "stuck",
]
STILL_RUNNING = ("progress", "stuck")

# lua/workers/suspects.lua and allowance.lua explain these.
TAKES_TURNS_AFTER, QUARANTINED_AFTER, FAILS_IN_OWN_PROCESS_AT, ALL_TURNS = 2, 3, 3, 8

_RESYNC_BATCH = 100


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """How an attempt ended, unless it completed. lua/workers/outcomes.lua explains the verbs."""

    job_id: str
    verb: Verb
    error: Problem | None = None
    due_kind: str = "d"
    due_millis: int = 0
    limit: StoredLimit | None = None
    progress: Sequence[float] | None = None
    stack: str | None = None
    cause: str | None = None
    give_up_after: int | None = None
    order: str | None = None
    wait: Wait | None = None


class Counts(msgspec.Struct):
    """Tallies by the names of queues and of tasks."""

    queues: dict[str, list[float]]
    tasks: dict[str, list[float]]


class Report(msgspec.Struct):
    completed: list[str]
    results: list[bytes]
    outcomes: list[Outcome]
    tallies: Counts | None = None
    steps: Sequence[tuple[str, bytes]] = ()  # each with its job's id

    def job_ids(self) -> list[str]:
        """Those that have ended."""
        return [
            *self.completed,
            *(each.job_id for each in self.outcomes if each.verb not in STILL_RUNNING),
        ]


class Room(msgspec.Struct, frozen=True):
    """Free slots, and how many of them may go to backfill runs and to jobs long passed over.

    `turns` are for suspects, and `bytes` for large arguments.
    """

    free: int
    backfill: int
    aged: int
    turns: int
    bytes: int


class ExchangeRequest(msgspec.Struct, array_like=True):
    worker_id: str
    number: int
    free: int
    backfill: int
    aged: int
    turns: int
    bytes: int
    completed: list[str] | None
    outcomes: list[Outcome] | None
    tallies: Counts | None
    stepped: list[str] | None


class Notices(msgspec.Struct):
    """What a reply seldom has. `states` has only jobs with a past, and `steps` none that are large.

    A refusal is "out_of_step" if the server has lost earlier exchanges.
    """

    refusal: Literal["lease_lost", "out_of_step"] | None = None
    states: dict[str, State] | None = None
    steps: dict[str, list[StoredStep]] | None = None
    aged: Sequence[str] = ()
    cancels: Sequence[str] = ()
    wanted_timetables: Sequence[str] = ()
    damaged: Sequence[str] = ()
    trimmed: Sequence[str] = ()
    faults: Sequence[Fault] = ()


class ExchangeReply(msgspec.Struct, array_like=True):
    """`wait_us` is the time until something is next due."""

    now_us: int
    wait_us: int | None
    live_left: bool
    backfill_left: bool
    ids: list[str]
    records: list[Record]
    notices: Notices | None


class Produced(msgspec.Struct):
    wait_us: int | None = None
    wanted_timetables: Sequence[str] = ()
    faults: Sequence[Fault] = ()


class BlockedReply(msgspec.Struct):
    """`last_claims` are from the worker's last exchange, whose reply it may not have read."""

    cancels: list[str] = []
    last_claims: list[str] = []


class _Resynced(msgspec.Struct):
    revoked: list[str] = []
    claimed: list[str] = []
    scan: str | None = None


class _Idleness(msgspec.Struct):
    is_busy: bool = False
    cursor: str | None = None


_EXCHANGE = Command[ExchangeReply]("exchange", Access.WRITE, ExchangeReply)
_REPORT_BLOCKED = Command[BlockedReply]("report_blocked", Access.WRITE, BlockedReply)
_PRODUCE = Command[Produced]("produce", Access.WRITE, Produced)
_RESYNC = Command[_Resynced]("resync", Access.WRITE, _Resynced)
_IS_IDLE = Command[_Idleness]("is_idle", Access.READ, _Idleness)


def exchange(worker_id: str, number: int, room: Room, report: Report) -> Operation[ExchangeReply]:
    request = ExchangeRequest(
        worker_id,
        number,
        room.free,
        room.backfill,
        room.aged,
        room.turns,
        room.bytes,
        report.completed or None,
        report.outcomes or None,
        report.tallies,
        None,
    )
    if not report.steps:
        return _EXCHANGE(request, *report.results)
    request.stepped = [job_id for job_id, _ in report.steps]
    return _EXCHANGE(request, *report.results, *(step for _, step in report.steps))


def report_blocked(
    worker_id: str, blockage: Blockage | None, report: Report | None = None
) -> Operation[BlockedReply]:
    """In place of an exchange, for a worker whose loop is blocked. `blockage` shows with it."""
    report = report or Report([], [], [])
    request = {
        "worker_id": worker_id,
        "blockage": blockage,
        "completed": report.completed,
        "outcomes": report.outcomes,
    }
    return _REPORT_BLOCKED(request, *report.results)


def produce() -> Operation[Produced]:
    """An exchange with no worker: it fires rules and promotes due jobs."""
    return _PRODUCE({})


def resync(worker_id: str, number: int, held: list[str]) -> Operation[list[str]]:
    """Returns those of its jobs that the worker must give up. `number` is its next exchange's."""
    head = {"worker_id": worker_id, "number": number}
    revoked: list[str] = []
    for start in range(0, len(held), _RESYNC_BATCH):
        revoked += (
            yield from _RESYNC(head | {"held": held[start : start + _RESYNC_BATCH]})
        ).revoked

    kept, found = set(held), _Resynced(scan="0")
    while True:
        lost = [job_id for job_id in found.claimed if job_id not in kept]
        request = head | {"lost": lost, "scan": found.scan, "is_last": not found.scan}
        found = yield from _RESYNC(request)
        if request["is_last"]:
            return revoked


def is_idle(worker_id: str) -> Operation[bool]:
    found = yield from _IS_IDLE({"worker_id": worker_id})
    while found.cursor:
        found = yield from _IS_IDLE({"worker_id": worker_id, "cursor": found.cursor})
    return not found.is_busy
