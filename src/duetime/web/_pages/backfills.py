"""The list of backfills, the form that starts one, and one group."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from starlette.responses import Response

from duetime import App, Conflict, Entry, GroupInfo, InvalidInput, JobInfo, NotFound, Schedule
from duetime._model.instants import instant_millis, to_datetime
from duetime._model.names import check_choice
from duetime.web._api.backfills import GROUP_CHANGES
from duetime.web._pages.grid import grid_of
from duetime.web._pages.rendering import page, redirect
from duetime.web._paging import page_of
from duetime.web._responses import problem_of
from duetime.web._routing import Routes, Visit

_GROUPS = _GRID_ROWS = _MOST_NOTES = 20
_RULES_TO_TICK = 60

routes = Routes("/backfills")


class Note(NamedTuple):
    rule_id: str
    entry: Entry
    job: JobInfo | None


def _counts(group: GroupInfo) -> Counter[str]:
    counts = Counter[str]()
    for backfill in group.backfills:
        counts.update({str(status): count for status, count in backfill.counts.items()})
    return counts


@routes.add("GET", "")
def list_groups(visit: Visit, *, cursor: str | None = None) -> Response:
    groups = page_of(visit.app.backfills.list(), cursor, _GROUPS)
    return page(visit, "backfills", groups=groups, cursor=cursor, counts_of=_counts)


@routes.add("GET", "/new")
@routes.add("POST", "/new")
def new_group(
    visit: Visit,
    *,
    rule_id: Sequence[str] = (),
    more: str = "",
    start: str | None = None,
    end: str | None = None,
    mode: str = "synchronized",
    on_error: str | None = None,
    concurrency: int = 1,
    reverse: bool = False,
    align: bool = False,
    upstream: str | None = None,
    downstream: bool = False,
    missing_only: bool = False,
    preview: bool = False,
) -> Response:
    """A GET shows the form, with a preview if asked, and a POST starts what it says."""
    rule_ids = [*dict.fromkeys([*filter(None, more.splitlines()), *rule_id])]
    requests = [{"rule_id": each, "start": start, "end": end} for each in rule_ids]
    options: dict[str, Any] = dict(  # noqa: C408
        mode=mode, on_error=on_error, concurrency=concurrency, reverse=reverse, align=align
    )
    options |= {
        "upstream": upstream or None,
        "downstream": downstream,
        "missing_only": missing_only,
    }
    plan, problem = {}, None
    try:
        if visit.request.method == "POST":
            group = visit.app.backfills.start(requests, **options)
            return redirect(visit, f"/backfills/{group.id}")
        if preview:
            plan = visit.app.backfills.plan(requests, **options)
    except (InvalidInput, Conflict) as error:
        problem = problem_of(error)
    rules = visit.app.rules.list().page(size=_RULES_TO_TICK).items
    unlisted = [each for each in rule_id if all(each != rule.id for rule in rules)]
    form = options | {"rule_id": rule_id, "start": start, "end": end}
    return page(
        visit,
        "backfill_form",
        problem.status if problem else 200,
        form=form | {"more": "\n".join([*more.splitlines(), *unlisted])},
        rules=rules,
        problem=problem,
        plan=plan,
        grid=grid_of(dict(list(plan.items())[:_GRID_ROWS])),
    )


@routes.add("GET", "/{group_id}")
def show_group(
    visit: Visit,
    group_id: str,
    *,
    since: str | None = None,
    until: str | None = None,
    cursor: str | None = None,
) -> Response:
    group = visit.app.backfills.get(group_id)
    info = group.info()
    backfills = page_of(info.backfills, cursor, _GRID_ROWS)
    schedules = group.schedules([each.rule_id for each in backfills.items])
    return page(
        visit,
        "backfill",
        group=info,
        counts=_counts(info),
        backfills=backfills,
        cursor=cursor,
        grid=grid_of(schedules, _bound(since, "since"), _bound(until, "until")),
        is_zoomed=bool(since or until),
        notes=_notes(visit.app, schedules),
        lacks_worker=info.status == "running" and not visit.app.workers.list(),
    )


@routes.add("POST", "/{group_id}")
def change_group(visit: Visit, group_id: str, *, action: str) -> Response:
    group = visit.app.backfills.get(group_id)
    getattr(group, check_choice(action, "action", GROUP_CHANGES))()
    return redirect(visit, f"/backfills/{group.id}")


def _bound(text: str | None, name: str) -> datetime | None:
    return to_datetime(instant_millis(text, name)) if text else None


def _notes(app: App, schedules: Mapping[str, Schedule]) -> list[Note]:
    """The first runs that are out, with what they wait for, and the first that failed."""
    notes = sorted(
        (
            Note(rule_id, entry, None)
            for rule_id, s in schedules.items()
            for entry in s.exceptions()
        ),
        key=lambda note: note.entry.run_at,
    )
    out = [note for note in notes if not note.entry.error][:_MOST_NOTES]
    for index, note in enumerate(out):
        if note.entry.job_id:
            with suppress(NotFound):
                out[index] = note._replace(job=app.jobs.get(note.entry.job_id).info())
    return [note for note in notes if note.entry.error][:_MOST_NOTES] + out
