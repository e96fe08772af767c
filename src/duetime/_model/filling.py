"""Which windows `fill_gaps` runs."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from duetime._model.backfills import Range
from duetime._model.errors import Conflict, InvalidInput
from duetime._model.instants import instant_millis
from duetime._model.planning import MOST_RULES, NothingClosed, Planned, check_cron_years, plan_rule
from duetime._model.records import Gap, GapReason
from duetime._model.rules import RuleFields, check_no_cycle


def _spans(gaps: Iterable[Gap]) -> list[Range]:
    return [(instant_millis(gap.start, "start"), instant_millis(gap.end, "end")) for gap in gaps]


def _without(spans: list[Range], holes: Iterable[Range]) -> list[Range]:
    for hole_start, hole_end in holes:
        parts = (
            ((start, min(end, hole_start)), (max(start, hole_end), end)) for start, end in spans
        )
        spans = [(start, end) for pair in parts for start, end in pair if start < end]
    return spans


def plan_filling(rules: Mapping[str, tuple[RuleFields, Sequence[Gap]]], now: int) -> list[Planned]:
    """A window is left out if a rule that it runs after will still have a gap within it."""
    check_no_cycle(rule for rule, _ in rules.values())
    order = graphlib.TopologicalSorter({rule.id: rule.after for rule, _ in rules.values()})
    left: dict[str, list[Range]] = {}
    planned, unfilled = {}, []
    for rule, gaps in (rules[rule_id] for rule_id in order.static_order() if rule_id in rules):
        spans = _spans(gap for gap in gaps if gap.reason is not GapReason.PAUSED)
        holes = [
            (rule.floor(start), rule.next(end - 1))
            for up in rule.after
            for start, end in left.get(up, ())
        ]
        fillable = _without(spans, holes)
        left[rule.id] = _without(_spans(gaps), fillable)
        with suppress(NothingClosed):
            planned[rule.id] = plan_rule(rule, fillable, True, now, may_overlap=True)
        if spans and rule.id not in planned:
            unfilled.append(rule.id)

    if unfilled and not planned:
        raise Conflict(
            f"The gaps of rule {unfilled[0]!r} cannot be filled now: their windows have not "
            "closed, or a rule that it runs after was paused then. Backfill that one first."
        )
    if len(planned) > MOST_RULES:
        raise InvalidInput(f"{len(planned):,} rules have gaps. Name {MOST_RULES:,} at most.")
    check_cron_years(planned.values())
    return [planned[rule_id] for rule_id in rules if rule_id in planned]
