import json

from support.pipeline import Pipeline, span


def test_rules_are_made_changed_and_controlled_by_tag(app, cli, clock):
    put = "rule put daily --task t --cron @daily --tz Europe/Berlin --tag eu --deadline 2h"
    upstream = "--after load --after rates --back load=6d --no-later rates"
    made = cli(*put.split(), *upstream.split(), "--params", '{"n": 1}')
    assert made.stdout.startswith(
        "Saved. Rule daily is active: it runs after 'load', and there is no"
    )
    shown = cli("rule", "show", "daily").stdout
    assert "load and 6d back, rates (no later window)" in shown

    changed = cli(
        "rule",
        "update",
        "daily",
        "--back",
        "rates=1d",
        "--no-live",
        "--remove",
        "deadline",
        "--json",
    )
    info = json.loads(changed.stdout)
    assert [info[name] for name in ("live", "deadline", "params")] == [False, None, {"n": 1}]
    assert [(u["back"], u["overlap"]) for u in info["upstream"]] == [(518400, True), (86400, False)]
    assert cli("rule", "pause", "--tag", "eu").stdout == "Paused 1 rule.\n"
    assert "No rule matches" in cli("rule", "list", "--health", "late").stdout
    for bad in ("rule delete", "rule put r --every 1h", "rule update daily --back lod=1d"):
        assert cli(*bad.split()).returncode == 2
    assert cli("rule", "delete", "--prefix", "d", "--json").stdout.split() == [
        "{",
        '"count":',
        "1",
        "}",
    ]


def test_coverage_is_drawn_in_the_rules_zone(app, cli, clock):
    lab = Pipeline(app, clock)
    lab.rule("load", cron="@daily", tz="Asia/Tokyo", live=False)
    lab.rule("top", cron="@daily", tz="Asia/Tokyo", live=False, after="load")
    lab.at("01-08 00:00")
    lab.failing.add(("top", "01-02 15:00"))
    lab.backfill(span("top", "01-01", "01-05"), upstream="fill")
    cli("rule", "mark-done", "top", "--start", "2027-01-06", "--end", "2027-01-07")
    lab.backfill(span("load", "01-02", "01-03"))

    shown = cli("rule", "show", "top").stdout
    assert "2027-01-01T00:00+09:00 to 2027-01-08T00:00+09:00 (Asia/Tokyo)\n█~✗█_█_\n" in shown
    listed = cli("rule", "windows", "top", "--start", "2026-01-01", "--end", "2027-01-04").stdout
    assert f"\n{'_' * 71}✗\n" in listed
    assert "ValueError: no" in listed and "its input has changed" in listed
    windows = json.loads(cli("rule", "windows", "top", "--json", "--limit", "2").stdout)
    assert [each["status"] for each in windows] == ["complete", "stale"]

    start = ["backfill", "start", "--rule", "top", "--start", "2027-01-07", "--end", "2027-02-01"]
    refused = cli(*start, "--dry-run")
    assert (refused.returncode, "lacks 2027-01-07T00:00+09:00" in refused.stderr) == (2, True)
    for last in ("--dry-run", "--no-wait"):
        assert "is left out" in cli(*start, "--upstream", "fill", last).stdout
