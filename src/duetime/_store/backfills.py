"""Storing, reading and changing backfill groups."""

import struct
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.msgpack import decode

from duetime._model.backfills import Backfill, Failure, Headway, Range, Schedule, windows_of
from duetime._model.cron import NEVER
from duetime._model.errors import Conflict, InvalidInput, NotFound, brief
from duetime._model.planning import Planned
from duetime._model.records import EntryStatus, GroupStatus, Mode
from duetime._model.rules import RuleDefinition
from duetime._store.requests import Operation, Page, script
from duetime._store.rules import no_rule
from duetime._store.stored import pack

_RANGE = struct.Struct(">qq")
_PLACE_LENGTH, _ENTRY_PREFIX_LENGTH = 5, 20


class GroupHead(msgspec.Struct):
    """`out` counts the runs that are jobs now, and `accepted` the failures before a resume."""

    mode: Mode
    on_error: str
    concurrency: int
    reverse: bool
    size: int = 0
    status: GroupStatus = GroupStatus.RUNNING
    reason: str | None = None
    out: int = 0
    failures: int = 0
    accepted: int = 0
    created_at: int = 0
    ended_at: int | None = None


class StoredGroup(NamedTuple):
    """`failed` and `redo` are by the backfill's index, and then by run_at."""

    head: GroupHead
    backfills: list[Backfill]
    running_jobs: set[str]
    ranges: bytes
    failed: dict[int, dict[int, Failure]]
    redo: dict[int, dict[int, Failure]]

    def schedule(self, index: int) -> Schedule:
        backfill = self.backfills[index]
        start = backfill.first_range * _RANGE.size
        ranges: list[Range] = list(
            _RANGE.iter_unpack(self.ranges[start : start + backfill.ranges * _RANGE.size])
        )
        cursor = backfill.cursor
        headway = Headway(
            reached=range(cursor + 1, NEVER) if self.head.reverse else range(-NEVER, cursor + 1),
            failures=self.failed.get(index, {}),
            redo=self.redo.get(index, {}),
            out={at: (job_id, job_id in self.running_jobs) for job_id, at in backfill.out},
            is_cancelled=self.head.status is GroupStatus.CANCELLED,
        )
        return Schedule(backfill.interval, windows_of(backfill, ranges), headway)


def _no_group(group_id: str) -> NotFound:
    return NotFound(f"There is no backfill group {brief(group_id)}. Ended ones are kept 30 days.")


def _overlap(rule_id: bytes, group_id: bytes) -> Conflict:
    return Conflict(
        f"Windows of rule {rule_id.decode()!r} overlap the unfinished backfill group "
        f"{group_id.decode()}. Wait for it to end, or cancel it."
    )


def start_group(
    group_id: str,
    head: GroupHead,
    planned: Sequence[Planned],
    new_rules: Collection[RuleDefinition],
) -> Operation[None]:
    places = {each.rule.id: f"{number:05d}" for number, each in enumerate(planned, 1)}
    backfills: list[Backfill] = []
    ranges: list[Range] = []
    for each in planned:
        rule, start, end, its_ranges = each
        backfills.append(
            Backfill(
                rule=rule.id,
                start=start,
                end=end,
                total=len(each.windows),
                after=[places[rule_id] for rule_id in rule.after if rule_id in places],
                first_range=len(ranges),
                ranges=len(its_ranges),
                **rule.timing_fields(),
            )
        )
        ranges += its_ranges
    head.size = len(backfills)
    packed_ranges = b"".join(_RANGE.pack(*each) for each in ranges)
    word, *details = yield script(
        "start_group", group_id, pack(head), pack(backfills), packed_ranges, *map(pack, new_rules)
    )
    if word == b"conflict":
        raise _overlap(*details)
    if word == b"not_found":
        raise no_rule(details[0].decode())


def change_group(
    group_id: str, change: Literal["pause", "resume", "cancel", "retry"]
) -> Operation[None]:
    word, *details = yield script("change_group", group_id, change)
    if word == b"not_found":
        raise _no_group(group_id)
    if word == b"conflict":
        raise _overlap(*details)
    if word == b"deleted":
        raise Conflict(f"Cannot retry group {group_id}: rule {details[0].decode()!r} is deleted.")
    if word == b"status":
        advice = " Retry it instead." if details[0] == b"failed" else ""
        raise Conflict(f"Cannot {change} group {group_id}: it is {details[0].decode()}.{advice}")


def _by_entry(members: Iterable[bytes]) -> dict[int, dict[int, Failure]]:
    found: dict[int, dict[int, Failure]] = {}
    for member in members:
        _start, run_at, status, error, job_id = decode(b"\x95" + member[_ENTRY_PREFIX_LENGTH:])
        failure = Failure(EntryStatus(status), error, job_id or None)
        found.setdefault(int(member[:_PLACE_LENGTH]) - 1, {})[run_at] = failure
    return found


def read_group(
    group_id: str, extent: Literal["status", "backfills", "entries"]
) -> Operation[StoredGroup]:
    if not (reply := (yield script("read_group", group_id, extent))):
        raise _no_group(group_id)
    head, backfills, running, ranges, failed, redo = reply
    return StoredGroup(
        decode(head, type=GroupHead),
        [decode(backfill, type=Backfill) for backfill in backfills],
        {job_id.decode() for job_id in running},
        ranges,
        _by_entry(failed),
        _by_entry(redo),
    )


def list_group_ids(cursor: str | None, size: int) -> Operation[Page[str]]:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
        raise InvalidInput("cursor: give the one that came with the page before.")
    found = yield script("list_groups", cursor or "", size + 1)
    group_ids = [each.decode() for each in found[::2]]
    has_more = len(group_ids) > size
    return Page(group_ids[:size], str(round(float(found[2 * size - 1]))) if has_more else None)
