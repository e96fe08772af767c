"""Storing, reading and changing rules."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from duetime._model.errors import Conflict, NotFound, brief
from duetime._model.instants import to_datetime
from duetime._model.records import Gap, GapReason, JobStatus
from duetime._model.rules import OpenRun, RuleDefinition, cycle_error
from duetime._store.commands import Answer, Change, Command, fill_timetables
from duetime._store.library import Access
from duetime._store.requests import Operation, Page
from duetime._store.stored import pack

_RULES_PER_CALL = 200


class EndedRun(msgspec.Struct):
    job_id: str
    window_end: int
    status: JobStatus


class RuleState(msgspec.Struct):
    """lua/rules/rules.lua explains the fields."""

    cursor: int
    created_at: int
    live_runs: list[OpenRun]
    recent: list[EndedRun]
    paused: str | None = None
    owner: str | None = None
    is_dormant: bool = False


class _Gap(msgspec.Struct, rename={"start": "from", "end": "to"}):
    start: int
    end: int
    reason: GapReason


class StoredRule(msgspec.Struct, rename={"stored_gaps": "gaps"}):
    definition: RuleDefinition
    state: RuleState
    gap_count: int
    stored_gaps: list[_Gap]
    manual_runs: list[str]
    absent_upstream: str | None = None

    @property
    def gaps(self) -> list[Gap]:
        """They are there only if they were asked for."""
        return [Gap(to_datetime(g.start), to_datetime(g.end), g.reason) for g in self.stored_gaps]


class _Rules(msgspec.Struct):
    now: int
    rules: list[StoredRule | None]
    missing_timetables: list[str]


class _Ids(msgspec.Struct):
    ids: list[str]


_READ_RULES = Command[_Rules]("read_rules", Access.WRITE, _Rules)
_LIST_RULES = Command[_Ids]("list_rules", Access.READ, _Ids)
_PUT_RULE = Change("put_rule", Access.ADD, needs_receipt=True, stores_work=True)
_CHANGE_RULE = Change("change_rule", needs_receipt=True)


def no_rule(rule_id: str, guess: str = "") -> NotFound:
    advice = guess or "One declared in code exists once a worker starts."
    return NotFound(f"There is no rule {brief(rule_id)}. {advice}")


def read_rules(
    rule_ids: Sequence[str], with_gaps: bool = False
) -> Operation[tuple[int, dict[str, StoredRule]]]:
    """Returns the server's time, and those of the rules that exist."""
    rules: dict[str, StoredRule] = {}
    start = 0
    while True:
        wanted = rule_ids[start : start + _RULES_PER_CALL]
        found = yield from _READ_RULES({"rule_ids": wanted, "with_gaps": with_gaps})
        if found.missing_timetables:
            yield from fill_timetables(found.missing_timetables)
            continue
        rules |= {rule.definition.fields.id: rule for rule in found.rules if rule}
        start += len(found.rules)
        if start >= len(rule_ids):
            return found.now, rules


def list_rule_ids(prefix: str, cursor: str | None, size: int) -> Operation[Page[str]]:
    after = cursor if cursor and cursor >= prefix else None
    rule_ids = (yield from _LIST_RULES({"prefix": prefix, "after": after, "size": size + 1})).ids
    return Page(rule_ids[:size], rule_ids[size - 1] if len(rule_ids) > size else None)


def put_rule(rule: RuleDefinition, is_dormant: bool = False) -> Operation[None]:
    _check(rule.fields.id, (yield from _PUT_RULE({"is_dormant": is_dormant}, pack(rule))))


def change_rule(rule_id: str, change: Literal["pause", "resume", "delete"]) -> Operation[None]:
    _check(rule_id, (yield from _CHANGE_RULE({"rule_id": rule_id, "change": change})))


def run_window(rule_id: str, start: int, end: int) -> Operation[str]:
    """Returns the job's id."""
    request = {"rule_id": rule_id, "change": "run", "window_start": start, "window_end": end}
    answer = yield from _CHANGE_RULE(request)
    _check(rule_id, answer)
    assert answer.job_id
    return answer.job_id


def _check(rule_id: str, answer: Answer) -> None:
    if answer.cycle:
        raise cycle_error(answer.cycle)
    match answer.refusal:
        case "not_found":
            raise no_rule(rule_id)
        case "declared":
            raise Conflict(
                f"Running workers declare rule {rule_id!r} in code. Change it there, or pause it."
            )
        case "backfilling":
            raise Conflict(
                f"Group {answer.group_id} is backfilling rule {rule_id!r}. Cancel it first."
            )
        case "crowded":
            raise Conflict(
                f"Too many runs of rule {rule_id!r} are waiting already. Start a worker."
            )
