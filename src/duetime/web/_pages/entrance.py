"""What needs no login: logging in and out, and the static files."""

import re
from importlib.resources import files

from starlette.responses import Response

from duetime import NotFound
from duetime.web._guard import LOGIN_COOKIE, LOGIN_SECONDS
from duetime.web._pages.rendering import page, redirect
from duetime.web._routing import Routes, Visit

_OWN_PATH = re.compile(r"/[a-z][!-~]*")  # never "//host", which would leave this site
_STATIC = {
    "base.css": "text/css",
    "charts.css": "text/css",
    "live.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}

routes = Routes()


@routes.add("GET", "/login", is_public=True)
def login_form(visit: Visit) -> Response:
    if not visit.guard.has_token:
        return redirect(visit, "/")
    return page(visit, "login", totals=None, back="", error=None)


@routes.add("POST", "/login", is_public=True)
def log_in(visit: Visit, *, token: str = "", back: str = "") -> Response:
    if not visit.guard.is_token(token.strip()):
        return page(visit, "login", 401, totals=None, back=back, error="That is not the token.")
    response = redirect(visit, back if _OWN_PATH.fullmatch(back) else "/")
    response.set_cookie(
        LOGIN_COOKIE,
        visit.guard.new_login(),
        max_age=LOGIN_SECONDS,
        path=visit.url("/"),
        secure=visit.request.scope["scheme"] == "https",
        httponly=True,
        samesite="lax",
    )
    return response


@routes.add("POST", "/logout", is_public=True)
def log_out(visit: Visit) -> Response:
    response = redirect(visit, "/login")
    response.delete_cookie(LOGIN_COOKIE, path=visit.url("/"))
    return response


@routes.add("GET", "/static/{name}", is_public=True)
def static(_visit: Visit, name: str) -> Response:
    if name not in _STATIC:
        raise NotFound("There is no such file.")
    content = (files("duetime.web") / "static" / name).read_bytes()
    return Response(content, media_type=_STATIC[name], headers={"Cache-Control": "max-age=300"})
