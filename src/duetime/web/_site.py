"""Puts the routes together behind the guard."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from duetime import App, DuetimeError, InvalidInput
from duetime._model.errors import brief
from duetime._model.names import check_known
from duetime.web import _api, _monitoring, _pages
from duetime.web._guard import READING, Auth, Guard
from duetime.web._pages.rendering import error_page
from duetime.web._responses import json_response, problem_of
from duetime.web._routing import Endpoint, Visit

_JSON_BYTES, _FORM_BYTES = 16 * 2**20, 256 * 2**10
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(
    app: App, *, auth: Auth, read_only: bool = False, hosts: Collection[str] | None = None
) -> Starlette:
    """The dashboard, `/api`, `/metrics` and `/healthz` of `app`, to serve or to mount.

    `auth` is a token, a function that takes the request and returns True to let it in, or None
    if the app around this one guards it. With `hosts`, other names in `Host` are refused.
    """
    if not isinstance(app, App):
        raise InvalidInput(f"app: give a duetime App, not {brief(app)}.")
    site = Site(app, Guard(auth, read_only, hosts))
    return site.asgi([*_api.ENDPOINTS, *_monitoring.routes.endpoints], _pages.ENDPOINTS)


@dataclass(frozen=True)
class Site:
    app: App
    guard: Guard

    def asgi(self, for_programs: list[Endpoint], pages: list[Endpoint]) -> Starlette:
        routes = []
        for endpoints, is_page in ((for_programs, False), (pages, True)):
            for path, sharing in groupby(endpoints, lambda endpoint: endpoint.path):
                by_method = {endpoint.method: endpoint for endpoint in sharing}
                answer = partial(self._answer, by_method, is_page)
                routes.append(Route(path, answer, methods=list(by_method)))
        answer_stray = partial(self._answer_stray, bool(pages))
        return Starlette(routes=routes, exception_handlers={HTTPException: answer_stray})

    async def _answer(
        self, by_method: dict[str, Endpoint], is_page: bool, request: Request
    ) -> Response:
        endpoint = by_method["GET" if request.method in READING else request.method]
        try:
            await self.guard.admit(request, endpoint.is_public)
            body = await _read_body(request, _JSON_BYTES if endpoint.body else _FORM_BYTES)
            visit = Visit(self.app, self.guard, request, body)
            # In a thread, since planning a million windows must not hold up the host's loop.
            response = await run_in_threadpool(_show if is_page else _serve, endpoint, visit)
        except (DuetimeError, HTTPException) as error:
            return self._refuse(request, error, is_page)
        return _secured(response)

    async def _answer_stray(self, has_pages: bool, request: Request, error: Exception) -> Response:
        is_page = has_pages and "text/html" in request.headers.get("accept", "")
        if not is_page and isinstance(error, HTTPException) and error.status_code == 404:
            error = HTTPException(404, "There is no such route. /api/openapi.json lists them.")
        return self._refuse(request, error, is_page)

    def _refuse(self, request: Request, error: Exception, is_page: bool) -> Response:
        problem = problem_of(error)
        if is_page:
            response = error_page(Visit(self.app, self.guard, request), problem)
        else:
            response = json_response(problem, problem.status)
        if isinstance(error, HTTPException):
            response.headers.update(error.headers or {})
        return _secured(response)


def _serve(endpoint: Endpoint, visit: Visit) -> Response:
    query = visit.request.query_params
    # A misspelt filter must not widen a change to every job.
    if query and not endpoint.parameters:
        raise InvalidInput("This route takes no query parameters.")
    check_known(query, endpoint.parameters, "a parameter of this route")
    if visit.body.strip() not in (b"", b"{}") and not endpoint.body:
        raise InvalidInput("This route takes no body. Give its parameters in the query.")
    answer = endpoint.call(visit, query)
    return answer if isinstance(answer, Response) else json_response(answer, endpoint.status)


def _show(endpoint: Endpoint, visit: Visit) -> Response:
    fields = [*visit.request.query_params.multi_items(), *QueryParams(visit.body).multi_items()]
    response: Response = endpoint.call(visit, QueryParams([pair for pair in fields if pair[1]]))
    return response


async def _read_body(request: Request, most: int) -> bytes:
    too_large = HTTPException(413, f"The body may take {most:,} bytes. Split the request.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > most:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise too_large
    except ClientDisconnect:
        raise InvalidInput("The body was cut short.") from None
    return bytes(body)


def _secured(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
