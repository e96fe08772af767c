"""Storing, reading and changing rules."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.msgpack import decode

from duetime._model.cron import cron_of
from duetime._model.errors import Conflict, NotFound, brief
from duetime._model.instants import to_datetime
from duetime._model.records import Gap, GapReason, JobStatus
from duetime._model.rules import RuleDefinition, cycle_error
from duetime._store.requests import Operation, Page, script
from duetime._store.stored import pack

_RULES_PER_CALL = 200


class RuleState(msgspec.Struct):
    """lua/lib/rules.lua explains the fields."""

    cursor: int
    created_at: int
    out: list[tuple[str, int | bool]]
    recent: list[tuple[str, int, JobStatus]]
    paused: str | None = None
    owner: str | None = None
    is_dormant: bool = False


class StoredRule(NamedTuple):
    """`gaps` are there only if they were asked for."""

    definition: RuleDefinition
    state: RuleState
    gap_count: int
    gaps: list[Gap]
    absent_upstream: str | None


def no_rule(rule_id: str, guess: str = "") -> NotFound:
    advice = guess or "One declared in code exists once a worker starts."
    return NotFound(f"There is no rule {brief(rule_id)}. {advice}")


def _declared(rule_id: str) -> Conflict:
    return Conflict(
        f"Running workers declare rule {rule_id!r} in code. Change it there, or pause it."
    )


def fill_pages(names: Iterable[str]) -> Operation[None]:
    arguments: list[str | bytes] = []
    for name in set(names):
        start, end, tz, expression = name.split("\t")
        arguments += (name, pack(cron_of(expression, tz).page(int(start), int(end))))
    yield script("fill_pages", *arguments)


def _gap(packed: bytes) -> Gap:
    start, end, reason = decode(b"\x93" + packed)  # Lua packs the three without their array
    return Gap(to_datetime(start), to_datetime(end), GapReason(reason))


def _stored_rule(definition: bytes, state: bytes, gaps: Any, absent: bytes | None) -> StoredRule:
    listed = [] if isinstance(gaps, int) else [_gap(gap) for gap in gaps]
    count = gaps if isinstance(gaps, int) else len(listed)
    return StoredRule(
        decode(definition, type=RuleDefinition),
        decode(state, type=RuleState),
        count,
        listed,
        absent.decode() if absent else None,
    )


def read_rules(
    rule_ids: Sequence[str], with_gaps: bool = False
) -> Operation[tuple[int, dict[str, StoredRule]]]:
    """Returns the server's time, and those of the rules that exist."""
    rules: dict[str, StoredRule] = {}
    start = 0
    while True:
        chunk = rule_ids[start : start + _RULES_PER_CALL]
        now, missing_pages, *found = yield script("read_rules", "gaps" if with_gaps else "", *chunk)
        if missing_pages:
            yield from fill_pages(name.decode() for name in missing_pages)
            continue
        rules |= {
            rule_id: _stored_rule(*rule) for rule_id, rule in zip(chunk, found, strict=True) if rule
        }
        start += _RULES_PER_CALL
        if start >= len(rule_ids):
            return now, rules


def list_rule_ids(prefix: str, cursor: str | None, size: int) -> Operation[Page[str]]:
    after = cursor if cursor and cursor >= prefix else ""
    rule_ids = [each.decode() for each in (yield script("list_rules", prefix, after, size + 1))]
    return Page(rule_ids[:size], rule_ids[size - 1] if len(rule_ids) > size else None)


def put_rule(rule: RuleDefinition, is_dormant: bool = False) -> Operation[None]:
    word, *details = yield script("put_rule", pack(rule), "dormant" if is_dormant else "")
    if word == b"declared":
        raise _declared(rule.fields.id)
    if word == b"cycle":
        raise cycle_error([rule_id.decode() for rule_id in details[0]])


def change_rule(
    rule_id: str, change: Literal["pause", "resume", "delete", "run"], *window: int
) -> Operation[str]:
    """Returns the job id of a run."""
    while True:
        word, *details = yield script("change_rule", rule_id, change, *window)
        detail: str = details[0].decode() if details else ""
        if word == b"done":
            return detail
        if word == b"not_found":
            raise no_rule(rule_id)
        if word == b"declared":
            raise _declared(rule_id)
        if word == b"backfilling":
            raise Conflict(f"Group {detail} is backfilling rule {rule_id!r}. Cancel it first.")
        if word == b"crowded":
            raise Conflict(
                f"Too many runs of rule {rule_id!r} are waiting already. Start a worker."
            )
        yield from fill_pages([detail])
