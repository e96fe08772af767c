"""From templates to responses."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from duetime._model.filling import NOTHING_TO_FILL
from duetime._model.instants import format_instant
from duetime._model.jsonable import preview
from duetime.web._guard import READING
from duetime.web._pages import formats
from duetime.web._responses import Problem
from duetime.web._routing import Visit

ROWS = 50

# A link can ask for one of these, and so cannot put words of its own on a page.
_NOTICES = {
    "retried": "Retried {jobs}.",
    "cancelled": "Cancelled {jobs}.",
    "deleted": "Deleted {jobs}.",
    "no-gaps": NOTHING_TO_FILL,
}

_templates = Environment(
    loader=PackageLoader("duetime.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=formats.as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["preview"] = preview
_templates.filters.update(
    counted=formats.counted,
    duration=formats.duration,
    instant=formats.instant,
    iso=format_instant,
    local=formats.local,
    number=formats.number,
    pretty=formats.pretty,
    relative=formats.relative,
)


def page(visit: Visit, template: str, status: int = 200, /, **values: Any) -> Response:
    """`totals` give every page its counts, and the time by the server's clock."""
    if "totals" not in values:
        values["totals"] = visit.app.stats.totals()
    html = _templates.get_template(f"{template}.html").render(
        url=visit.url,
        guard=visit.guard,
        may_act=not visit.guard.read_only,
        # Who has not been let in learns nothing of the app.
        namespace_name=visit.app.namespace if values["totals"] else "",
        notice=_notice(visit),
        **values,
    )
    return HTMLResponse(html, status)


def error_page(visit: Visit, problem: Problem) -> Response:
    is_reading = visit.request.method in READING
    if problem.status == 401 and visit.guard.has_token:
        scope = visit.request.scope
        path = scope["path"].removeprefix(visit.url(""))
        here = f"{path}?{scope['query_string'].decode('latin-1')}".removesuffix("?")
        return page(visit, "login", 401, totals=None, back=here if is_reading else "", error=None)
    return page(visit, "error", problem.status, totals=None, problem=problem, is_reading=is_reading)


def redirect(visit: Visit, path: str, /, **query: object) -> Response:
    return RedirectResponse(visit.url(path, **query), 303)


def _notice(visit: Visit) -> str:
    query = visit.request.query_params
    count = query.get("count", "")[:18]
    jobs = formats.counted(int(count) if count.isdecimal() else 0, "job")
    return _NOTICES.get(query.get("done", ""), "").format(jobs=jobs)
