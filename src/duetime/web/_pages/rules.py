"""The list of rules, and one rule. Its id goes in the query, where any text is safe."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from duetime import Gap, RuleInfo
from duetime._model.names import check_choice
from duetime.web._pages.rendering import ROWS, page, redirect
from duetime.web._paging import page_of
from duetime.web._routing import Routes, Visit

_THINNEST = 0.4  # per cent, so that a short gap in a long life still shows

routes = Routes()


class Stretch(NamedTuple):
    tone: str
    start: datetime
    end: datetime
    left: float
    width: float


def _coverage(rule: RuleInfo, gaps: Sequence[Gap], now: datetime) -> list[Stretch]:
    """The rule's life, then the part that its runs have passed, then the gaps in that."""
    start = min([rule.created_at, *(gap.start for gap in gaps)])
    passed = max([start, *(run.run_at for run in rule.recent_runs), *(gap.end for gap in gaps)])
    life = max(now - start, timedelta(milliseconds=1))

    def stretch(tone: str, since: datetime, until: datetime) -> Stretch:
        width = min(max(100 * ((until - since) / life), _THINNEST), 100)
        left = min(100 * ((since - start) / life), 100 - width)
        return Stretch(tone, since, until, round(left, 2), round(width, 2))

    covered = [stretch("covered", start, passed)] if passed > start else []
    holes = [stretch(gap.reason, gap.start, gap.end) for gap in gaps]
    return [stretch("pending", start, now), *covered, *holes]


@routes.add("GET", "/rules")
def list_rules(visit: Visit, *, prefix: str = "", cursor: str | None = None) -> Response:
    rules = page_of(visit.app.rules.list(prefix), cursor, ROWS)
    return page(visit, "rules", rules=rules, prefix=prefix, cursor=cursor)


@routes.add("GET", "/rule")
def show_rule(visit: Visit, *, id: str) -> Response:
    rule = visit.app.rules.get(id)
    info, gaps, totals = rule.info(), rule.gaps(), visit.app.stats.totals()
    coverage = _coverage(info, gaps, totals.at)
    return page(visit, "rule", totals=totals, rule=info, gaps=gaps, coverage=coverage)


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
