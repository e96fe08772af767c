"""Which windows `fill_gaps` runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from duetime._model.errors import Conflict
from duetime._model.planning import Planned, check_size
from duetime._model.rules import RuleFields
from duetime._model.spans import ALWAYS, NEVER, Range, common, union, without
from duetime._model.widening import Graph, Standing, Wanted
from duetime._model.zones import UnknownZone

NOTHING_TO_FILL = (
    "There is nothing to fill. That skips pauses, windows of an unfinished backfill, "
    "and windows whose input cannot be run."
)


def plannable(standings: Mapping[str, Standing]) -> dict[str, Standing]:
    """Leaves out rules that are on a cycle, or in a zone that this host lacks."""
    kept = {}
    for rule_id, standing in standings.items():
        with suppress(UnknownZone):
            if standing.rule.zone and not standing.is_on_cycle:
                kept[rule_id] = standing
    return kept


def _starved(graph: Graph, rule: RuleFields, out_of_reach: Wanted) -> list[Range]:
    has_all_upstream = all(each in graph.standings for each in rule.after)
    return graph.readers(rule, out_of_reach) if has_all_upstream else [ALWAYS]


def _out_of_reach(graph: Graph) -> Wanted:
    """What each rule lacks and is not to be given: the time of a pause, what has failed in an
    unfinished group, and what needs either."""
    found: Wanted = {}
    for rule in graph.order:
        standing = graph.standings[rule.id]
        starved = _starved(graph, rule, found)
        lacking = union(starved, rule.whole_windows(standing.paused), standing.busy)
        there = union(standing.covered, standing.coming)
        found[rule.id] = without(common(lacking, [rule.lifetime]), there)
    return found


def plan_filling(graph: Graph, rule_ids: Sequence[str]) -> list[Planned]:
    """Gaps that another group has are left to it, and one rule's trouble holds up no other."""
    out_of_reach, limits = _out_of_reach(graph), graph.runnable_until(ignores_upstream=False)
    wanted: Wanted = {}
    unclosed = None
    for rule_id in rule_ids:
        standing = graph.standings[rule_id]
        whole = standing.rule.whole_windows
        gaps = whole(without(standing.gaps, standing.paused))
        barred = union(
            _starved(graph, standing.rule, out_of_reach), out_of_reach[rule_id], standing.busy
        )
        gaps = without(gaps, whole(common(gaps, barred)))
        if closed := common(gaps, [(-NEVER, limits[rule_id])]):
            wanted[rule_id] = closed
        elif gaps:
            unclosed = rule_id
    if unclosed and not wanted:
        raise Conflict(
            f"The gaps of rule {unclosed!r} cannot be filled yet: their windows have not closed."
        )
    graph.add_upstream(wanted, may_add_rules=True)
    planned = [Planned(graph.standings[each].rule, ranges) for each, ranges in wanted.items()]
    check_size(planned)
    return planned
