"""Rules over HTTP, on the dashboard and in the metrics."""

import pytest
from web_support import drain, problem


def test_a_rule_is_made_changed_and_read(app, http, broken, clock):
    body = {
        "task": "window",
        "cron": "@daily",
        "tz": "Europe/Berlin",
        "after": ["1", {"rule_id": "2", "back": "1d"}],
        "start": "2027-01-02",
        "skip": ["2027-12-25"],
        "tags": ["eu"],
    }
    made = http.put("/api/rules/team%2Fdaily", json=body).json()
    assert (made["id"], made["health"], made["skip"]) == ("team/daily", "gaps", ["2027-12-25"])
    assert made["upstream"][1] == {"rule_id": "2", "back": 86400.0, "overlap": True}

    changed = http.patch("/api/rules/team/daily", json={"after": None, "delay": 60}).json()
    assert (changed["after"], changed["delay"], changed["tags"]) == ([], 60, ["eu"])
    http.post("/api/rules/team/daily/mark-done?start=2027-01-02&end=2027-01-03")
    path = "/api/rules/team/daily/windows?start=2026-12-31&end=2027-01-04"
    for query, expected in [
        ("", ["not_run", "not_run", "complete", "missed"]),
        ("&merged=true", ["not_run", "complete", "missed"]),
    ]:
        assert [w["status"] for w in http.get(path + query).json()["items"]] == expected

    listed = http.get("/api/rules?tag=eu&health=gaps").json()["items"]
    assert [rule["id"] for rule in listed] == ["team/daily"]
    for method, path in [("POST", "/pause"), ("POST", "/resume"), ("DELETE", "")]:
        assert http.request(method, f"/api/rules{path}?tag=eu").json() == {"count": 1}
    assert "tag or the prefix" in problem(http.delete("/api/rules"), 400)
    problem(http.patch("/api/rules/team/daily", json={}), 404)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "must be an object"),
        ({"every": "1h"}, "task must be given"),
        ({"task": "t", "evry": "1h"}, "Did you mean 'every'"),
        ({"task": "t", "every": "1h", "rule_id": "other"}, "not an option"),
        ({"task": {}, "every": "1h"}, "task"),
        ({"task": "t", "every": "1h", "after": [{"back": "1d"}]}, "after"),
        ({"task": "t", "every": "1h", "after": [[]]}, "after"),
        ({"task": "t", "every": "1h", "params": [1]}, "params"),
        ({"task": "t", "every": "1h", "start": 5}, "start"),
        ({"task": "t", "every": "1h", "on_late": 5, "deadline": 9}, "on_late"),
        ({"task": "t", "cron": "@daily", "tz": ["UTC"]}, "time zone"),
        ({"task": "t", "cron": "@daily", "skip": 5}, "skip"),
    ],
)
def test_a_bad_rule_is_refused(http, body, cause):
    assert cause in problem(http.put("/api/rules/r", json=body), 400)
    assert http.get("/api/rules").json()["items"] == []


def test_a_backfill_follows_its_dependencies(app, http, broken, clock):
    http.put("/api/rules/top", json={"task": "window", "every": "1d", "after": "1", "live": False})
    request = [{"rule_id": "top", "start": "2027-01-03", "end": "2027-01-09"}]
    assert "lacks 2027-01-03T00:00Z" in problem(http.post("/api/backfills", json=request), 409)
    plan = http.post("/api/backfills?upstream=fill&dry_run=true", json=request).json()["backfills"]
    assert [(b["total"], b["left_out"] and b["left_out"]["start"]) for b in plan] == [
        (1, "2027-01-04T00:00:00.000Z"),
        (2, None),
    ]
    group = http.post("/api/backfills?upstream=fill", json=request).json()
    drain(app)
    assert http.get("/api/backfills?rule_id=1").json()["items"][0]["id"] == group["id"]
    assert http.get("/api/backfills?rule_id=2").json()["items"] == []

    again = [{"rule_id": "1", "start": "2027-01-03"}]
    for option, totals in [("missing_only", [0]), ("downstream", [1, 1])]:
        group = http.post(f"/api/backfills?{option}=true", json=again).json()
        assert [each["total"] for each in group["backfills"]] == totals
        assert http.get(f"/backfills/{group['id']}").status_code == 200


def test_the_pages_fill_gaps_runs_the_input_first(app, http, broken, clock):
    app.rules.put("top", task="window", every="1d", after="1")
    clock.advance("1d")
    drain(app)
    page = http.get("/rule?id=top").text
    assert "lacks input from" in page and 'class="missed"' in page
    http.post("/gaps?id=top")
    drain(app)
    assert [len(list(app.jobs.list(rule_id=each))) for each in ("1", "top")] == [2, 1]
    assert 'class="missed"' not in http.get("/rule?id=top").text


def test_the_metrics_name_a_hundred_unhealthy_rules_and_the_worst_first(app, http, broken, clock):
    for number in range(120):
        app.rules.put(f"gaps-{number}", task="window", every="1d", start="2027-01-01")
    app.rules.put('z"late', task="window", every="1m")
    clock.advance("5m")
    lines = [line for line in http.get("/metrics").text.splitlines() if line[0] != "#"]
    named = [line for line in lines if line.startswith("duetime_rule_unhealthy")]
    assert (len(named), 'health="late",rule="z\\"late"' in named[0]) == (100, True)
    assert any(line.startswith("duetime_rules_late") and line.endswith(" 1.0") for line in lines)
