"""Storing, reading and changing backfill groups."""

import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from duetime._model.backfills import BackfillPlan, EntryStates, Failure, Schedule, windows_of
from duetime._model.errors import Conflict, InvalidInput, NotFound, ServerUnavailable, brief
from duetime._model.group_records import EntryStatus, GroupStatus, Mode
from duetime._model.planning import Planned
from duetime._model.rules import OpenRun, RuleDefinition
from duetime._model.spans import NEVER, Range, common, union
from duetime._store.commands import Answer, Change, Command
from duetime._store.library import Access
from duetime._store.requests import Operation, Page
from duetime._store.stored import pack

Extent: TypeAlias = Literal["head", "backfills", "entries"]

_RANGE = struct.Struct(">qq")
_BACKFILLS_PER_CALL, _RANGES_PER_CALL = 100, 10_000


class Awaited(msgspec.Struct):
    rule_id: str
    group_id: str


class GroupHead(msgspec.Struct):
    """lua/rules/groups.lua explains the fields."""

    mode: Mode
    on_error: str
    concurrency: int
    reverse: bool
    ignores_upstream: bool = False
    size: int = 0
    status: GroupStatus = GroupStatus.RUNNING
    reason: str | None = None
    open_runs: int = 0
    failures: int = 0
    accepted: int = 0
    created_at: int = 0
    ended_at: int | None = None
    refusal: Answer | None = None
    waits_for: Awaited | None = None


class _Entry(msgspec.Struct):
    window_start: int
    window_end: int
    status: EntryStatus
    error: str
    job_id: str | bool


class _Entries(msgspec.Struct):
    entries: list[_Entry] = []
    has_more: bool = False

    def by_window_end(self) -> dict[int, Failure]:
        return {
            each.window_end: Failure(
                each.status, each.error, each.job_id if isinstance(each.job_id, str) else None
            )
            for each in self.entries
        }


class _Backfill(msgspec.Struct):
    """lua/rules/groups.lua explains the fields."""

    position: str
    cursor: int
    complete: int
    failed: int
    cancelled: int
    open_runs: list[OpenRun]
    streak_from: int = 0
    streak_to: int = 0


class StoredBackfill(msgspec.Struct):
    """`running` are the jobs that workers have. The rest is there if entries were asked for."""

    plan: BackfillPlan
    backfill: _Backfill
    running: set[str]
    ranges: bytes = b""
    failed: _Entries = msgspec.field(default_factory=_Entries)
    redo: _Entries = msgspec.field(default_factory=_Entries)

    @property
    def all_ranges(self) -> list[Range]:
        return list(_RANGE.iter_unpack(self.ranges))


class StoredGroup(msgspec.Struct):
    id: str
    head: GroupHead
    backfills: list[StoredBackfill]

    def schedule(self, stored: StoredBackfill) -> Schedule:
        backfill, cursor = stored.backfill, stored.backfill.cursor
        states = EntryStates(
            reached=range(cursor + 1, NEVER) if self.head.reverse else range(-NEVER, cursor + 1),
            failures=stored.failed.by_window_end(),
            redo=stored.redo.by_window_end(),
            open_runs={
                run.window_end: (run.job_id, run.job_id in stored.running)
                for run in backfill.open_runs
            },
            is_cancelled=self.head.status is GroupStatus.CANCELLED,
        )
        plan = stored.plan
        return Schedule(plan.interval, windows_of(plan, stored.all_ranges), plan.left_out, states)

    def undecided(self, stored: StoredBackfill) -> list[Range]:
        """The windows that the backfill has yet to finish."""
        cursor = stored.backfill.cursor
        ahead = (-NEVER, cursor) if self.head.reverse else (cursor, NEVER)
        return union(
            common(stored.all_ranges, [ahead]),
            ((entry.window_start, entry.window_end) for entry in stored.redo.entries),
            ((run.window_start, run.window_end) for run in stored.backfill.open_runs),
        )


class _Groups(msgspec.Struct):
    ids: list[str]
    cursor: str | None = None


_START_GROUP = Change("start_group", Access.ADD, needs_receipt=True, stores_work=True)
_CHANGE_GROUP = Change("change_group", needs_receipt=True)
_READ_GROUP = Command[StoredGroup | None]("read_group", Access.READ, StoredGroup | None)
_READ_ENTRIES = Command[_Entries]("read_entries", Access.READ, _Entries)
_LIST_GROUPS = Command[_Groups]("list_groups", Access.READ, _Groups)


def _no_group(group_id: str) -> NotFound:
    return NotFound(f"There is no backfill group {brief(group_id)}. Ended ones are kept 30 days.")


