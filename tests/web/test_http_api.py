import json
import math
import re
from urllib.parse import quote

import pytest
from web_support import MARKUP, TWO_DAYS, drain, problem, strict

from duetime import current
from duetime.web import create_app


def test_a_backfill_is_planned_started_and_followed(app, http, broken):
    plan = http.post("/api/backfills?mode=synchronized&dry_run=true", json=TWO_DAYS)
    assert plan.status_code == 200
    assert http.get("/api/backfills").json() == {"items": [], "next_cursor": None}

    started = http.post("/api/backfills?mode=synchronized", json=TWO_DAYS)
    group = started.json()
    assert (started.status_code, group["mode"], group["status"]) == (201, "synchronized", "running")
    for backfill in group["backfills"] + plan.json()["backfills"]:
        assert [(e["run_at"], e["status"], e["interval"]) for e in backfill["schedule"]] == [
            (f"2023-03-{at}:00:00.000Z", "pending", "12h")
            for at in ("13T12", "14T00", "14T12", "15T00")
        ]
    assert group["id"] in problem(http.post("/api/backfills", json=TWO_DAYS), 409)

    path = f"/api/backfills/{group['id']}"
    assert http.post(f"{path}/pause").json()["status"] == "paused"
    assert http.post(f"{path}/resume").json()["status"] == "running"
    broken.add("03-14 00")
    drain(app)
    entries = http.get(f"{path}/schedule?rule_id=1&limit=1&cursor=1").json()
    assert (entries["items"][0]["status"], entries["next_cursor"]) == ("failed", "2")
    broken.clear()
    http.post(f"{path}/retry")
    drain(app)
    assert http.get(path).json()["status"] == "complete"


def test_a_long_backfill_answers_with_its_first_entries(http, broken):
    request = [{"rule_id": "1", "start": "2000-01-01", "end": "2020-01-01"}]
    group = http.post("/api/backfills", json=request).json()
    assert (group["backfills"][0]["total"], len(group["backfills"][0]["schedule"])) == (14610, 1000)
    assert http.post(f"/api/backfills/{group['id']}/cancel").json()["status"] == "cancelled"


def test_a_job_from_enqueue_to_delete(app, http, broken):
    call = {"task": "echo", "kwargs": {"value": 7}, "key": "seven"}
    first, again = http.post("/api/jobs", json=call), http.post("/api/jobs", json=call)
    assert (first.status_code, first.json()["id"]) == (201, again.json()["id"])
    path = f"/api/jobs/{first.json()['id']}"
    assert "not ended" in problem(http.delete(path), 409)
    assert http.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert http.post(f"{path}/retry").json()["status"] == "ready"
    drain(app)
    assert http.get(path).json()["result"] == 7
    assert http.delete(path).json() == {"deleted": 1}
    assert "no job" in problem(http.get(path), 404)


def test_arrays_are_enqueued_whole_listed_in_pages_and_changed_by_filter(http):
    calls = [{"task": "echo", "args": [n]} for n in range(150)]
    assert "Item 151" in problem(http.post("/api/jobs", json=[*calls, {"task": 1}]), 400)
    few, many = (http.post("/api/jobs", json=part).json() for part in (calls[:2], calls[2:]))
    assert ([job["args"] for job in few], list(many[0])) == ([[0], [1]], ["id"])

    first = http.get("/api/jobs").json()
    second = http.get("/api/jobs", params={"cursor": first["next_cursor"]}).json()
    listed = [job["id"] for job in first["items"] + second["items"]]
    assert (sorted(listed), second["next_cursor"]) == (sorted(j["id"] for j in few + many), None)

    assert "which jobs" in problem(http.post("/api/jobs/cancel"), 400)
    assert "'task'" in problem(http.post("/api/jobs/cancel?status=ready&tsak=other"), 400)
    assert "no body" in problem(http.post("/api/jobs/cancel?status=ready", json={"task": "x"}), 400)
    assert http.post("/api/jobs/cancel?task=echo").json() == {"cancelled": 150}
    assert http.post("/api/jobs/retry?status=cancelled").json() == {"retried": 150}


