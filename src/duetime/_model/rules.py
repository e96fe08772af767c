"""A rule's definition, as code declares it and the server stores it."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal, TypedDict

import msgspec

from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import EARLIEST, Instant, instant_millis, to_datetime
from duetime._model.names import check_choice, check_flag, check_known, check_name
from duetime._model.options import Settings, TaskOptions, _Named
from duetime._model.spans import NEVER, Range
from duetime._model.timing import Timing, timing_of

_MOST_UPSTREAM, _MOST_TAGS = 100, 20
_PARAMS_BYTES = 16 * 1024
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True, slots=True)
class Upstream:
    """A rule in `after`, and how much of it a run reads.

    With `back`, a run also needs the windows that cover this long before its own.
    With `overlap=False`, it needs no window that ends after its own.
    """

    rule_id: str
    back: Duration = 0
    overlap: bool = True


class ScheduleOptions(TypedDict, total=False):
    every: Duration | None
    cron: str | None
    tz: str | None
    delay: Duration | None
    jitter: Duration | None
    after: str | Upstream | Sequence[str | Upstream] | None
    live: bool
    overlap: bool
    catch_up: Literal["latest", "all"] | None
    start: Instant | date | None
    end: Instant | date | None
    skip: Iterable[date | str] | None
    deadline: Duration | None
    on_late: _Named | str | None
    tags: Sequence[str] | None


class RuleOptions(ScheduleOptions, TaskOptions, total=False):
    pass


class PutOptions(ScheduleOptions, total=False):
    queue: str
    priority: int
    expires: Duration | None


class UpdateOptions(PutOptions, total=False):
    """Any of a rule's options."""

    task: _Named | str
    params: Mapping[str, Any] | None


class Route(msgspec.Struct):
    """Where a script is to send a job of a task."""

    task: str
    queue: str
    priority: int


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """The options of an `Upstream`, as they are stored."""

    back: int = 0
    overlap: bool = True


_AS_USUAL = Reading()


class RuleFields(Timing, kw_only=True, omit_defaults=True):
    """`start` and `end` are as given. `first` and `last` are the window boundaries around them."""

    id: str
    task: str
    queue: str
    priority: int
    expires: int | None
    delay: int
    jitter: int
    after: list[str]
    upstream: dict[str, Reading] = {}  # noqa: RUF012
    live: bool
    overlap: bool
    catch_up: Literal["latest", "all"] | None = None
    start: int | None = None
    end: int | None = None
    first: int = -NEVER
    last: int = NEVER
    deadline: int | None = None
    on_late: Route | None = None
    tags: list[str] = []  # noqa: RUF012

    @property
    def lifetime(self) -> Range:
        return self.first, self.last

    def closed_until(self, now: int) -> int:
        """The end of the last window that may run by now."""
        return min(self.floor(now - self.delay), self.last)

    def reading(self, upstream_id: str) -> Reading:
        return self.upstream.get(upstream_id, _AS_USUAL)

    def upstreams(self) -> list[Upstream]:
        readings = ((each, self.reading(each)) for each in self.after)
        return [Upstream(each, r.back * _MILLISECOND, r.overlap) for each, r in readings]

    def schedule_options(self) -> dict[str, Any]:
        """The options that would define it again."""
        return {
            "every": self.interval if self.every else None,
            "cron": self.cron,
            "tz": self.tz,
            "skip": self.skip and self.skip.split(","),
            "delay": self.delay * _MILLISECOND,
            "jitter": self.jitter * _MILLISECOND,
            "deadline": self.deadline and self.deadline * _MILLISECOND,
            "start": None if self.start is None else to_datetime(self.start),
            "end": None if self.end is None else to_datetime(self.end),
            "after": self.upstreams(),
        } | {name: getattr(self, name) for name in ("live", "overlap", "catch_up", "tags")}


class RuleDefinition(msgspec.Struct, array_like=True):
    """`params` are packed like a job's arguments."""

    fields: RuleFields
    params: msgspec.Raw


class OpenRun(msgspec.Struct):
    """A run that is a job now."""

    job_id: str
    window_start: int
    window_end: int


def check_rule_id(value: object, name: str = "rule_id") -> str:
    """JSON and YAML turn an id such as "1" into a number."""
    return check_name(str(value) if type(value) is int and abs(value) < 2**63 else value, name)


def _listed(value: object, name: str, most: int) -> Sequence[object]:
    given = [value] if isinstance(value, str | int | Upstream | Mapping) else value or []
    if not isinstance(given, list | tuple | set) or len(given) > most:
        raise InvalidInput(f"{name}: give a list of up to {most}, not {brief(value)}.")
    return [*given]


