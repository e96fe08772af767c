"""Storing and reading backfill groups."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.msgpack import decode

from duetime._model.backfills import Backfill, Failure
from duetime._model.errors import NotFound, brief
from duetime._model.records import GroupStatus, Mode
from duetime._model.rules import RuleDefinition
from duetime._store.requests import Operation, script
from duetime._store.stored import pack


class GroupHead(msgspec.Struct):
    """`out` counts the runs that are jobs now."""

    mode: Mode
    on_error: str
    status: GroupStatus = GroupStatus.RUNNING
    reason: str | None = None
    out: int = 0
    failures: int = 0


class StoredGroup(NamedTuple):
    head: GroupHead
    backfills: dict[str, Backfill]  # by place, in the request's order
    running_jobs: set[str]
    failures: list[Failure]


class StoredRules(NamedTuple):
    now: int
    some_ids: list[str]
    found: dict[str, RuleDefinition]


def read_rules(rule_ids: Sequence[str]) -> Operation[StoredRules]:
    now, some_ids, *packed = yield script("read_rules", *rule_ids)
    rules = [decode(rule, type=RuleDefinition) for rule in packed if rule]
    return StoredRules(now, [each.decode() for each in some_ids], {rule.id: rule for rule in rules})


def start_group(
    group_id: str, head: GroupHead, backfills: list[Backfill], new_rules: Collection[RuleDefinition]
) -> Operation[None]:
    yield script("start_group", group_id, pack(head), pack(backfills), pack(list(new_rules)))


def read_group(
    group_id: str, extent: Literal["status", "backfills", "failures"]
) -> Operation[StoredGroup]:
    reply = yield script("read_group", group_id, extent)
    if not reply:
        raise NotFound(
            f"There is no backfill group {brief(group_id)}. Ended ones are kept 30 days."
        )
    head, fields, running, failures = reply
    by_place = sorted(zip(fields[::2], fields[1::2], strict=True))
    return StoredGroup(
        decode(head, type=GroupHead),
        {place.decode(): decode(backfill, type=Backfill) for place, backfill in by_place},
        {job_id.decode() for job_id in running},
        [decode(failure, type=Failure) for failure in failures],
    )
