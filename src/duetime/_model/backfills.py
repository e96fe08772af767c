"""Backfill requests, the windows they cover, and their entries."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC
from itertools import islice
from typing import Any, NamedTuple, overload

import msgspec

from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import format_instant, instant_millis, to_datetime
from duetime._model.names import check_known, suggest
from duetime._model.records import Entry, EntryStatus
from duetime._model.rules import RuleDefinition, check_rule_id

MOST_RULES = 10_000
_FIELDS = ("rule_id", "start", "end")


class Backfill(msgspec.Struct):
    """A cursor over `total` windows, of which `released` have become jobs. `job` is still out."""

    rule: str
    start: int
    end: int
    every: int
    interval: str
    total: int
    released: int = 0
    complete: int = 0
    failed: int = 0
    cancelled: int = 0
    job: str | None = None


class Failure(NamedTuple):
    place: str
    entry: int
    status: EntryStatus
    error: str
    job_id: str


class _Item(NamedTuple):
    rule_id: str
    start: int
    end: int | None


def _show(millis: int) -> str:
    return format_instant(to_datetime(millis))


def _parse_item(item: object) -> _Item:
    if not isinstance(item, Mapping):
        raise InvalidInput(f"give an object with rule_id, start and end, not {brief(item)}.")
    check_known(item, _FIELDS, "a field of a backfill")
    if missing := [name for name in ("rule_id", "start") if item.get(name) is None]:
        raise InvalidInput(f"{' and '.join(missing)} must be given.")
    start = instant_millis(item["start"], "start", UTC)
    end = None if item.get("end") is None else instant_millis(item["end"], "end", UTC)
    if end is not None and end < start:
        raise InvalidInput(f"end {_show(end)} is before start {_show(start)}. Swap them.")
    return _Item(check_rule_id(item["rule_id"]), start, end)


def _plan_item(item: _Item, rule: RuleDefinition, now: int) -> Backfill:
    end = item.start + rule.every if item.end is None else item.end
    wanted = max(1, -((item.start - end) // rule.every))
    closed = (now - rule.delay - item.start) // rule.every
    if closed < 1:
        raise InvalidInput(
            f"no window has closed yet: it is {_show(now)}, and each takes {rule.interval}. "
            "Give an earlier start."
        )
    return Backfill(rule.id, item.start, end, rule.every, rule.interval, min(wanted, closed))


class BackfillRequest:
    """Collects what is wrong with each item, so that one refusal names them all."""

    def __init__(self, items: Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> None:
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise InvalidInput(f"Give a list of backfills, not {brief(items)}.")
        given = [items] if isinstance(items, Mapping) else list(islice(items, MOST_RULES + 1))
        if not given:
            raise InvalidInput("The request is empty. Give at least one rule_id, start and end.")
        if len(given) > MOST_RULES:
            raise InvalidInput(f"A request may hold {MOST_RULES:,} rules at most. Split it.")

        self._items: dict[str, tuple[int, _Item]] = {}
        self._problems: list[tuple[int, str]] = []
        for number, item in enumerate(given, 1):
            try:
                parsed = _parse_item(item)
                if parsed.rule_id in self._items:
                    raise InvalidInput("it appears twice. A request names a rule once.")
                self._items[parsed.rule_id] = (number, parsed)
            except InvalidInput as error:
                self._refuse(
                    number, item.get("rule_id") if isinstance(item, Mapping) else None, error
                )

    @property
    def rule_ids(self) -> list[str]:
        return list(self._items)

    def plan(
        self, rules: Mapping[str, RuleDefinition], known_ids: Sequence[str], now: int
    ) -> list[Backfill]:
        backfills = []
        for rule_id, (number, item) in self._items.items():
            try:
                if rule_id not in rules:
                    raise InvalidInput(_unknown_rule(rule_id, known_ids, len(self._problems)))
                backfills.append(_plan_item(item, rules[rule_id], now))
            except InvalidInput as error:
                self._refuse(number, rule_id, error)
        if self._problems:
            lines = [line for _, line in sorted(self._problems)]
            raise InvalidInput("\n  ".join(["The backfill was not started.", *lines]))
        return backfills

    def _refuse(self, number: int, rule_id: object, error: InvalidInput) -> None:
        rule = "" if rule_id is None else f" (rule {brief(rule_id)})"
        self._problems.append((number, f"Item {number}{rule}: {error}"))


def _unknown_rule(rule_id: str, known_ids: Sequence[str], earlier_problems: int) -> str:
    if earlier_problems >= 10:  # advice is slow to find, and has been given
        return "unknown rule."
    advice = "unknown rule. Declare it with @app.rule, or start a worker that does."
    return f"{advice} {suggest(rule_id, known_ids[:50])}" if known_ids else advice


class Schedule(Sequence[Entry]):
    """A backfill's entries at one instant, computed when asked for."""

    def __init__(self, backfill: Backfill, failures: Iterable[Failure], is_running: bool) -> None:
        self._backfill = backfill
        self._failures = {failure.entry: failure for failure in failures}
        self._is_running = is_running

    def __len__(self) -> int:
        return self._backfill.total

    def __repr__(self) -> str:
        return f"<Schedule of rule {self._backfill.rule!r}: {len(self):,} entries>"

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        chosen = range(len(self))[index]
        return self._entry(chosen) if isinstance(chosen, int) else [*map(self._entry, chosen)]

    def _entry(self, index: int) -> Entry:
        backfill = self._backfill
        run_at = to_datetime(backfill.start + (index + 1) * backfill.every)
        if failure := self._failures.get(index):
            return Entry(run_at, failure.status, backfill.interval, failure.error, failure.job_id)
        if index >= backfill.released:
            return Entry(run_at, EntryStatus.PENDING, backfill.interval)
        if backfill.job and index == backfill.released - 1:
            status = EntryStatus.RUNNING if self._is_running else EntryStatus.PENDING
            return Entry(run_at, status, backfill.interval, job_id=backfill.job)
        return Entry(run_at, EntryStatus.COMPLETE, backfill.interval)
