"""What a backfill has to run besides what was asked for, because of `after`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from duetime._model import lineage
from duetime._model.errors import Conflict
from duetime._model.instants import format_span
from duetime._model.rules import RuleFields, upstream_first
from duetime._model.spans import NEVER, Range, common, union, without

Wanted: TypeAlias = dict[str, list[Range]]  # windows, by rule id
UpstreamChoice: TypeAlias = Literal["fill", "ignore"] | None


@dataclass
class Standing:
    """What a rule has, and what unfinished groups are doing about it.

    `busy` is all that those groups include, and `coming` is the part that they have yet to run.
    """

    rule: RuleFields
    is_linked: bool
    is_on_cycle: bool = False
    covered: list[Range] = field(default_factory=list)
    gaps: list[Range] = field(default_factory=list)
    paused: list[Range] = field(default_factory=list)
    busy: list[Range] = field(default_factory=list)
    coming: list[Range] = field(default_factory=list)


class Graph:
    """Some rules, with all that they run after."""

    def __init__(self, standings: Mapping[str, Standing], now: int) -> None:
        self.standings, self.now = standings, now
        self.order = upstream_first(each.rule for each in standings.values())

    def upstream_of(self, rule: RuleFields) -> Iterator[RuleFields]:
        return (self.standings[each].rule for each in rule.after if each in self.standings)

    def runnable_until(self, ignores_upstream: bool) -> dict[str, int]:
        """For each rule, the end of its last window that has closed, and whose input has."""
        limits: dict[str, int] = {}
        for rule in self.order:
            limit = rule.closed_until(self.now)
            for upstream in () if ignores_upstream else self.upstream_of(rule):
                ahead = without([(limits[upstream.id], NEVER)], self.standings[upstream.id].covered)
                if ahead and (open_from := max(ahead[0][0], upstream.first)) < upstream.last:
                    limit = min(limit, lineage.first_reader(rule, upstream, open_from))
            limits[rule.id] = limit
        return limits

    def readers(self, rule: RuleFields, spans: Mapping[str, list[Range]]) -> list[Range]:
        """The rule's windows that read any of these."""
        return union(
            *(lineage.readers(rule, up, spans.get(up.id, [])) for up in self.upstream_of(rule))
        )

    def add_downstream(self, wanted: Wanted, limits: Mapping[str, int]) -> None:
        """A window that has never been run or missed is added only if its input will be there."""
        for rule in self.order:
            standing = self.standings[rule.id]
            added = common(self.readers(rule, wanted), [(-NEVER, limits[rule.id])])
            added = without(added, standing.coming)
            new = without(
                added, rule.whole_windows(common(added, union(standing.covered, standing.gaps)))
            )
            unwanted = union(self._starved(rule, new, wanted), [(-NEVER, rule.first)])
            if added := without(added, common(new, unwanted)):
                wanted[rule.id] = union(wanted.get(rule.id, []), added)

    def _starved(self, rule: RuleFields, windows: list[Range], wanted: Wanted) -> list[Range]:
        """It includes those of the windows whose input will not all be there."""
        if not all(each in self.standings for each in rule.after):
            return windows
        lacking = {}
        for upstream in self.upstream_of(rule):
            standing, lack = self.standings[upstream.id], lineage.needs(rule, upstream, windows)
            for there in (standing.covered, standing.coming, wanted.get(upstream.id, [])):
                lack = without(lack, there)
            lacking[upstream.id] = lack
        return self.readers(rule, lacking)

    def add_upstream(self, wanted: Wanted, may_add_rules: bool) -> None:
        """Raises `Conflict` if a rule lacks something, and may not be added."""
        while self._widen_once(wanted, wanted.keys() if not may_add_rules else self.standings):
            pass  # what was added may make more windows stale

    def _going_stale(self, wanted: Wanted) -> Wanted:
        stale: Wanted = {}
        changing: Wanted = {}
        for rule in self.order:
            standing = self.standings[rule.id]
            stale[rule.id] = common(self.readers(rule, changing), standing.covered)
            changing[rule.id] = union(stale[rule.id], standing.coming, wanted.get(rule.id, []))
        return stale

    def _widen_once(self, wanted: Wanted, may_widen: Collection[str]) -> bool:
        stale, has_widened = self._going_stale(wanted), False
        needed: dict[str, dict[str, list[Range]]] = defaultdict(dict)
        for rule in reversed(self.order):
            standing = self.standings[rule.id]
            fresh = without(standing.covered, stale[rule.id]) if needed[rule.id] else []
            there = union(fresh, standing.coming, wanted.get(rule.id, []))
            lacks = {reader: without(need, there) for reader, need in needed[rule.id].items()}
            if added := rule.whole_windows(span for lack in lacks.values() for span in lack):
                if rule.id not in may_widen:
                    raise _lacking(rule, lacks)
                wanted[rule.id], has_widened = union(wanted.get(rule.id, []), added), True
            for each in rule.after if wanted.get(rule.id) else ():
                if each not in self.standings:
                    raise absent_upstream(rule.id, each)
                upstream = self.standings[each].rule
                needed[each][rule.id] = lineage.needs(rule, upstream, wanted[rule.id])
        return has_widened


def _lacking(upstream: RuleFields, lacks: Mapping[str, list[Range]]) -> Conflict:
    reader, spans = next(pair for pair in lacks.items() if pair[1])
    more = f" and {len(spans) - 1:,} more span{'s' * (len(spans) > 2)}" if spans[1:] else ""
    return Conflict(
        f"Rule {reader!r} runs after {upstream.id!r}, which lacks "
        f"{format_span(*spans[0], upstream.zone)}{more}. Add {upstream.id!r} to the request, or "
        'give upstream="fill" to run what it lacks, or upstream="ignore" to run without it. '
        "If that was computed elsewhere, mark it as done."
    )


def absent_upstream(reader: str, upstream: str) -> Conflict:
    return Conflict(
        f"Rule {reader!r} runs after {upstream!r}, and there is no such rule. "
        'Declare it, or give upstream="ignore" to run without it.'
    )
