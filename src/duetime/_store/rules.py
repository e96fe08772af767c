"""Storing, reading and changing rules."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec

from duetime._model.errors import Conflict, NotFound, brief
from duetime._model.instants import format_local, to_datetime
from duetime._model.records import JobStatus
from duetime._model.redaction import Hidden
from duetime._model.rules import OpenRun, RuleDefinition, cycle_error
from duetime._model.spans import Range
from duetime._store.backfills import StoredGroup, read_remaining_entries
from duetime._store.commands import Answer, Change, Command, Timetable, compute_timetables
from duetime._store.library import Access
from duetime._store.requests import Operation, Page
from duetime._store.stored import pack

RuleChange: TypeAlias = Literal["pause", "resume", "delete", "check_delete"]

_RULES_PER_CALL = 80
_SPAN_SETS = ("covered", "origins", "gaps", "failures")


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
    waits_for: str | None = None
    cycle: list[str] | None = None


class StoredSpan(msgspec.Struct, rename={"start": "from", "end": "to"}, gc=False):
    """lua/runtime/keys.lua says what the value is in each set."""

    start: int
    end: int
    value: Any


class _Spans(msgspec.Struct):
    spans: list[StoredSpan]
    has_more: bool


class StoredCoverage(msgspec.Struct):
    """`groups` are the unfinished ones, each with this rule's backfill alone."""

    covered: _Spans
    origins: _Spans
    gaps: _Spans
    failures: _Spans
    open_runs: list[OpenRun]
    running: set[str]
    groups: list[StoredGroup]


class StoredRule(msgspec.Struct):
    """lua/commands/read_rules.lua makes it.

    `unrecorded` are gaps that no worker has stored yet, and `passed` is where the cursor goes then.
    `late_at` is set if it has passed.
    """

    definition: RuleDefinition
    fingerprint: str
    state: RuleState
    gap_count: int
    unrecorded: list[StoredSpan]
    manual_runs: list[str]
    catch_up: str
    has_readers: bool
    is_task_known: bool
    passed: int | None = None
    last_gap: StoredSpan | None = None
    failure: str | None = None
    late_at: int | None = None
    absent_upstream: str | None = None
    is_on_late_known: bool = False
    is_zone_refused: bool = False
    hidden: Hidden | None = None
    coverage: StoredCoverage | None = None

    @property
    def is_live(self) -> bool:
        return self.definition.fields.live and not self.state.is_dormant

    @property
    def cursor(self) -> int:
        return self.state.cursor if self.passed is None else self.passed


class _Rules(msgspec.Struct):
    now: int
    rules: list[StoredRule | None]
    missing_timetables: list[str]


class _Ids(msgspec.Struct):
    ids: list[str]
    cursor: str | None = None


_READ_RULES = Command[_Rules]("read_rules", Access.READ, _Rules)
_READ_SPANS = Command[_Spans]("read_spans", Access.READ, _Spans)
_LIST_RULES = Command[_Ids]("list_rules", Access.READ, _Ids)
_FIND_UNWELL = Command[_Ids]("find_unwell", Access.READ, _Ids)
_PUT_RULE = Change("put_rule", Access.ADD, needs_receipt=True, stores_work=True)
_CHANGE_RULE = Change("change_rule", needs_receipt=True)


def no_rule(rule_id: str, guess: str = "") -> NotFound:
    advice = guess or "One declared in code exists once a worker starts."
    return NotFound(f"There is no rule {brief(rule_id)}. {advice}")


def read_rules(
    rule_ids: Sequence[str], span: Range | None = None
) -> Operation[tuple[int, dict[str, StoredRule]]]:
    """Returns the server's time, and the rules that exist, with their coverage of `span`."""
    rules: dict[str, StoredRule] = {}
    timetables: dict[str, Timetable] = {}
    start, bounds = 0, span and {"from": span[0], "to": span[1]}
    while True:
        wanted = rule_ids[start : start + _RULES_PER_CALL]
        found = yield from _READ_RULES(
            {"rule_ids": wanted, "span": bounds, "timetables": timetables}
        )
        if computed := compute_timetables(found.missing_timetables)[0]:
            timetables |= computed
            continue
        for rule in filter(None, found.rules):
            rules[rule.definition.fields.id] = rule
            if span and rule.coverage:
                yield from _read_the_rest(rule.definition.fields.id, rule.coverage, span[1])
        start += len(found.rules)
        if start >= len(rule_ids):
            return found.now, rules
        if len(timetables) > _RULES_PER_CALL:
            timetables = {}


