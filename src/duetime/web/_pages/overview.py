"""The overview, and the lists of queues and workers."""

from collections import Counter

from starlette.responses import Response

from duetime._model.names import check_choice
from duetime.web._pages.charts import charts_of
from duetime.web._pages.concerns import LATE, concerns_of
from duetime.web._pages.rendering import ROWS, page, redirect
from duetime.web._paging import page_of
from duetime.web._routing import Routes, Visit

routes = Routes()


@routes.add("GET", "/")
def overview(visit: Visit, *, span: str = "1h") -> Response:
    app = visit.app
    totals, periods = app.stats.totals(), app.stats.history(span)
    queues = sorted(app.queues.list(), key=lambda queue: queue.lateness < LATE)
    workers = app.workers.list()
    outcomes = Counter[str]()
    for period in periods:
        outcomes.update(period.outcomes)
    return page(
        visit,
        "overview",
        totals=totals,
        span=span,
        outcomes=outcomes,
        charts=charts_of(periods),
        concerns=concerns_of(totals, queues, workers),
        queues=queues,
        workers=workers,
        late=LATE,
    )


@routes.add("GET", "/queues")
def list_queues(visit: Visit, *, cursor: str | None = None) -> Response:
    queues = page_of(visit.app.queues.list(), cursor, ROWS)
    return page(visit, "queues", queues=queues, cursor=cursor, late=LATE)


@routes.add("POST", "/queues")
def change_queue(visit: Visit, *, name: str, action: str) -> Response:
    check_choice(action, "action", ("pause", "resume", "clear"))
    count = getattr(visit.app.queues, action)(name)
    return redirect(visit, "/queues", done=action == "clear" and "cancelled", count=count)


@routes.add("GET", "/workers")
def list_workers(visit: Visit, *, cursor: str | None = None) -> Response:
    workers = page_of(visit.app.workers.list(), cursor, ROWS)
    return page(visit, "workers", workers=workers, cursor=cursor)