def _overlap(answer: Answer) -> Conflict:
    return Conflict(
        f"Windows of rule {answer.rule_id!r} overlap the unfinished backfill group "
        f"{answer.group_id}. Wait for it to end, or cancel it."
    )


class _Part(NamedTuple):
    """As many of a new group's backfills as one call carries."""

    backfills: list[BackfillPlan]
    ranges: list[Range]


def _parts(planned: Sequence[Planned]) -> Iterator[_Part]:
    part, first_range = _Part([], []), 0
    for each in planned:
        if len(part.backfills) == _BACKFILLS_PER_CALL or len(part.ranges) >= _RANGES_PER_CALL:
            yield part
            part = _Part([], [])
        rule, ranges = each.rule, each.ranges
        part.backfills.append(
            BackfillPlan(
                rule=rule.id,
                start=ranges[0][0] if ranges else each.asked_from,
                end=ranges[-1][1] if ranges else each.asked_from,
                total=len(each.windows),
                left_out=each.left_out,
                is_quiet=each.is_quiet,
                first_range=first_range,
                ranges=len(ranges),
                **rule.timing_fields(),
            )
        )
        part.ranges.extend(ranges)
        first_range += len(ranges)
    yield part


def start_group(
    group_id: str,
    head: GroupHead,
    planned: Sequence[Planned],
    new_rules: Collection[RuleDefinition],
) -> Operation[None]:
    parts, rules = list(_parts(planned)), {rule.fields.id: rule for rule in new_rules}
    for part in parts:
        request = {
            "group_id": group_id,
            "head": head if part is parts[0] else None,
            "backfills": part.backfills,
            "is_last": part is parts[-1],
        }
        ranges = b"".join(_RANGE.pack(*each) for each in part.ranges)
        its_rules = [pack(rules[each.rule]) for each in part.backfills if each.rule in rules]
        answer = yield from _START_GROUP(request, ranges, *its_rules)
        match answer.refusal:
            case "conflict":
                raise _overlap(answer)
            case "deleted":
                raise NotFound(f"Rule {answer.rule_id!r} has just been deleted.")
            case "not_found":
                raise ServerUnavailable("The server has lost a part of the request. Send it again.")


def change_group(
    group_id: str, change: Literal["pause", "resume", "cancel", "retry"]
) -> Operation[None]:
    answer = yield from _CHANGE_GROUP({"group_id": group_id, "change": change})
    if change == "retry" and not answer.refusal:
        answer = (yield from read_group(group_id, "head")).head.refusal or answer
    match answer.refusal:
        case "not_found":
            raise _no_group(group_id)
        case "conflict":
            raise _overlap(answer)
        case "deleted":
            raise Conflict(f"Cannot retry group {group_id}: rule {answer.rule_id!r} is deleted.")
        case "status":
            advice = " Retry it instead." if answer.status == "failed" else ""
            raise Conflict(f"Cannot {change} group {group_id}: it is {answer.status}.{advice}")


def read_group(group_id: str, extent: Extent) -> Operation[StoredGroup]:
    """The head is read first, so a group that it calls complete has no run left."""
    group = yield from _read_part(group_id, extent, 1)
    while extent != "head" and len(group.backfills) < group.head.size:
        part = yield from _read_part(group_id, extent, len(group.backfills) + 1)
        group.backfills += part.backfills
    yield from read_remaining_entries(group)
    return group


def read_remaining_entries(group: StoredGroup) -> Operation[None]:
    for stored in group.backfills:
        for name, found in ((":failed", stored.failed), (":redo", stored.redo)):
            while found.has_more:
                more = yield from _READ_ENTRIES(
                    {
                        "group_id": group.id,
                        "position": stored.backfill.position,
                        "set": name,
                        "after": found.entries[-1].window_end,
                    }
                )
                found.entries += more.entries
                found.has_more = more.has_more


def _read_part(group_id: str, extent: Extent, first: int) -> Operation[StoredGroup]:
    group = yield from _READ_GROUP({"group_id": group_id, "extent": extent, "first": first})
    if not group:
        raise _no_group(group_id)
    return group


def list_group_ids(rule_id: str | None, cursor: str | None, size: int) -> Operation[Page[str]]:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
        raise InvalidInput("cursor: give the one that came with the page before.")
    while True:
        found = yield from _LIST_GROUPS(
            {"cursor": cursor or None, "size": size, "rule_id": rule_id}
        )
        if found.ids or not (cursor := found.cursor):
            return Page(found.ids, found.cursor)