def test_rules_and_queues_may_have_any_name(app, http, broken):
    app.rules.put(MARKUP, task="window", every="1d", queue=MARKUP)
    rule, queue = (f"/api/{kind}/{quote(MARKUP, safe='')}" for kind in ("rules", "queues"))
    assert http.get(rule).json()["id"] == MARKUP
    assert http.post(f"{rule}/pause").json()["status"] == "paused"
    assert http.post(f"{rule}/resume").json()["status"] == "active"
    assert http.post(f"{rule}/run").json()["queue"] == MARKUP
    assert http.post(f"{queue}/pause").json() == {"name": MARKUP, "paused": True}
    assert [(q["name"], q["paused"]) for q in http.get("/api/queues").json()["items"]] == [
        (MARKUP, True)
    ]
    assert http.post(f"{queue}/resume").json()["paused"] is False
    assert http.post(f"{queue}/clear").json()["cancelled"] == 1
    assert http.delete(rule).json() == {"deleted": MARKUP}
    assert [each["id"] for each in http.get("/api/rules").json()["items"]] == ["1", "2"]


def test_gaps_are_listed_and_filled(app, http, gap):
    assert http.get("/api/rules/hourly/gaps").json()["items"] == [
        {"start": "2027-01-04T00:00:00.000Z", "end": "2027-01-04T04:00:00.000Z", "reason": "missed"}
    ]
    assert http.post("/api/backfills/fill-gaps?rule_id=hourly").status_code == 201
    drain(app)
    again = http.post("/api/backfills/fill-gaps")
    assert (again.status_code, again.json()) == (200, None)


def test_the_doctor_answers_as_in_python(app, http):
    names = [check["name"] for check in http.get("/api/doctor").json()]
    assert names and names == [check.name for check in app.doctor()]


def test_a_time_needs_a_zone(app, http, broken):
    def backfill(start):
        return http.post("/api/backfills", json=[{"rule_id": "1", "start": start}])

    def job(at):
        return http.post("/api/jobs", json={"task": "echo", "args": [1], "at": at})

    for send in (job, backfill):
        assert '"2026-02-24T19:23:00Z"' in problem(send("2026-02-24 19:23"), 400)
    assert not [*app.jobs.list(), *app.backfills.list()]
    assert job("2126-02-24T19:23+01:00").json()["due_at"] == "2126-02-24T18:23:00.000Z"
    started = backfill("2026-02-24T19:23+01:00").json()
    assert started["backfills"][0]["start"] == "2026-02-24T18:23:00.000Z"


def test_odd_values_stay_strict_json_and_every_page_loads(app, http, broken):
    shown = [
        (math.nan, "NaN"), (math.inf, "Infinity"), (-math.inf, "-Infinity"),
        (b"\xff\x00\x89", "/wCJ"), ("a\x00b", "a\x00b"), ("żółw🐢", "żółw🐢"),
    ]  # fmt: skip

    @app.task(name="surrogate", retries=0)
    def surrogate():
        raise ValueError("\ud83d")

    jobs = [app.enqueue("echo", [value]) for value, _ in shown]
    drain(app)
    broken.update(repr(value) for value, _ in shown)
    failures = [surrogate.enqueue(), *(app.enqueue("echo", [value]) for value, _ in shown)]
    drain(app)

    for job, (_, expected) in zip(jobs, shown, strict=True):
        info = strict(http.get(f"/api/jobs/{job.id}"))
        assert (info["args"], info["result"]) == ([expected], expected)
    assert len(strict(http.get("/api/jobs?status=failed"))["items"]) == len(failures)
    for path in ("/jobs", *(f"/jobs/{job.id}" for job in jobs + failures)):
        page = http.get(path)
        assert page.status_code == 200 and "\0" not in page.content.decode()
    assert all(text in http.get("/jobs").text for text in ("NaN", "żółw🐢", "\\ud83d", "a\\x00b"))

    sent = http.post("/api/jobs", content='{"task": "echo", "args": [NaN]}')
    assert strict(sent)["args"] == ["NaN"]
    problem(http.post("/api/jobs", content=r'{"task": "echo", "args": ["\ud83d"]}'), 400)


def test_bad_bodies_are_refused(app, http, broken):
    for path in ("/api/jobs", "/api/backfills"):
        for body in (b"", b"{", b"\xff", b"7", b"[7]", b"{}", b"[" * 100_000, b"9" * 9000):
            assert problem(http.post(path, content=body), 400)
    deep = '{"task": "echo", "args": ' + "[" * 300 + "]" * 300 + "}"
    assert "deep" in problem(http.post("/api/jobs", content=deep), 400)
    assert not list(app.jobs.list())


def test_no_value_of_any_field_breaks_the_server(http, broken):
    values = [None, True, -1, 1e308, 10**30, "", "\0", "\ud83d", [], [[]], {}, {"a": []}]
    schemas = http.get("/api/openapi.json").json()["components"]["schemas"]
    job, backfill = {"task": "echo", "key": "k"}, {"rule_id": "1", "start": "2023-03-13"}
    for value in values:
        sent = [("/api/jobs", job | {name: value}) for name in schemas["NewJob"]["properties"]]
        sent += [("/api/jobs", job | {"limit": {n: value}}) for n in schemas["Limit"]["properties"]]
        for name in schemas["NewBackfill"]["properties"]:
            sent.append(("/api/backfills?dry_run=true", [backfill | {name: value}]))
        for path, body in sent:
            assert http.post(path, content=json.dumps(body)).status_code < 500, body


