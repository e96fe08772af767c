"""The list of rules, and one rule. Its id goes in the query, where any text is safe."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from starlette.responses import Response

from duetime import Window
from duetime._model.names import check_choice
from duetime._model.strips import coverage_cells
from duetime.web._pages.rendering import ROWS, page, redirect
from duetime.web._paging import page_of
from duetime.web._routing import Routes, Visit

_CELLS = 250  # so that a short gap in a long life still shows

routes = Routes()


class Band(NamedTuple):
    """`left` and `width` are per cent."""

    status: str
    start: datetime
    end: datetime
    left: float
    width: float


def _bands(stretches: Sequence[Window]) -> list[Band]:
    if not stretches:
        return []
    start, length = stretches[0].start, stretches[-1].end - stretches[0].start
    bands, at = [], 0
    for status, cells in groupby(coverage_cells(stretches, _CELLS)):
        stop = at + len(list(cells))
        since, until = start + length * at / _CELLS, start + length * stop / _CELLS
        first = bisect_right(stretches, since, key=attrgetter("end"))
        last = bisect_left(stretches, until, key=attrgetter("start"))
        inside = [each for each in stretches[first:last] if each.status == status]
        span = (inside[0].start, inside[-1].end) if inside else (since, until)
        bands.append(Band(status, *span, 100 * at / _CELLS, 100 * (stop - at) / _CELLS))
        at = stop
    return bands


@routes.add("GET", "/rules")
def list_rules(
    visit: Visit, *, prefix: str = "", tag: str = "", health: str = "", cursor: str | None = None
) -> Response:
    rules = page_of(visit.app.rules.list(prefix, tag=tag, health=health), cursor, ROWS)
    filters = {"prefix": prefix, "tag": tag, "health": health}
    return page(visit, "rules", rules=rules, filters=filters, cursor=cursor)


@routes.add("GET", "/rule")
def show_rule(visit: Visit, *, id: str) -> Response:
    rule = visit.app.rules.get(id)
    return page(visit, "rule", rule=rule.info(), gaps=rule.gaps(), bands=_bands(rule.coverage()))


@routes.add("POST", "/rule")
def change_rule(visit: Visit, *, id: str, action: str) -> Response:
    check_choice(action, "action", ("pause", "resume", "run_now", "delete"))
    if job := getattr(visit.app.rules.get(id), action)():
        return redirect(visit, f"/jobs/{job.id}")
    return redirect(visit, "/rules") if action == "delete" else redirect(visit, "/rule", id=id)


@routes.add("POST", "/gaps")
def fill_gaps(visit: Visit, *, id: Sequence[str] = ()) -> Response:
    if group := visit.app.backfills.fill_gaps(id or None):
        return redirect(visit, f"/backfills/{group.id}")
    return redirect(visit, "/rules", done="no-gaps")
