"""From a backfill request, as people write it, to the windows that it covers."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, tzinfo
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from duetime._model.backfills import Range, Windows, windows_of
from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import EARLIEST, format_instant, instant_millis, to_datetime
from duetime._model.names import check_known, suggest
from duetime._model.rules import RuleFields, check_no_cycle, check_rule_id

Requests: TypeAlias = Iterable[Mapping[str, Any]] | Mapping[str, Any]

MOST_RULES = MOST_RANGES_PER_RULE = 10_000
MOST_RANGES = 1_000_000
_MOST_CRON_YEARS, _YEAR_MS = 500, 31_557_600_000  # cron windows are counted a day at a time
_ADVISED_PROBLEMS = 10  # advice is slow to find, and by then it has been given


class NothingClosed(InvalidInput):
    """A span has no window that can run yet."""


class Planned(NamedTuple):
    """`start` and `end` are those of the request."""

    rule: RuleFields
    start: int
    end: int
    ranges: list[Range]

    @property
    def windows(self) -> Windows:
        return windows_of(self.rule, self.ranges)


def _show(millis: int) -> str:
    return format_instant(to_datetime(millis))


def _spans_of(item: object) -> tuple[str, Sequence[Any]]:
    if not isinstance(item, Mapping):
        raise InvalidInput(f"give an object with rule_id, start and end, not {brief(item)}.")
    check_known(item, ("rule_id", "start", "end", "ranges"), "a field of a backfill")
    if item.get("rule_id") is None:
        raise InvalidInput("rule_id must be given.")
    rule_id, ranges = check_rule_id(item["rule_id"]), item.get("ranges")
    if ranges is None:
        return rule_id, [{"start": item.get("start"), "end": item.get("end")}]
    if item.get("start") is not None or item.get("end") is not None:
        raise InvalidInput("give either ranges, or start and end.")
    if not isinstance(ranges, list | tuple) or not ranges:
        raise InvalidInput(
            f"ranges: give a list of objects with start and end, not {brief(ranges)}."
        )
    if len(ranges) > MOST_RANGES_PER_RULE:
        raise InvalidInput(f"a rule may have {MOST_RANGES_PER_RULE:,} ranges at most.")
    return rule_id, ranges


def _parse_span(span: object, zone: tzinfo) -> tuple[int, int | None]:
    if not isinstance(span, Mapping):
        raise InvalidInput(f"a range is an object with start and end, not {brief(span)}.")
    check_known(span, ("start", "end"), "a field of a range")
    if span.get("start") is None:
        raise InvalidInput("start must be given.")
    start = instant_millis(span["start"], "start", zone)
    end = None if span.get("end") is None else instant_millis(span["end"], "end", zone)
    if end is not None and end < start:
        raise InvalidInput(f"end {_show(end)} is before start {_show(start)}. Swap them.")
    return start, end


def _closed_range(rule: RuleFields, start: int, end: int | None, align: bool, now: int) -> Range:
    """It is empty or reversed if no window has closed."""
    last = start + 1 if end is None else max(end, start + 1)
    if not rule.every:
        return rule.floor(start), min(rule.next(last - 1), rule.floor(now - rule.delay))
    start = rule.floor(start) if align else start
    wanted, closed = -((start - last) // rule.every), (now - rule.delay - start) // rule.every
    return start, start + min(wanted, closed) * rule.every


def plan_rule(
    rule: RuleFields,
    spans: Sequence[tuple[int, int | None]],
    align: bool,
    now: int,
    may_overlap: bool = False,
) -> Planned:
    ranges: list[Range] = []
    for start, end in sorted(_closed_range(rule, *span, align, now) for span in spans):
        if end <= start:
            continue
        if not ranges or start >= ranges[-1][1]:
            ranges.append((start, end))
        elif may_overlap:
            ranges[-1] = (ranges[-1][0], max(ranges[-1][1], end))
        else:
            raise InvalidInput(
                f"its windows overlap each other at {_show(start)}. Join those ranges."
            )
    if ranges and ranges[0][0] < EARLIEST:
        raise InvalidInput("its first window would begin before the year 1. Give a later start.")
    if not ranges:
        raise NothingClosed(
            f"no window has closed yet: it is {_show(now)}, and the rule runs by {rule.interval}. "
            "Give an earlier start."
        )
    start = ranges[0][0] if align else min(start for start, _ in spans)
    end = max(ranges[-1][1] if end is None else end for _, end in spans)
    return Planned(rule, start, end, ranges)


def check_cron_years(planned: Iterable[Planned]) -> None:
    distinct = {(p.rule.cron, p.rule.tz, tuple(p.ranges)) for p in planned if p.rule.cron}
    if (
        sum(end - start for *_, ranges in distinct for start, end in ranges)
        > _MOST_CRON_YEARS * _YEAR_MS
    ):
        raise InvalidInput(
            f"The different cron schedules of a request may span {_MOST_CRON_YEARS} years in all. "
            "Check the dates, or split it."
        )


class BackfillRequest:
    """Collects what is wrong with each item, so that one refusal names them all."""

    def __init__(self, items: Requests) -> None:
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise InvalidInput(f"Give a list of backfills, not {brief(items)}.")
        given = [items] if isinstance(items, Mapping) else list(islice(items, MOST_RULES + 1))
        if not given:
            raise InvalidInput("The request is empty. Give at least one rule_id, start and end.")
        if len(given) > MOST_RULES:
            raise InvalidInput(f"A request may hold {MOST_RULES:,} rules at most. Split it.")

        self._items: dict[str, tuple[int, Sequence[Any]]] = {}
        self._problems: list[tuple[int, str]] = []
        for number, item in enumerate(given, 1):
            try:
                rule_id, spans = _spans_of(item)
                if rule_id in self._items:
                    raise InvalidInput("it appears twice. Name it once, with ranges.")
                self._items[rule_id] = (number, spans)
            except InvalidInput as error:
                self._refuse(
                    number, item.get("rule_id") if isinstance(item, Mapping) else None, error
                )
        if sum(len(spans) for _, spans in self._items.values()) > MOST_RANGES:
            raise InvalidInput(f"A request may hold {MOST_RANGES:,} ranges at most. Split it.")

    @property
    def rule_ids(self) -> list[str]:
        return list(self._items)

    def plan(
        self, rules: Mapping[str, RuleFields], known_ids: Sequence[str], align: bool, now: int
    ) -> list[Planned]:
        planned = []
        for rule_id, (number, spans) in self._items.items():
            rule = rules.get(rule_id)
            try:
                parsed = [_parse_span(span, rule.zone if rule else UTC) for span in spans]
                if not rule:
                    raise InvalidInput(self._unknown_rule(rule_id, known_ids))
                planned.append(plan_rule(rule, parsed, align, now))
            except InvalidInput as error:
                self._refuse(number, rule_id, error)
        check_cron_years(planned)
        for each in planned:
            try:
                len(each.windows)
            except InvalidInput as error:
                self._refuse(self._items[each.rule.id][0], each.rule.id, error)
        if self._problems:
            lines = [line for _, line in sorted(self._problems)]
            raise InvalidInput("\n  ".join(["The backfill was not started.", *lines]))
        check_no_cycle(each.rule for each in planned)
        return planned

    def _refuse(self, number: int, rule_id: object, error: InvalidInput) -> None:
        rule = "" if rule_id is None else f" (rule {brief(rule_id)})"
        self._problems.append((number, f"Item {number}{rule}: {error}"))

    def _unknown_rule(self, rule_id: str, known_ids: Sequence[str]) -> str:
        if len(self._problems) >= _ADVISED_PROBLEMS:
            return "unknown rule."
        advice = "unknown rule. Declare it with @app.rule, or start a worker that does."
        return f"{advice} {suggest(rule_id, known_ids[:50])}" if known_ids else advice
