"""From a backfill request, as people write it, to the windows that it covers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, tzinfo
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import msgspec

from duetime._model.backfills import Windows, windows_of
from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import EARLIEST, format_instant, instant_millis, to_datetime
from duetime._model.names import check_flag, check_known, suggest
from duetime._model.rules import RuleFields, check_rule_id
from duetime._model.spans import Range, union, without
from duetime._model.widening import Graph, Standing, UpstreamChoice

Requests: TypeAlias = Iterable[Mapping[str, Any]] | Mapping[str, Any]

MOST_RULES = MOST_RANGES_PER_RULE = 10_000
MOST_RANGES = 1_000_000
_MOST_CRON_YEARS, _YEAR_MS = 500, 31_557_600_000  # cron windows are counted a day at a time
_ADVISED_PROBLEMS = 10  # advice is slow to find, and by then it has been given
_FIELDS = ("rule_id", "start", "end", "ranges", "run_actions")


class Choices(NamedTuple):
    """The options of a request that decide its windows."""

    align: bool
    upstream: UpstreamChoice
    downstream: bool
    missing_only: bool


class Planned(NamedTuple):
    """A range runs from its first window's start to its last window's end."""

    rule: RuleFields
    ranges: list[Range]
    asked_from: int = 0
    left_out: Range | None = None
    is_quiet: bool = False

    @property
    def windows(self) -> Windows:
        return windows_of(self.rule, self.ranges)


class _Item(NamedTuple):
    number: int
    rule_id: str
    spans: Sequence[Any]
    is_quiet: bool


def _show(millis: int) -> str:
    return format_instant(to_datetime(millis))


def _read_item(number: int, item: object) -> _Item:
    if not isinstance(item, Mapping):
        raise InvalidInput(f"give an object with rule_id, start and end, not {brief(item)}.")
    check_known(item, _FIELDS, "a field of a backfill")
    if item.get("rule_id") is None:
        raise InvalidInput("rule_id must be given.")
    rule_id, ranges = check_rule_id(item["rule_id"]), item.get("ranges")
    is_quiet = item.get("run_actions") is not None and not check_flag(
        item["run_actions"], "run_actions"
    )
    if ranges is None:
        return _Item(
            number, rule_id, [{"start": item.get("start"), "end": item.get("end")}], is_quiet
        )
    if item.get("start") is not None or item.get("end") is not None:
        raise InvalidInput("give either ranges, or start and end.")
    if not isinstance(ranges, list | tuple) or not ranges:
        raise InvalidInput(
            f"ranges: give a list of objects with start and end, not {brief(ranges)}."
        )
    if len(ranges) > MOST_RANGES_PER_RULE:
        raise InvalidInput(f"a rule may have {MOST_RANGES_PER_RULE:,} ranges at most.")
    return _Item(number, rule_id, ranges, is_quiet)


def _parse_span(span: object, zone: tzinfo) -> Range:
    if not isinstance(span, Mapping):
        raise InvalidInput(f"a range is an object with start and end, not {brief(span)}.")
    check_known(span, ("start", "end"), "a field of a range")
    if span.get("start") is None:
        raise InvalidInput("start must be given.")
    start = instant_millis(span["start"], "start", zone)
    end = None if span.get("end") is None else instant_millis(span["end"], "end", zone)
    if end is not None and end < start:
        raise InvalidInput(f"end {_show(end)} is before start {_show(start)}. Swap them.")
    return start, start + 1 if end is None else max(end, start + 1)


def _counted_from(rule: RuleFields, start: int, is_aligned: bool) -> RuleFields:
    """The rule, with a window that begins at `start` unless it is to keep to the live ones."""
    return rule if is_aligned or not rule.every else msgspec.structs.replace(rule, origin=start)


def _plan_rule(standing: Standing, spans: Sequence[Range], limit: int, choices: Choices) -> Planned:
    """No window ends after `limit`."""
    rule, ranges, left_out = standing.rule, list[Range](), None
    for start, end in sorted(spans):
        first = start
        if ranges and start < ranges[-1][1]:  # it goes on with the windows of the range before
            first, end_before = ranges.pop()
            end = max(end, end_before)
        timing = _counted_from(rule, first, choices.align or standing.is_linked)
        first, wanted_until = timing.floor(first), timing.ceil(end)
        if first < EARLIEST:
            raise InvalidInput(
                "its first window would begin before the year 1. Give a later start."
            )
        closed_until = max(min(wanted_until, timing.floor(limit)), first)
        if closed_until < wanted_until:
            left_out = (left_out[0], max(left_out[1], end)) if left_out else (closed_until, end)
        if first < closed_until:
            ranges.append((first, closed_until))
    return Planned(rule, ranges, min(spans)[0], left_out)


def _missing(standing: Standing, ranges: Iterable[Range]) -> list[Range]:
    """The windows in these that are neither complete nor about to be run by another group."""
    there = union(standing.covered, standing.coming)
    return [
        windows
        for each in ranges
        for windows in _counted_from(standing.rule, each[0], False).whole_windows(
            without([each], there)
        )
    ]


def check_size(planned: Collection[Planned]) -> None:
    if len(planned) > MOST_RULES:
        raise InvalidInput(
            f"That takes {len(planned):,} rules, and a group may have {MOST_RULES:,}. Name fewer."
        )
    distinct = {(p.rule.firings, tuple(p.ranges)) for p in planned if p.rule.cron}
    if (
        sum(end - start for _, ranges in distinct for start, end in ranges)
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

        self._items: dict[str, list[_Item]] = {}
        self._problems: list[tuple[int, str]] = []
        for number, each in enumerate(given, 1):
            try:
                item = _read_item(number, each)
                earlier = self._items.setdefault(item.rule_id, [])
                if earlier and earlier[0].is_quiet != item.is_quiet:
                    raise InvalidInput(f"its run_actions differs from item {earlier[0].number}'s.")
                earlier.append(item)
            except InvalidInput as error:
                rule_id = each.get("rule_id") if isinstance(each, Mapping) else None
                self._refuse(number, rule_id, error)
        if sum(len(item.spans) for each in self._items.values() for item in each) > MOST_RANGES:
            raise InvalidInput(f"A request may hold {MOST_RANGES:,} ranges at most. Split it.")

    @property
    def rule_ids(self) -> list[str]:
        return list(self._items)

    def plan(self, graph: Graph, known_ids: Sequence[str], choices: Choices) -> list[Planned]:
        """The request's rules come first, in its order."""
        limits = graph.runnable_until(choices.upstream == "ignore")
        asked = self._plan_items(graph, known_ids, limits, choices)
        wanted = {
            rule_id: _missing(graph.standings[rule_id], each.ranges)
            if choices.missing_only
            else each.ranges
            for rule_id, each in asked.items()
        }
        if choices.downstream:
            graph.add_downstream(wanted, limits)
        if choices.upstream != "ignore":
            graph.add_upstream(wanted, may_add_rules=choices.upstream == "fill")
        is_quiet = all(each.is_quiet for each in asked.values())
        planned = [
            asked[rule_id]._replace(ranges=ranges)
            if rule_id in asked
            else Planned(graph.standings[rule_id].rule, ranges, is_quiet=is_quiet)
            for rule_id, ranges in wanted.items()
        ]
        check_size(planned)
        for each in planned:
            try:
                len(each.windows)
            except InvalidInput as error:
                raise InvalidInput(f"Rule {each.rule.id!r}: {error}") from None
        return planned

    def _plan_items(
        self, graph: Graph, known_ids: Sequence[str], limits: Mapping[str, int], choices: Choices
    ) -> dict[str, Planned]:
        asked = {}
        for rule_id, items in self._items.items():
            standing, spans = graph.standings.get(rule_id), list[Range]()
            for item in items:
                try:
                    zone = standing.rule.zone if standing else UTC
                    spans += [_parse_span(span, zone) for span in item.spans]
                    if not standing:
                        raise InvalidInput(self._unknown_rule(rule_id, known_ids))
                    if item is items[-1]:
                        rule = standing.rule
                        is_own_limit = not standing.is_linked and rule.last > graph.now
                        limit = graph.now - rule.delay if is_own_limit else limits[rule_id]
                        planned = _plan_rule(standing, spans, limit, choices)
                        asked[rule_id] = planned._replace(is_quiet=item.is_quiet)
                except InvalidInput as error:
                    self._refuse(item.number, rule_id, error)
        if self._problems or not any(each.ranges for each in asked.values()):
            self._refuse_all(asked, graph.now)
        return asked

    def _refuse_all(self, asked: Mapping[str, Planned], now: int) -> None:
        if not any(each.ranges for each in asked.values()):
            for rule_id, each in asked.items():
                self._refuse(self._items[rule_id][0].number, rule_id, _nothing_closed(each, now))
        lines = [line for _, line in sorted(self._problems)]
        raise InvalidInput("\n  ".join(["The backfill was not started.", *lines]))

    def _refuse(self, number: int, rule_id: object, error: InvalidInput) -> None:
        rule = "" if rule_id is None else f" (rule {brief(rule_id)})"
        self._problems.append((number, f"Item {number}{rule}: {error}"))

    def _unknown_rule(self, rule_id: str, known_ids: Sequence[str]) -> str:
        if len(self._problems) >= _ADVISED_PROBLEMS:
            return "unknown rule."
        advice = "unknown rule. Declare it with @app.rule, or start a worker that does."
        return f"{advice} {suggest(rule_id, known_ids[:50])}" if known_ids else advice


def _nothing_closed(planned: Planned, now: int) -> InvalidInput:
    rule = planned.rule
    if planned.asked_from >= rule.last:
        return InvalidInput(f"the rule ended at {_show(rule.last)}. Give an earlier start.")
    of_input = ", with all the input that it needs" if rule.after else ""
    return InvalidInput(
        f"no window has closed yet{of_input}: it is {_show(now)}, and the rule's schedule is "
        f"{rule.interval}. Give an earlier start."
    )