def test_no_value_of_any_parameter_breaks_the_server(http):
    for path, methods in http.get("/api/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            names = [each["name"] for each in operation["parameters"] if each["in"] == "query"]
            for text in ("%00%ff", "9" * 5000):
                for query in ("", *(f"{name}={text}" for name in names)):
                    url = f"{re.sub('{.*}', text, path)}?{query}"
                    assert http.request(method, url).status_code < 500, url
    assert problem(http.get("/api/nothing"), 404) and problem(http.put("/api/jobs"), 405)


def test_a_large_body_is_refused_with_or_without_its_length(http):
    chunks = [b" " * 2**20] * 17
    for content in (b"".join(chunks), iter(chunks)):
        assert "16,777,216" in problem(http.post("/api/jobs", content=content), 413)


def test_openapi_describes_what_is_answered(http, broken):
    response = http.get("/api/openapi.json")
    schemas = response.json()["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", response.text)) == set(schemas)
    for name, record in {
        "JobInfo": http.post("/api/jobs", json={"task": "echo"}).json(),
        "StartedGroup": http.post("/api/backfills", json=TWO_DAYS).json(),
        "RuleInfoPage": http.get("/api/rules").json(),
        "Totals": http.get("/api/stats").json(),
    }.items():
        assert list(schemas[name]["properties"]) == list(record)
    assert schemas["QueueInfo"]["properties"]["lateness"]["type"] == "number"
    assert schemas["NewJob"]["required"] == ["task"]


@pytest.mark.own_server
def test_an_outage_is_a_503_that_shows_no_password(serve, make_app, server):
    url = server.url.replace("://", "://app:p%40ss%2Fw%23rd@")
    http = serve(create_app(make_app(url, request_timeout="100ms"), auth=None))
    server.stop()
    answers = [http.get(path) for path in ("/api/jobs", "/metrics", "/healthz", "/", "/jobs")]
    server.start()
    assert {answer.status_code for answer in answers} == {503}
    assert str(server.port) in problem(answers[0], 503)
    assert str(server.port) not in problem(answers[2], 503)
    assert not any(re.search("p%40ss|p@ss", answer.text) for answer in answers)


def test_a_job_is_run_now_and_says_why_it_has_no_result(app, http):
    app.task(name="odd")(lambda: object())
    body = {"task": "odd", "delay": "1h", "retries": 0, "timeout": "1m", "give_up_after": "1h"}
    path = f"/api/jobs/{http.post('/api/jobs', json=body).json()['id']}"
    assert http.post(f"{path}/run-now").json()["status"] == "ready"
    drain(app)
    job = http.get(path).json()
    assert job["status"] == "complete" and "cannot be stored" in job["result_error"]


def test_signals_steps_and_flow_options(app, http):
    app.task(name="flow", ordered_by="mail.to")(
        lambda mail: [current().receive("a"), current().receive(MARKUP)]
    )
    drain(app)  # a job by name is in its line at once if a worker has declared the task
    limits = [{"rate": "9/s"}, {"concurrency": 1, "per": "mail.to"}]
    body = {"task": "flow", "kwargs": {"mail": {"to": "ada"}}, "key": 7, "limit": limits}
    first, second = http.post("/api/jobs", json=[body, body | {"key": 8}]).json()
    assert second["waiting_for"] == "an earlier job in its line"
    path = f"/api/jobs/{first['id']}"
    assert http.post(f"{path}/signal", json={"name": "a", "value": [1]}).json() == {
        "delivered": True
    }
    drain(app)
    assert [step["outcome"] for step in http.get(path).json()["steps"]] == ["done", None]
    assert MARKUP not in (page := http.get(f"/jobs/{first['id']}").text) and "receive" in page
    for key, delivered in ((9, False), (7, True)):
        answer = http.post("/api/jobs/signal", json={"task": "flow", "key": key, "name": MARKUP})
        assert answer.json() == {"delivered": delivered}
    drain(app)
    assert http.get(path).json()["result"] == [[1], None]
    assert "key, name, task" in problem(http.post("/api/jobs/signal", json={"name": "a"}), 400)
    assert "'value'" in problem(http.post(f"{path}/signal", json={"name": "a", "valeu": 1}), 400)