def _read_the_rest(rule_id: str, coverage: StoredCoverage, end: int) -> Operation[None]:
    for name in _SPAN_SETS:
        found: _Spans = getattr(coverage, name)
        while found.has_more:
            request = {"rule_id": rule_id, "set": name, "from": found.spans[-1].end, "to": end}
            more = yield from _READ_SPANS(request)
            if more.spans:  # one may have grown backwards meanwhile
                more.spans[0].start = max(more.spans[0].start, found.spans[-1].end)
            found.spans += more.spans
            found.has_more = more.has_more
    for group in coverage.groups:
        yield from read_remaining_entries(group)


def list_rule_ids(
    prefix: str,
    cursor: str | None,
    size: int,
    *,
    tag: str | None = None,
    upstream: str | None = None,
    is_unwell: bool = False,
) -> Operation[Page[str]]:
    """lua/commands/list_rules.lua explains the filters."""
    filters = {"tag": tag, "upstream": upstream, "is_unwell": is_unwell}
    after = cursor if cursor and cursor >= prefix else None
    while True:
        found = yield from _LIST_RULES({"prefix": prefix, "after": after, "size": size, **filters})
        if found.ids or not (after := found.cursor):
            return Page(found.ids, found.cursor)


def all_rule_ids(prefix: str = "", **filters: Any) -> Operation[list[str]]:
    page = yield from list_rule_ids(prefix, None, 1000, **filters)
    rule_ids = [*page.items]
    while page.cursor:
        page = yield from list_rule_ids(prefix, page.cursor, 1000, **filters)
        rule_ids += page.items
    return rule_ids


def find_unwell(most: int) -> Operation[list[str]]:
    """The ids of some rules that are not ok, the worst first."""
    return [*dict.fromkeys((yield from _FIND_UNWELL({"size": most})).ids)][:most]


def put_rule(
    rule: RuleDefinition, *, is_dormant: bool = False, replacing: str | None = None
) -> Operation[bool]:
    """Returns False if `replacing` is no longer the fingerprint of the stored definition."""
    answer = yield from _PUT_RULE({"is_dormant": is_dormant, "replacing": replacing}, pack(rule))
    _check(rule.fields.id, answer)
    return not answer.refusal


def change_rule(rule_id: str, change: RuleChange) -> Operation[None]:
    _check(rule_id, (yield from _CHANGE_RULE({"rule_id": rule_id, "change": change})))


def change_rules(rule_ids: Iterable[str], change: RuleChange) -> Operation[int]:
    """Returns how many there were. It passes over any that has been deleted meanwhile."""
    count = 0
    for rule_id in rule_ids:
        with suppress(NotFound):
            yield from change_rule(rule_id, change)
            count += 1
    return count


def run_window(rule_id: str, window: Range) -> Operation[str]:
    """Returns the job's id."""
    answer = yield from _change_span(rule_id, "run", window)
    assert answer.job_id
    return answer.job_id


def mark_done(rule_id: str, span: Range) -> Operation[None]:
    yield from _change_span(rule_id, "mark_done", span)


def _change_span(rule_id: str, change: str, span: Range) -> Operation[Answer]:
    request = {"rule_id": rule_id, "change": change, "from": span[0], "to": span[1]}
    _check(rule_id, answer := (yield from _CHANGE_RULE(request)))
    return answer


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
        case "input":
            raise Conflict(
                f"Rule {rule_id!r} runs after {answer.rule_id!r}, which lacks its input from "
                f"{format_local(to_datetime(answer.at))}. Wait for that, or backfill this window "
                'with upstream="fill" or upstream="ignore".'
            )
