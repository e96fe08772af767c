"""A rule's definition, as code declares it and the server stores it."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Any, Literal, TypedDict

import msgspec

from duetime._model.cron import check_expression, cron_of, zone_named
from duetime._model.durations import Duration, duration_millis, format_duration
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_choice, check_flag, check_name
from duetime._model.options import Settings, TaskOptions

_SHORTEST_MS = 100
_MOST_UPSTREAM = 100
_PARAMS_BYTES = 16 * 1024


class ScheduleOptions(TypedDict, total=False):
    every: Duration | None
    cron: str | None
    tz: str
    delay: Duration
    jitter: Duration
    after: str | Sequence[str]
    live: bool
    overlap: bool
    catch_up: Literal["latest", "all"]


class RuleOptions(ScheduleOptions, TaskOptions, total=False):
    pass


class PutOptions(ScheduleOptions, total=False):
    queue: str
    priority: int
    expires: Duration | None


class Timing(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Where windows end: on multiples of `every` ms, or at the firings of `cron` in `tz`."""

    interval: str  # either of them, as people read it
    every: int | None = None
    cron: str | None = None
    tz: str | None = None
    timetable_span: int | None = msgspec.field(default=None, name="page_span")

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.tz) if self.tz else UTC

    def floor(self, at: int) -> int:
        return at - at % self.every if self.every else cron_of(self.cron, self.tz).floor(at)

    def next(self, at: int) -> int:
        return self.floor(at) + self.every if self.every else cron_of(self.cron, self.tz).next(at)

    def timing_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Timing.__struct_fields__}


class RuleFields(Timing, kw_only=True, omit_defaults=True):
    id: str
    task: str
    queue: str
    priority: int
    expires: int | None
    delay: int
    jitter: int
    after: list[str]
    live: bool
    overlap: bool
    catch_up: str


class RuleDefinition(msgspec.Struct, array_like=True):
    """`params` are packed like a job's arguments."""

    fields: RuleFields
    params: msgspec.Raw


class OpenRun(msgspec.Struct):
    """A run that is a job now."""

    job_id: str
    window_end: int


def check_rule_id(value: object, name: str = "rule_id") -> str:
    """JSON and YAML turn an id such as "1" into a number."""
    return check_name(str(value) if type(value) is int and abs(value) < 2**63 else value, name)


def _timing(every: object, cron: object, tz: object) -> Timing:
    if (every is None) == (cron is None):
        raise InvalidInput('A rule takes either every="1h" or cron="0 6 * * *".')
    if cron is not None:
        expression, zone = (
            check_expression(cron),
            str(zone_named("UTC" if tz is UTC else getattr(tz, "key", tz))),
        )
        span = cron_of(expression, zone).timetable_span
        return Timing(interval=expression, cron=expression, tz=zone, timetable_span=span)
    if tz not in ("UTC", UTC):
        raise InvalidInput(
            "tz goes with cron: every counts elapsed time, whatever the clocks do. "
            'For each local day, use cron="@daily".'
        )
    millis = duration_millis(every, "every", _SHORTEST_MS)
    has_unit = isinstance(every, str) and every.strip()[-1].isalpha()
    return Timing(
        interval=str(every).strip() if has_unit else format_duration(millis), every=millis
    )


def _upstream(after: object) -> list[str]:
    given = [after] if isinstance(after, str | int) else after or []
    if not isinstance(given, list | tuple | set) or len(given) > _MOST_UPSTREAM:
        raise InvalidInput(f"after: give up to {_MOST_UPSTREAM} rule ids, not {brief(after)}.")
    return sorted({check_rule_id(rule_id, "after") for rule_id in given})


def define_rule(
    rule_id: str,
    task: str,
    settings: Settings,
    options: Mapping[str, Any],
    params: bytes,
) -> RuleDefinition:
    timing = _timing(options.get("every"), options.get("cron"), options.get("tz", "UTC"))
    jitter = duration_millis(options.get("jitter", 0), "jitter")
    if jitter and jitter > (timing.every or cron_of(timing.cron, timing.tz).shortest_window()):
        raise InvalidInput("jitter: more than a window's length would make the rule miss windows.")
    if len(params) > _PARAMS_BYTES:
        raise InvalidInput(f"params: they may take {_PARAMS_BYTES:,} bytes, not {len(params):,}.")
    fields = RuleFields(
        id=rule_id,
        task=task,
        queue=settings.queue,
        priority=settings.priority,
        expires=settings.expires,
        delay=duration_millis(options.get("delay", 0), "delay"),
        jitter=jitter,
        after=_upstream(options.get("after")),
        live=check_flag(options.get("live", True), "live"),
        overlap=check_flag(options.get("overlap", False), "overlap"),
        catch_up=check_choice(options.get("catch_up", "latest"), "catch_up", ("latest", "all")),
        **timing.timing_fields(),
    )
    return RuleDefinition(fields, msgspec.Raw(params))


def cycle_error(path: Sequence[str]) -> InvalidInput:
    cycle = " after ".join(map(repr, path[path.index(path[-1]) :]))
    return InvalidInput(f"after: rules cannot wait for each other in a cycle: {cycle}.")


def check_no_cycle(rules: Iterable[RuleFields]) -> None:
    try:
        graphlib.TopologicalSorter({rule.id: rule.after for rule in rules}).prepare()
    except graphlib.CycleError as error:
        raise cycle_error(error.args[1][::-1]) from None
