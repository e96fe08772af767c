"""A worker's joining, its lease, and its leaving."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from duetime._model.options import Retention
from duetime._model.rules import RuleDefinition, cycle_error
from duetime._store.commands import Change, Command, migrate
from duetime._store.exchange import Outcome
from duetime._store.library import Access
from duetime._store.requests import Operation, server_command
from duetime._store.stored import Problem, TaskDeclaration, pack

_WAIT_SECONDS = 20
_DECLARED_PER_CALL = 100


class Profile(msgspec.Struct):
    """The server fills in `joined_at`."""

    id: str
    supervisor: str
    host: str
    pid: int
    concurrency: int
    lease: int
    retention: dict[str, int] = {}
    queues: list[str] | None = None
    joined_at: int = 0


class Declarations(NamedTuple):
    tasks: Mapping[str, TaskDeclaration]
    rules: Sequence[RuleDefinition]
    retention: Retention


class Membership(msgspec.Struct):
    """The keys that a worker uses outside scripts."""

    payloads: str
    own_wakeups: list[str]
    live_wakeups: list[str]
    backfill_wakeups: list[str]


_JOIN = Command[Membership]("join", Access.WRITE, Membership, stores_work=True)
_DECLARE = Change("declare")
_FIND_CYCLE = Change("find_cycle", Access.READ)
_RENEW = Change("renew")
_LEAVE = Change("leave")


def join(
    profile: Profile, last_exchange: int, age: float, declared: Declarations
) -> Operation[Membership]:
    """`age` is the seconds since the worker's supervisor began."""
    yield from migrate(force=True)
    yield from _check_for_cycle(declared.rules)
    finished_age, failed_age, size = declared.retention.limits()
    retention = {"finished_age": finished_age, "failed_age": failed_age, "bytes": size}
    request = {
        "profile": msgspec.structs.replace(profile, retention=retention),
        "exchange": last_exchange,
        "age": round(age * 1000),
    }
    while True:
        membership = yield from _JOIN(request)
        if (yield from _declare(profile.id, declared)):
            return membership


def _check_for_cycle(rules: Sequence[RuleDefinition]) -> Operation[None]:
    """The app has checked its own rules, so a cycle would have to pass through a stored one."""
    after = {rule.fields.id: rule.fields.after for rule in rules}
    leads_outside = any(each not in after for its_after in after.values() for each in its_after)
    if leads_outside and (cycle := (yield from _FIND_CYCLE({"after": after})).cycle):
        raise cycle_error(cycle)


def _declare(worker_id: str, declared: Declarations) -> Operation[bool]:
    """Returns False if the worker has lost its lease meanwhile."""
    tasks = list(declared.tasks.items())
    for start in range(0, max(len(tasks), len(declared.rules)), _DECLARED_PER_CALL):
        part = slice(start, start + _DECLARED_PER_CALL)
        request = {"worker_id": worker_id, "tasks": dict(tasks[part])}
        if (yield from _DECLARE(request, *map(pack, declared.rules[part]))).refusal:
            return False
    return True


def renew(worker_ids: Collection[str]) -> Operation[None]:
    yield from _RENEW({"worker_ids": list(worker_ids)})


def leave(
    worker_id: str, stuck: Collection[Outcome] = (), crash: Problem | None = None
) -> Operation[None]:
    yield from _LEAVE({"worker_id": worker_id, "stuck": stuck, "crash": crash})


def wait_for_wakeup(keys: list[str]) -> Operation[bool]:
    return bool((yield server_command("BZPOPMIN", *keys, _WAIT_SECONDS, blocks_for=_WAIT_SECONDS)))


def read_payload(membership: Membership, job_id: str) -> Operation[bytes | None]:
    payload: bytes | None = yield server_command("HGET", membership.payloads, job_id)
    return payload
