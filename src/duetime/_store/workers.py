"""What a worker, a supervisor or a producer asks of the server."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from duetime._model.options import Retention
from duetime._model.rules import RuleDefinition, cycle_error
from duetime._store.doctor import read_info
from duetime._store.requests import Operation, command, script
from duetime._store.rules import fill_pages
from duetime._store.stored import Record, State, TaskDeclaration, pack

# A "solo" worker is a supervised process that runs one suspect job.
WorkerKind: TypeAlias = Literal["supervised", "unsupervised", "solo"]
Verb: TypeAlias = Literal[
    "again", "retry", "fail", "snooze", "release", "decline", "park", "limit", "progress"
]
Problem: TypeAlias = tuple[str, str, str]  # type, message and traceback

_BELL_SECONDS = 20


class Profile(msgspec.Struct):
    kind: WorkerKind
    supervisor: str
    host: str
    pid: int
    concurrency: int
    lease: int
    queues: list[str] | None


class Declarations(NamedTuple):
    tasks: dict[str, TaskDeclaration]
    rules: Collection[RuleDefinition]
    retention: Retention


class Membership(NamedTuple):
    """The keys that a worker uses outside scripts."""

    payloads: bytes
    own_bell: list[bytes]
    live_bells: list[bytes]
    backfill_bells: list[bytes]


class Outcome(NamedTuple):
    """How an attempt ended, unless it completed. lua/lib/outcomes.lua explains the verbs."""

    job_id: str
    verb: Verb
    error: Problem | None = None
    due_kind: str = "d"
    due_millis: int = 0
    detail: Any = None


class Report(msgspec.Struct):
    completed: list[str]
    results: list[bytes]
    outcomes: list[Outcome]
    tallies: dict[str, list[float]] | None = None

    def job_ids(self) -> list[str]:
        """Those that have ended."""
        return [
            *self.completed,
            *(each.job_id for each in self.outcomes if each.verb != "progress"),
        ]


class Room(msgspec.Struct, frozen=True):
    """Free slots, and how many of them may go to backfill runs and to jobs long passed over."""

    free: int
    backfill: int
    aged: int


class ExchangeReply(msgspec.Struct, array_like=True):
    """`wait_us` is the time to the next due job, or -1. `states` has only jobs with a past."""

    now_us: int
    wait_us: int
    live_left: bool
    backfill_left: bool
    has_suspects: bool
    cancels: list[str]
    wanted_pages: list[str]
    damaged: list[str]
    aged: list[str]
    ids: list[str]
    records: list[Record]
    states: dict[str, State]


_decode_reply = msgspec.msgpack.Decoder(ExchangeReply).decode


def join(
    worker_id: str, last_exchange: int, profile: Profile, age: float, declared: Declarations
) -> Operation[Membership]:
    """`age` is the seconds since the worker's supervisor began."""
    finished, failed, size = declared.retention.limits()
    if cap := int((yield from read_info()).get("maxmemory", 0)):
        size = min(size, cap // 8)
    reply = yield script(
        "join",
        worker_id,
        last_exchange,
        pack(profile),
        round(age * 1000),
        *map(pack, (declared.tasks, (finished, failed, size), *declared.rules)),
    )
    if reply[0] == b"cycle":
        raise cycle_error([rule_id.decode() for rule_id in reply[1]])
    return Membership(*reply)


def exchange(
    worker_id: str, number: int, room: Room, report: Report
) -> Operation[ExchangeReply | Literal["lease_lost", "out_of_step"]]:
    header = pack(
        (
            worker_id,
            number,
            room.free,
            room.backfill,
            room.aged,
            report.completed,
            report.outcomes,
            report.tallies,
        )
    )
    reply = yield script("exchange", header, *report.results)
    if reply == b"lease_lost":
        return "lease_lost"
    return "out_of_step" if reply == b"out_of_step" else _decode_reply(reply)


def resync(worker_id: str, number: int, job_ids: list[str]) -> Operation[list[str]]:
    """Returns those of the jobs that the worker must give up."""
    return [each.decode() for each in (yield script("resync", worker_id, number, pack(job_ids)))]


def wait_for_ring(bells: list[bytes]) -> Operation[bool]:
    return bool((yield command("BZPOPMIN", *bells, _BELL_SECONDS, blocks_for=_BELL_SECONDS)))


def read_payload(membership: Membership, job_id: str) -> Operation[bytes | None]:
    payload: bytes | None = yield command("HGET", membership.payloads, job_id)
    return payload


def is_idle(worker_id: str) -> Operation[bool]:
    return bool((yield script("is_idle", worker_id)) == b"idle")


def renew(worker_ids: Collection[str]) -> Operation[None]:
    yield script("renew", *worker_ids)


def leave(
    worker_id: str, stuck: Collection[Outcome] = (), crash: Problem | None = None
) -> Operation[None]:
    yield script("leave", worker_id, pack((stuck, crash)))


def produce() -> Operation[int]:
    """Returns the microseconds until there is more to do, or -1."""
    wait_us, wanted_pages = yield script("produce")
    if wanted_pages:
        yield from fill_pages([name.decode() for name in wanted_pages])
    return 0 if wanted_pages else int(wait_us)