def _reading(value: Any) -> tuple[str, Reading]:
    if isinstance(value, Mapping):  # as JSON has it
        check_known(value, Upstream.__dataclass_fields__, "a field of an upstream rule")
        given: dict[str, Any] = {"rule_id": None, **value}
        value = Upstream(**given)
    if not isinstance(value, Upstream):
        value = Upstream(value)
    reading = Reading(duration_millis(value.back, "back"), check_flag(value.overlap, "overlap"))
    return check_rule_id(value.rule_id, "after"), reading


def _readings(after: object) -> dict[str, Reading]:
    readings: dict[str, Reading] = {}
    for rule_id, reading in map(_reading, _listed(after, "after", _MOST_UPSTREAM)):
        if readings.setdefault(rule_id, reading) != reading:
            raise InvalidInput(f"after: it has {rule_id!r} twice, with different options.")
    return dict(sorted(readings.items()))


def _bounds(timing: Timing, options: Mapping[str, Any]) -> dict[str, Any]:
    start, end = (
        None if options.get(name) is None else instant_millis(options[name], name, timing.zone)
        for name in ("start", "end")
    )
    if start is not None and end is not None and end <= start:
        raise InvalidInput("end: give a time after start.")
    if start is not None and timing.floor(start) < EARLIEST:
        raise InvalidInput("start: its first window would begin before the year 1.")
    bounds = {} if start is None else {"start": start, "first": timing.floor(start)}
    return bounds | ({} if end is None else {"end": end, "last": timing.ceil(end)})


def _deadline(value: object, latest_start: int, on_late: Route | None) -> int | None:
    if value is None:
        if on_late:
            raise InvalidInput('on_late goes with a deadline, such as deadline="2h".')
        return None
    if (deadline := duration_millis(value, "deadline", 1)) <= latest_start:
        raise InvalidInput(
            "deadline: it counts from the window's end, so make it longer than delay and jitter."
        )
    return deadline


def define_rule(
    rule_id: str,
    task: str,
    settings: Settings,
    options: Mapping[str, Any],
    params: bytes,
    on_late: Route | None,
) -> RuleDefinition:
    timing, readings = timing_of(options), _readings(options.get("after"))
    delay, jitter = (duration_millis(options.get(name) or 0, name) for name in ("delay", "jitter"))
    if jitter and jitter > (timing.every or timing.firings.shortest_window):
        raise InvalidInput("jitter: more than a window's length would make the rule miss windows.")
    if len(params) > _PARAMS_BYTES:
        raise InvalidInput(f"params: they may take {_PARAMS_BYTES:,} bytes, not {len(params):,}.")
    if (catch_up := options.get("catch_up")) is not None:
        check_choice(catch_up, "catch_up", ("latest", "all"))
    tags = {check_name(tag, "tags") for tag in _listed(options.get("tags"), "tags", _MOST_TAGS)}
    fields = RuleFields(
        id=rule_id,
        task=task,
        queue=settings.queue,
        priority=settings.priority,
        expires=settings.expires,
        delay=delay,
        jitter=jitter,
        after=list(readings),
        upstream={each: reading for each, reading in readings.items() if reading != _AS_USUAL},
        live=check_flag(options.get("live", True), "live"),
        overlap=check_flag(options.get("overlap", False), "overlap"),
        catch_up=catch_up,
        deadline=_deadline(options.get("deadline"), delay + jitter, on_late),
        on_late=on_late,
        tags=sorted(tags),
        **_bounds(timing, options),
        **timing.timing_fields(),
    )
    return RuleDefinition(fields, msgspec.Raw(params))


def cycle_text(path: Sequence[str]) -> str:
    return " after ".join(map(repr, path[path.index(path[-1]) :]))


def cycle_error(path: Sequence[str]) -> InvalidInput:
    return InvalidInput(f"after: rules cannot wait for each other in a cycle: {cycle_text(path)}.")


def upstream_first(rules: Iterable[RuleFields]) -> list[RuleFields]:
    """Raises `InvalidInput` for a cycle."""
    by_id = {rule.id: rule for rule in rules}
    try:
        order = graphlib.TopologicalSorter({rule.id: rule.after for rule in by_id.values()})
        return [by_id[each] for each in order.static_order() if each in by_id]
    except graphlib.CycleError as error:
        raise cycle_error(error.args[1][::-1]) from None
