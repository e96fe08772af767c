"""Rules that change while they have runs, groups and gaps."""

import pytest

from support.pipeline import span, utc


@pytest.fixture
def top(lab, app):
    lab.rule("load", every="1h", live=False)
    lab.work()
    return app.rules.put("top", task="load", cron="@daily", live=False)


def test_runs_that_were_queued_or_had_failed_before_it_need_a_new_input(lab, app, top):
    lab.failing.add(("top", "01-03 00:00"))
    failed = top.run_now()
    lab.work()
    group = app.backfills.start([span("top", "01-01", "01-03")], concurrency=2)
    top.update(after="load")
    failed.retry()
    lab.runs.clear()
    lab.work()
    assert (lab.runs, group.info().status, failed.info().status) == ([], "failed", "cancelled")
    top.update(after=None)
    lab.failing.clear()
    failed.retry()
    lab.work()
    assert failed.info().status == "complete"


@pytest.mark.parametrize("change", [{"after": {"rule_id": "load", "back": "1d"}}, {"every": "6h"}])
def test_a_run_under_way_ends_stale_if_its_rule_comes_to_read_something_else(lab, top, change):
    top.update(after="load")
    lab.hanging.add(("top", "01-02 00:00"))
    lab.backfill(span("top", "01-02", "01-03"), upstream="fill")
    top.update(**change)
    lab.hanging.clear()
    lab.work()
    assert lab.gaps("top") == [("01-02 00:00", "01-03 00:00", "stale")]


def test_a_queued_run_outlasts_the_timetables_that_its_check_needs(lab, top, stored):
    top.update(after="load")
    lab.get("load").mark_done("2027-01-01", "2027-01-04")
    job = top.run_now()
    stored.client.unlink(stored.prefix + "timetables")
    assert lab.worker.exchange_once() == {}
    stored.client.unlink(stored.prefix + "timetables")
    assert list(lab.worker.exchange_once()) == [job.id]


def test_a_group_stops_waiting_for_input_that_its_rule_no_longer_has(lab, app, top):
    top.update(after="load")
    app.backfills.start([span("load", "01-01", "01-02")]).pause()
    group = app.backfills.start([span("top", "01-01", "01-02")])
    lab.work()
    top.update(after=None)
    lab.work()
    assert group.info().status == "complete"


@pytest.mark.parametrize("mode", ["independent", "synchronized"])
def test_what_is_run_before_a_start_is_still_waited_for_and_still_makes_stale(lab, mode):
    lab.load_and_daily(live=False, start="2027-01-04")
    lab.backfill(span("daily", "01-01", "01-02"), span("load", "01-01", "01-02"), mode=mode)
    assert lab.inputs["daily", "01-01 00:00"] == 24
    lab.backfill({"rule_id": "load", "start": "2027-01-01"})
    assert lab.gaps("daily") == [("01-01 00:00", "01-02 00:00", "stale")]


def test_gaps_end_with_the_rule_and_come_back_if_it_is_to_go_on(lab, app, top):
    top.update(after="load", start="2027-01-01")
    lab.backfill(span("top", "01-01", "01-03"), upstream="fill")
    top.update(end="2027-01-02")
    lab.backfill(span("load", "01-02", "01-03"))
    assert (lab.gaps("top"), app.backfills.fill_gaps()) == ([], None)
    top.update(end=None)
    assert lab.gaps("top") == [("01-02 00:00", "01-04 00:00", "missed")]


def test_a_new_date_to_skip_drops_no_window_that_waits(lab, app):
    lab.rule("load", every="1d")
    lab.hanging.add(("load", "01-04 00:00"))
    top = app.rules.put("top", task="load", cron="@daily", after="load")
    lab.at("01-04 00:00")
    lab.at("01-05 01:00")
    top.update(skip=["2027-12-25"])
    lab.hanging.clear()
    lab.work()
    assert (lab.starts("top"), lab.gaps("top")) == (["01-04 00:00"], [])


def test_a_script_that_has_changed_replaces_the_rule_that_only_it_had_stored(lab, app, make_app):
    earlier = make_app()
    earlier.rule(id="daily", name="daily", cron="@daily", live=False)(lambda: None)
    earlier.rules.get("daily")
    lab.load_and_daily(live=False)
    info = lab.backfill(span("daily", "01-01", "01-02"), upstream="fill")
    assert (info.status, lab.inputs["daily", "01-01 00:00"]) == ("complete", 24)


def test_a_window_past_its_deadline_is_late_while_its_belated_run_hangs(lab):
    lab.rule("load", every="1d", live=False)
    lab.rule("top", every="1d", after="load", deadline="2h")
    lab.hanging.add(("top", "01-04 00:00"))
    lab.at("01-04 00:00")
    lab.at("01-05 03:00")
    lab.backfill(span("load", "01-04", "01-05"))
    assert (lab.starts("top"), lab.get("top").info().health) == (["01-04 00:00"], "late")


def test_marking_the_last_failure_as_done_ends_failing(lab):
    lab.rule("r", every="1h", start="2027-01-03")
    lab.failing.add(("r", "01-04 00:00"))
    lab.at("01-04 00:00")
    lab.at("01-04 01:00")
    lab.get("r").mark_done("2027-01-04", utc("01-04 01:00"))
    assert lab.get("r").info().health == "gaps"
