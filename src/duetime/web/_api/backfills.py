"""`/api/backfills`"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Required, TypedDict

from starlette.responses import Response

from duetime import BackfillInfo, Entry, Group, GroupInfo, Mode, Schedule, Span
from duetime._model.instants import Instant
from duetime.web._paging import PAGE_SIZE, Paged, page_of
from duetime.web._responses import fields_of, json_response
from duetime.web._routing import Routes, Visit

_FIRST_ENTRIES, _ENTRIES_IN_ALL = 1000, 100_000

GROUP_CHANGES = {
    "pause": "Start no more of a group's runs.",
    "resume": "Go on, without the failed entries.",
    "retry": "Run the failed entries again, in order, and go on.",
    "cancel": "End a group, and cancel its running runs.",
}

routes = Routes("/api/backfills")


class AskedSpan(TypedDict, total=False):
    """A bare date is midnight in the rule's zone. Without `end` there is one window."""

    start: Instant
    end: Instant | None


class NewBackfill(AskedSpan, total=False):
    """A rule with `start` and `end`, or with `ranges`."""

    rule_id: Required[str]
    ranges: list[AskedSpan]
    run_actions: bool


@dataclass(frozen=True)
class StartedBackfill(BackfillInfo):
    """A backfill with its first entries."""

    schedule: list[Entry]


@dataclass(frozen=True)
class StartedGroup(GroupInfo):
    """A group whose backfills have their first entries."""

    backfills: list[StartedBackfill]  # type: ignore[assignment]


@dataclass(frozen=True)
class PlannedBackfill:
    """What a backfill would run, with its first entries."""

    rule_id: str
    total: int
    left_out: Span | None
    schedule: list[Entry]


@dataclass(frozen=True)
class Plan:
    """The answer to a dry run, which has the status 200."""

    mode: Mode
    backfills: list[PlannedBackfill]


def _first_entries(schedules: Mapping[str, Schedule]) -> dict[str, list[Entry]]:
    most = min(_FIRST_ENTRIES, _ENTRIES_IN_ALL // len(schedules))
    return {rule_id: schedule[:most] for rule_id, schedule in schedules.items()}


def _started(group: Group) -> StartedGroup:
    info, entries = group.info(), _first_entries(group.schedules())
    backfills = [
        StartedBackfill(**fields_of(each), schedule=entries[each.rule_id])
        for each in info.backfills
    ]
    return replace(StartedGroup(**fields_of(info)), backfills=backfills)


@routes.add("POST", "", status=201, body=list[NewBackfill], other_answer=Plan)
def start_backfill(
    visit: Visit,
    *,
    mode: Mode = Mode.INDEPENDENT,
    on_error: str | None = None,
    concurrency: int | None = None,
    reverse: bool = False,
    align: bool = False,
    upstream: Literal["fill", "ignore"] | None = None,
    downstream: bool = False,
    missing_only: bool = False,
    dry_run: bool = False,
) -> StartedGroup | Response:
    """Run rules over past windows. The request is taken whole or not at all."""
    backfills = visit.app.backfills
    options: dict[str, Any] = {
        "on_error": on_error,
        "concurrency": concurrency,
        "reverse": reverse,
        "align": align,
        "upstream": upstream,
        "downstream": downstream,
        "missing_only": missing_only,
    }
    outcome = (backfills.plan if dry_run else backfills.start)(visit.json(), mode, **options)
    if isinstance(outcome, Group):
        return _started(outcome)
    planned = [
        PlannedBackfill(rule_id, len(outcome[rule_id]), outcome[rule_id].left_out, entries)
        for rule_id, entries in _first_entries(outcome).items()
    ]
    return json_response(Plan(mode, planned))


@routes.add("GET", "")
def list_backfills(
    visit: Visit, *, rule_id: str | None = None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[GroupInfo]:
    """List the groups, newest first. With `rule_id`, those that include that rule."""
    return page_of(visit.app.backfills.list(rule_id), cursor, limit)


@routes.add("POST", "/fill-gaps", status=201, other_answer=type(None))
def fill_gaps(
    visit: Visit,
    *,
    rule_id: Sequence[str] = (),
    mode: Mode = Mode.INDEPENDENT,
    on_error: str | None = None,
) -> StartedGroup | Response:
    """Backfill the gaps of each `rule_id`, or of all rules. Null if there is none to fill."""
    group = visit.app.backfills.fill_gaps(rule_id or None, mode, on_error=on_error)
    return _started(group) if group else json_response(None)


@routes.add("GET", "/{group_id}")
def get_backfill(visit: Visit, group_id: str) -> GroupInfo:
    """One group."""
    return visit.app.backfills.get(group_id).info()


@routes.add("GET", "/{group_id}/schedule")
def list_entries(
    visit: Visit, group_id: str, *, rule_id: str, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[Entry]:
    """List one rule's entries, oldest first. The cursor is an entry's index."""
    return page_of(visit.app.backfills.get(group_id).schedule(rule_id), cursor, limit)


def _add_change(verb: str, summary: str) -> None:
    def change(visit: Visit, group_id: str) -> GroupInfo:
        group = visit.app.backfills.get(group_id)
        getattr(group, verb)()
        return group.info()

    change.__name__, change.__doc__ = f"{verb}_backfill", summary
    routes.add("POST", f"/{{group_id}}/{verb}")(change)


for _verb, _summary in GROUP_CHANGES.items():
    _add_change(_verb, _summary)
