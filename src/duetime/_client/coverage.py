"""A rule's stored coverage, as gaps, as a timeline, and as what planning needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from duetime._model.instants import to_local
from duetime._model.rule_records import Gap, GapReason, WindowStatus
from duetime._model.rules import OpenRun, RuleDefinition, RuleFields
from duetime._model.spans import ALWAYS, Range, common, union, without
from duetime._model.timeline import Stretch, Timeline
from duetime._model.widening import Standing
from duetime._store import rules
from duetime._store.requests import Operation
from duetime._store.rules import StoredCoverage, StoredRule, StoredSpan

if TYPE_CHECKING:
    from duetime._client.core import Core

_FOR_INPUT = "input\t"
_EXPLANATIONS = {
    "missed": "it has not been run",
    "failed": "it did not succeed",
    "paused": "the rule was paused",
    "stale": "its input has changed since it ran",
}


def _ranges(spans: Iterable[StoredSpan]) -> list[Range]:
    return union((span.start, span.end) for span in spans)


def _coverage(rule: StoredRule) -> StoredCoverage:
    assert rule.coverage
    return rule.coverage


def _gap_spans(rule: StoredRule) -> list[StoredSpan]:
    merged: list[StoredSpan] = []
    for span in sorted(chain(_coverage(rule).gaps.spans, rule.unrecorded), key=lambda s: s.start):
        if merged and (merged[-1].end, merged[-1].value) == (span.start, span.value):
            merged[-1] = StoredSpan(merged[-1].start, span.end, span.value)
        else:
            merged.append(span)
    return merged


def _lacked(span: StoredSpan) -> str | None:
    return span.value.removeprefix(_FOR_INPUT) if span.value.startswith(_FOR_INPUT) else None


def explain(span: StoredSpan) -> str:
    upstream = _lacked(span)
    return f"it lacks input from rule {upstream!r}" if upstream else _EXPLANATIONS[span.value]


def gaps_of(rule: StoredRule) -> list[Gap]:
    zone, gaps = rule.definition.fields.zone, []
    for span in _gap_spans(rule):
        upstream = _lacked(span)
        reason = f"lacks input from {upstream!r}" if upstream else GapReason(span.value)
        gaps.append(Gap(to_local(span.start, zone), to_local(span.end, zone), reason))
    return gaps


def known_since(rule: StoredRule) -> int:
    """Where the first window begins that has run, was missed or is to run."""
    coverage, fields = _coverage(rule), rule.definition.fields
    starts = chain(
        (span.start for span in (*coverage.covered.spans[:1], *_gap_spans(rule)[:1])),
        (run.window_start for run in coverage.open_runs),
        (group.backfills[0].plan.start for group in coverage.groups),
    )
    return min([fields.floor(rule.cursor), *starts])


def _open_stretches(
    runs: Iterable[OpenRun], running: set[str], group_id: str | None
) -> Iterator[Stretch]:
    for run in runs:
        status = WindowStatus.RUNNING if run.job_id in running else WindowStatus.PENDING
        yield Stretch(run.window_start, run.window_end, status, None, group_id, run.job_id)


def _live_stretches(rule: StoredRule) -> list[Stretch]:
    """The windows that the live cursor has yet to come to."""
    fields, state = rule.definition.fields, rule.state
    if not rule.is_live:
        return []
    reason = state.paused or (state.waits_for and f"it waits for rule {state.waits_for!r}")
    return [Stretch(fields.floor(rule.cursor), fields.last, WindowStatus.PENDING, reason)]


def _failure_stretches(coverage: StoredCoverage, gaps: Sequence[StoredSpan]) -> Iterator[Stretch]:
    failed = _ranges(span for span in gaps if span.value == GapReason.FAILED)
    for span in coverage.failures.spans:
        job_id, _, cause = span.value.partition("\t")
        for start, end in common([(span.start, span.end)], failed):
            yield Stretch(start, end, WindowStatus.FAILED, cause, None, job_id)


def _recent_stretches(rule: StoredRule, plainly_covered: list[Range]) -> Iterator[Stretch]:
    floor = rule.definition.fields.floor
    newest = {run.window_end: run for run in reversed(rule.state.recent)}
    for end, run in newest.items():
        for span in common([(floor(end - 1), end)], plainly_covered):
            job_id = run.job_id if run.status == "complete" else None
            yield Stretch(*span, WindowStatus.COMPLETE, job_id=job_id)


def _origins(coverage: StoredCoverage, covered: list[Range]) -> list[Stretch]:
    """What backfills have covered. An unfinished one still holds its newest span itself."""
    streaks = [
        StoredSpan(each.backfill.streak_from, each.backfill.streak_to, group.id)
        for group in coverage.groups
        for each in group.backfills
    ]
    holes, newer = without([ALWAYS], covered), _ranges(streaks)
    return [
        Stretch(*part, WindowStatus.COMPLETE, None, span.value)
        for spans, hidden in ((coverage.origins.spans, union(holes, newer)), (streaks, holes))
        for span in spans
        for part in without([(span.start, span.end)], hidden)
    ]


def timeline_of(rule: StoredRule, with_jobs: bool) -> Timeline:
    """Without jobs, live windows that are complete stay in one stretch."""
    coverage, gaps = _coverage(rule), _gap_spans(rule)
    covered, complete = _ranges(coverage.covered.spans), WindowStatus.COMPLETE
    origins = _origins(coverage, covered)
    plainly_covered = without(covered, union(each[:2] for each in origins))
    settled = [
        *(Stretch(*span, complete) for span in plainly_covered),
        *origins,
        *(
            Stretch(s.start, s.end, WindowStatus("missed" if _lacked(s) else s.value), explain(s))
            for s in gaps
        ),
    ]
    with_ids = [*_failure_stretches(coverage, gaps)]
    with_ids += _recent_stretches(rule, plainly_covered) if with_jobs else ()
    queued, under_way = [], [*_open_stretches(coverage.open_runs, coverage.running, None)]
    for group in coverage.groups:
        [stored] = group.backfills
        for span in without(group.undecided(stored), covered):
            queued.append(Stretch(*span, WindowStatus.PENDING, group.head.reason, group.id))
        under_way += _open_stretches(stored.backfill.open_runs, stored.running, group.id)
    layers = (_live_stretches(rule), settled, with_ids, queued, under_way)
    return Timeline(rule.definition.fields, layers)


def _standing_of(rule: StoredRule) -> Standing:
    fields, coverage, gaps = rule.definition.fields, _coverage(rule), _gap_spans(rule)
    return Standing(
        fields,
        rule.has_readers,
        is_on_cycle=bool(rule.state.cycle),
        covered=_ranges(coverage.covered.spans),
        gaps=_ranges(gaps),
        paused=_ranges(span for span in gaps if span.value == GapReason.PAUSED),
        busy=union(*(group.backfills[0].all_ranges for group in coverage.groups)),
        coming=union(*(group.undecided(group.backfills[0]) for group in coverage.groups)),
    )


def _new_standing(rule: RuleFields, now: int) -> Standing:
    since_start = [] if rule.start is None else [(rule.first, rule.closed_until(now))]
    return Standing(rule, is_linked=False, gaps=union(since_start))


def read_standings(
    core: "Core", rule_ids: Sequence[str], with_downstream: bool = False
) -> Operation[tuple[int, dict[str, Standing], list[RuleDefinition]]]:
    """Returns the time, and these rules with all that they run after.

    Those that this app declares count even if no worker has declared them, and are also listed.
    """
    declared = core.registry.rules
    declared_readers: dict[str, list[str]] = {}
    for each in declared.values():
        for upstream_id in each.fields.after:
            declared_readers.setdefault(upstream_id, []).append(each.fields.id)

    standings: dict[str, Standing] = {}
    new_rules: list[RuleDefinition] = []
    seen, wanted = set(rule_ids), list(rule_ids)
    if with_downstream:
        for rule_id in wanted:  # it grows
            stored_readers = yield from rules.all_rule_ids(upstream=rule_id)
            unseen = {*stored_readers, *declared_readers.get(rule_id, ())} - seen
            seen |= unseen
            wanted += sorted(unseen)
    while True:
        now, stored = yield from rules.read_rules(wanted, ALWAYS)
        for rule_id in wanted:
            found, own = stored.get(rule_id), declared.get(rule_id)
            if own and (not found or found.state.is_dormant):
                new_rules.append(own)
            elif not found:
                continue
            else:
                own = found.definition
            standing = _standing_of(found) if found else _new_standing(own.fields, now)
            is_linked = standing.is_linked or bool(own.fields.after) or rule_id in declared_readers
            standings[rule_id] = replace(standing, rule=own.fields, is_linked=is_linked)
        known = (standings[each].rule for each in wanted if each in standings)
        wanted = sorted({each for fields in known for each in fields.after} - seen)
        seen.update(wanted)
        if not wanted:
            return now, standings, new_rules
