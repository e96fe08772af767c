"""What users are told of a rule: its health, and the reason."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

from duetime._client.coverage import explain
from duetime._model.fidelity import Unfit
from duetime._model.instants import format_span, to_datetime
from duetime._model.names import did_you_mean
from duetime._model.redaction import shown
from duetime._model.rule_records import Health, RecentRun, RuleInfo, RuleStatus
from duetime._model.rules import cycle_text
from duetime._model.zones import UnknownZone
from duetime._store import rules
from duetime._store.requests import Operation
from duetime._store.rules import StoredRule

if TYPE_CHECKING:
    from duetime._client.core import Core


def _health(rule: StoredRule) -> Health:
    if rule.failure:
        return Health.FAILING
    if rule.late_at is not None:
        return Health.LATE
    return Health.GAPS if rule.gap_count else Health.OK


def _obstacle(core: "Core", rule: StoredRule) -> str | None:
    """What keeps the rule from running at all."""
    fields, state = rule.definition.fields, rule.state
    if state.is_dormant:
        return "no worker has declared it yet"
    if state.paused:
        return state.paused
    if rule.is_zone_refused:
        return f"a worker does not know the time zone {fields.tz!r}: upgrade its tzdata package"
    if state.cycle:
        return f"it is on a cycle, and cannot run: {cycle_text(state.cycle)}"
    if rule.absent_upstream:
        return f"it runs after {rule.absent_upstream!r}, and there is no such rule"
    if not (rule.is_task_known or fields.task in core.registry.by_name):
        guess = did_you_mean(fields.task, core.registry.tasks)
        return f"no worker has declared its task {fields.task!r}" + (guess and f". {guess[:-1]}")
    return None


def _why_late(rule: StoredRule) -> str:
    fields, state = rule.definition.fields, rule.state
    if state.live_runs:
        run = state.live_runs[0]
        window = format_span(run.window_start, run.window_end, fields.zone)
        return f"its run for {window} has not ended (job {run.job_id})"
    if state.waits_for:
        return f"it waits for rule {state.waits_for!r}"
    if rule.manual_runs:
        return f"it waits for a run that was started by hand (job {rule.manual_runs[0]})"
    is_firing = rule.last_gap and not rule.unrecorded and rule.last_gap.end >= rule.cursor
    return _why_gaps(rule) if is_firing else "no worker has fired it"


def _why_gaps(rule: StoredRule) -> str:
    gap = rule.last_gap
    assert gap
    span = format_span(gap.start, gap.end, rule.definition.fields.zone)
    which = f"{rule.gap_count:,} gaps, the newest" if rule.gap_count > 1 else "a gap"
    return f"{which} from {span}: {explain(gap)}"


def _reason(core: "Core", rule: StoredRule) -> str | None:
    if obstacle := _obstacle(core, rule):
        return obstacle
    match _health(rule):
        case Health.FAILING:
            return f"its last run failed: {rule.failure}"
        case Health.LATE:
            return _why_late(rule)
        case Health.GAPS:
            return _why_gaps(rule)
    if rule.state.waits_for:
        return f"it waits for rule {rule.state.waits_for!r}"
    on_late = rule.definition.fields.on_late
    if on_late and not (rule.is_on_late_known or on_late.task in core.registry.by_name):
        return f"no worker has declared its on_late, {on_late.task!r}"
    return "it has reached its end" if rule.cursor >= rule.definition.fields.last else None


def _next_run_at(rule: StoredRule) -> datetime | None:
    fields = rule.definition.fields
    if not rule.is_live or rule.state.paused or rule.cursor >= fields.last:
        return None
    return to_datetime(fields.next(rule.cursor) + fields.delay)


def _duration(millis: int | None) -> timedelta | None:
    return None if millis is None else timedelta(milliseconds=millis)


def describe(core: "Core", rule: StoredRule) -> RuleInfo:
    fields, state = rule.definition.fields, rule.state
    status = RuleStatus.ACTIVE if rule.is_live else RuleStatus.MANUAL
    payload, typed = rule.definition.params, None
    if task := core.registry.by_name.get(fields.task):
        with suppress(Unfit):
            typed = (), task._signature.decode_params(payload)
    params = shown(payload, core.registry.hidden_of(fields.task, rule.hidden), typed)[1]
    try:
        reason, next_run_at = _reason(core, rule), _next_run_at(rule)
    except UnknownZone:
        reason = f"this host does not know the time zone {fields.tz!r}: upgrade its tzdata package"
        next_run_at = None
    return RuleInfo(
        id=fields.id,
        task=fields.task,
        queue=fields.queue,
        interval=fields.interval,
        every=_duration(fields.every),
        cron=fields.cron,
        tz=fields.tz or "UTC",
        delay=timedelta(milliseconds=fields.delay),
        jitter=timedelta(milliseconds=fields.jitter),
        after=fields.after,
        live=fields.live,
        overlap=fields.overlap,
        catch_up=rule.catch_up,
        params=params,
        declared_in_code=bool(state.owner or state.is_dormant),
        status=RuleStatus.PAUSED if state.paused else status,
        paused=bool(state.paused),
        reason=reason,
        created_at=to_datetime(state.created_at),
        next_run_at=next_run_at,
        unfinished_jobs=[*(run.job_id for run in state.live_runs), *rule.manual_runs],
        recent_runs=[
            RecentRun(run.job_id, to_datetime(run.window_end), run.status) for run in state.recent
        ],
        gap_count=rule.gap_count,
        health=_health(rule),
        upstream=fields.upstreams(),
        start=None if fields.start is None else to_datetime(fields.start),
        end=None if fields.end is None else to_datetime(fields.end),
        skip=[*map(date.fromisoformat, fields.skip.split(",") if fields.skip else ())],
        deadline=_duration(fields.deadline),
        on_late=fields.on_late.task if fields.on_late else None,
        tags=fields.tags,
    )


def unfed_rules(core: "Core") -> Operation[list[str]]:
    """Why declared rules cannot run. It is no error: another app may yet declare what they lack."""
    declared = core.registry.rules
    doubtful = [each for each, rule in declared.items() if {*rule.fields.after} - declared.keys()]
    if not doubtful:
        return []
    _, found = yield from rules.read_rules(doubtful)
    return [
        f"Rule {each!r} does not run: {_obstacle(core, rule)}. {guess}".strip()
        for each, rule in found.items()
        if (rule.absent_upstream or rule.state.cycle) and not rule.state.paused
        for guess in [did_you_mean(rule.absent_upstream, declared.keys() - {each})]
    ]
