import re
import time

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from web_support import TWO_DAYS, problem

from duetime import InvalidInput
from duetime.web import _api, _guard, _monitoring, _pages, create_app

ENDPOINTS = [*_api.ENDPOINTS, *_pages.ENDPOINTS, *_monitoring.routes.endpoints]
PUBLIC = ("/login", "/logout", "/healthz", "/static/{name}")
GUARDED = [(e.method, re.sub("{.*}", "x", e.path)) for e in ENDPOINTS if e.path not in PUBLIC]


def test_auth_has_no_default_and_no_empty_token(app):
    with pytest.raises(TypeError):
        create_app(app)
    for auth in ("", False, b"token", "two words"):
        with pytest.raises(InvalidInput, match="auth"):
            create_app(app, auth=auth)


def test_every_route_needs_the_token(app, serve):
    http = serve(create_app(app, auth="sesame"))
    for method, path in GUARDED:
        assert http.request(method, path).status_code == 401, path
    for wrong in (b"Bearer sesam", b"Bearer", b"Basic sesame", b"Bearer \xff"):
        assert "Bearer" in problem(http.get("/api/jobs", headers={"Authorization": wrong}), 401)
    assert http.get("/api/jobs", headers={"Authorization": "Bearer sesame"}).status_code == 200
    assert http.get("/healthz").json() == {"status": "ok"}
    assert app.namespace not in http.get("/").text


def test_a_login_is_a_signed_cookie_that_expires(app, serve, monkeypatch):
    http = serve(create_app(app, auth="sesame"))
    assert http.post("/login", data={"token": "wrong"}).status_code == 401
    forged = {"Cookie": f"duetime_login={int(time.time()) + 99}.00"}
    assert http.get("/", headers=forged).status_code == 401

    answer = http.post("/login", data={"token": "sesame", "back": "//elsewhere.invalid"})
    cookie = answer.headers["set-cookie"]
    assert answer.headers["location"] == "/" and "HttpOnly" in cookie and "sesame" not in cookie
    assert http.get("/api/jobs").status_code == 200
    problem(http.post("/api/queues/q/pause", headers={"Origin": "http://127.0.0.1:1"}), 403)
    http.post("/logout")
    assert http.get("/").status_code == 401

    monkeypatch.setattr(_guard, "LOGIN_SECONDS", -1)
    http.post("/login", data={"token": "sesame"})
    assert http.cookies and http.get("/").status_code == 401


def test_a_function_may_decide(app, serve):
    def is_staff(request):
        return request.headers.get("x-staff") == "yes"

    async def awaited(request):
        return is_staff(request)

    for auth in (is_staff, awaited, lambda request: awaited(request)):
        http = serve(create_app(app, auth=auth))
        assert http.get("/").status_code == 401
        assert http.get("/", headers={"x-staff": "yes"}).status_code == 200


def test_another_site_can_neither_read_nor_act(app, serve):
    http = serve(create_app(app, auth=None, hosts=["127.0.0.1", "::1"]))
    assert "Host" in problem(http.get("/api/jobs", headers={"Host": "other.invalid"}), 403)
    assert http.get("/api/jobs", headers={"Host": "[::1]:80"}).status_code == 200
    problem(http.get("/api/jobs", headers={"Origin": "http://other.invalid"}), 403)
    for headers in (
        {"Origin": "http://other.invalid"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        problem(http.post("/api/queues/q/pause", headers=headers), 403)
    assert not app.queues.list()

    linked = http.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.status_code == 200
    assert "default-src 'none'" in linked.headers["content-security-policy"]
    assert http.post("/api/queues/q/pause", headers={"Origin": str(http.base_url)}).is_success


def test_read_only_refuses_every_change_and_offers_none(app, serve, broken):
    http = serve(create_app(app, auth=None, read_only=True))
    job, group = app.enqueue("echo", [1]), app.backfills.start(TWO_DAYS)
    for method, path in GUARDED:
        assert (http.request(method, path).status_code == 403) == (method != "GET"), path
    for path in ("/", "/jobs", f"/jobs/{job.id}", "/rule?id=1", f"/backfills/{group.id}"):
        page = http.get(path)
        assert page.is_success and 'method="post"' not in page.text


def test_every_link_holds_under_a_prefix(app, serve, gap):
    app.backfills.start(TWO_DAYS)
    http = serve(Starlette(routes=[Mount("/ops/due", create_app(app, auth="sesame"))]))
    assert 'value="/jobs?status=failed"' in http.get("/ops/due/jobs?status=failed").text
    login = http.post("/ops/due/login", data={"token": "sesame", "back": "/jobs?status=failed"})
    assert login.headers["location"] == "/ops/due/jobs?status=failed"

    seen, to_visit = set(), {"/ops/due/"}
    while to_visit:
        seen.add(path := to_visit.pop())
        page = http.get(path)
        assert page.status_code == 200, path
        links = re.findall(r'(?:href|src)="([^"#]+)"', page.text)
        assert all(to.startswith("/ops/due/") for to in re.findall('action="(.*?)"', page.text))
        to_visit |= {link.replace("&amp;", "&") for link in links} - seen
    assert len(seen) > 30 and all(path.startswith("/ops/due/") for path in seen)
    assert http.get("/ops/due/api/openapi.json").json()["servers"] == [{"url": "/ops/due"}]
