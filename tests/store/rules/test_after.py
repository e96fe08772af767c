"""`after` holds live, in backfills, across groups, in `fill_gaps` and in `run_now`."""

import pytest

from duetime import Conflict, InvalidInput, Upstream
from support.by_hand import HandWorker
from support.pipeline import short, span, utc

MODES = ["independent", "synchronized", "serial"]


def totals(info):
    return {each.rule_id: each.total for each in info.backfills}


def hours_read(lab):
    return [count for (rule, _), count in lab.inputs.items() if rule == "daily"]


@pytest.mark.parametrize("mode", MODES)
def test_a_backfill_over_the_same_dates_gives_each_local_day_all_its_hours(lab, mode):
    lab.load_and_daily("America/New_York", live=False)
    lab.at("01-10 00:00")
    info = lab.backfill(span("daily", "01-01", "01-04"), span("load", "01-01", "01-04"), mode=mode)
    assert (info.status, totals(info)) == ("complete", {"daily": 3, "load": 77})
    assert hours_read(lab) == [24, 24, 24]


def test_a_day_with_a_half_hour_offset_waits_for_the_hour_that_it_ends_in(lab):
    lab.load_and_daily("Asia/Kolkata")
    lab.at("01-04 18:00")
    lab.work_until("01-05 18:30", step="30m")
    assert (lab.starts("daily"), lab.get("daily").info().reason is None) == ([], False)
    lab.work_until("01-06 19:00", step="30m")
    assert (lab.starts("daily"), hours_read(lab)) == (["01-04 18:30", "01-05 18:30"], [25, 25])


def test_rules_deployed_in_the_afternoon_run_no_part_of_a_day(lab):
    lab.load_and_daily()
    lab.at("01-04 15:05")
    lab.work_until("01-06 00:05")
    assert (lab.starts("daily"), hours_read(lab)) == (["01-05 00:00"], [24])
    assert lab.gaps("daily") == [("01-04 00:00", "01-05 00:00", "lacks input from 'load'")]
    [window] = lab.get("daily").windows("2027-01-04", "2027-01-05")
    assert (window.status, "'load'" in window.reason) == ("missed", True)

    lab.backfill({"rule_id": "load", "start": "2027-01-04", "end": utc("01-04 15:00")})
    assert (hours_read(lab), lab.gaps("daily")) == ([24, 24], [])


@pytest.fixture
def one_hour_failed(lab):
    lab.load_and_daily()
    lab.failing.add(("load", "01-04 05:00"))
    lab.at("01-04 00:00")
    lab.work_until("01-05 01:00")
    lab.failing.clear()
    assert lab.starts("daily") == []
    return lab


@pytest.mark.parametrize("rule_ids", [["daily"], ["load"], None])
def test_filling_gaps_after_a_failed_hour_runs_the_whole_day_once(one_hour_failed, app, rule_ids):
    lab = one_hour_failed
    app.backfills.fill_gaps(rule_ids)
    lab.work()
    assert (lab.starts("daily"), hours_read(lab)) == (["01-04 00:00"], [24])
    assert (app.backfills.fill_gaps(), lab.gaps("load"), lab.gaps("daily")) == (None, [], [])


def test_run_now_and_a_group_of_its_own_are_refused_without_the_input(one_hour_failed, app):
    lab = one_hour_failed
    with pytest.raises(Conflict, match="'load', which lacks its input from 2027-01-04T05:00Z"):
        lab.get("daily").run_now()
    ways_out = '2027-01-04T05:00Z to 2027-01-04T06:00Z.*upstream="fill".*upstream="ignore"'
    for call in (app.backfills.start, app.backfills.plan):
        with pytest.raises(Conflict, match=ways_out):
            call([span("daily", "01-04", "01-05")])


@pytest.mark.parametrize(("upstream", "hours"), [("fill", 24), ("ignore", 23)])
def test_lacking_input_is_filled_or_ignored_on_request(one_hour_failed, upstream, hours):
    info = one_hour_failed.backfill(span("daily", "01-04", "01-05"), upstream=upstream)
    assert totals(info) == {"daily": 1} | ({"load": 1} if upstream == "fill" else {})
    assert (info.status, hours_read(one_hour_failed)) == ("complete", [hours])


def test_a_day_that_ran_without_an_hour_is_stale_once_that_arrives(one_hour_failed, app):
    lab = one_hour_failed
    lab.backfill(span("daily", "01-04", "01-05"), upstream="ignore")
    app.backfills.fill_gaps()
    lab.work()
    assert lab.gaps("daily") == [("01-04 00:00", "01-05 00:00", "stale")]


def test_a_day_runs_by_itself_once_its_hour_is_retried_or_marked(one_hour_failed):
    lab = one_hour_failed
    lab.get("load").mark_done(utc("01-04 05:00"), utc("01-04 06:00"))
    lab.work()
    assert (lab.starts("daily"), lab.gaps("daily"), lab.gaps("load")) == (["01-04 00:00"], [], [])


@pytest.mark.parametrize("mode", MODES)
def test_a_group_waits_for_the_group_that_supplies_it(lab, app, mode):
    lab.load_and_daily(live=False)
    lab.work()
    loading = app.backfills.start([span("load", "01-01", "01-03")], reverse=True)
    loading.pause()
    daily = app.backfills.start([span("daily", "01-01", "01-03")], mode=mode)
    app.worker().run(until_idle=True)
    assert (daily.info().status, lab.starts("daily")) == ("running", [])
    assert f"rule 'load' in group {loading.id}" in daily.info().reason
    loading.resume()
    lab.work()
    assert (daily.info().status, hours_read(lab)) == ("complete", [24, 24])


def test_a_group_whose_supplier_is_cancelled_fails_and_can_be_retried(lab, app):
    lab.load_and_daily(live=False)
    loading = app.backfills.start([span("load", "01-01", "01-02")])
    daily = app.backfills.start([span("daily", "01-01", "01-02")])
    loading.cancel()
    lab.work()
    assert (daily.info().status, lab.starts("daily")) == ("failed", [])
    app.backfills.start([span("load", "01-01", "01-02")])
    daily.retry()
    lab.work()
    assert (daily.info().status, hours_read(lab)) == ("complete", [24])


def test_ordered_groups_that_feed_each_other_with_later_windows_do_not_deadlock(lab, app):
    lab.rule("a", every="1h", live=False)
    lab.rule("b", cron="0 */2 * * *", tz="Asia/Kolkata", after="a", live=False)
    lab.rule("c", every="4h", after="b", live=False)
    lab.rule("other", every="30m", live=False)
    lab.backfill({"rule_id": "c", "start": "2026-12-31", "end": "2027-01-03"}, upstream="fill")
    first = app.backfills.start([span(each, "01-01", "01-03") for each in ("b", "other")], "serial")
    first.pause()
    second = app.backfills.start([span(each, "01-01", "01-02") for each in "ac"], "serial")
    first.resume()
    lab.work()
    assert (first.info().status, second.info().status) == ("complete", "complete")


def test_one_slow_hour_delays_the_day_and_the_month_and_drops_nothing(lab):
    lab.load_and_daily(start="2027-01-31")
    lab.rule("monthly", cron="@monthly", after="daily")
    lab.hanging.add(("load", "01-31 22:00"))
    lab.at("01-31 00:00")
    lab.work_until("02-01 01:00")
    assert (lab.starts("daily"), lab.get("daily").info().reason) == ([], "it waits for rule 'load'")
    lab.hanging.clear()
    lab.work()
    assert (hours_read(lab), lab.starts("monthly")) == ([24], ["01-01 00:00"])
    assert [(r.health, r.catch_up) for r in lab.app.rules.list()] == [("ok", "all")] * 3


@pytest.fixture
def averaged(lab):
    lab.load_and_daily(live=False, start="2027-01-01", end="2027-01-21")
    lab.rule("average", cron="@daily", after=Upstream("daily", back="6d"), live=False)
    lab.at("02-01 00:00")
    lab.get("load").mark_done("2027-01-01", "2027-01-21")
    assert lab.backfill(span("average", "01-01", "01-21"), upstream="fill").status == "complete"
    assert [lab.gaps(each) for each in ("load", "daily", "average")] == [[], [], []]
    lab.runs.clear()
    return lab


def test_a_day_that_is_run_again_makes_its_average_and_the_next_six_stale(averaged, app):
    lab = averaged
    lab.backfill(span("daily", "01-10", "01-11"))
    assert lab.gaps("average") == [("01-10 00:00", "01-17 00:00", "stale")]
    assert [w.status for w in lab.get("average").windows("2027-01-09", "2027-01-18")] == [
        "complete",
        *["stale"] * 7,
        "complete",
    ]
    app.backfills.fill_gaps()
    lab.work()
    assert (len(lab.starts("average")), lab.gaps("average")) == (7, [])


def test_staleness_goes_all_the_way_down_and_downstream_reruns_only_that(averaged):
    lab, hour = averaged, {"rule_id": "load", "start": utc("01-10 05:00")}
    lab.backfill(hour)
    assert lab.gaps("daily") == [("01-10 00:00", "01-11 00:00", "stale")]
    assert lab.gaps("average") == [("01-10 00:00", "01-17 00:00", "stale")]
    info = lab.backfill(hour, downstream=True)
    assert (info.status, totals(info)) == ("complete", {"load": 1, "daily": 1, "average": 7})
    assert [lab.gaps(each) for each in ("load", "daily", "average")] == [[], [], []]


def test_a_request_that_would_make_its_own_input_stale_names_the_rule_between(averaged, app):
    requests = [span("load", "01-10", "01-11"), span("average", "01-10", "01-11")]
    with pytest.raises(Conflict, match="runs after 'daily'"):
        app.backfills.start(requests)
    assert totals(averaged.backfill(*requests, upstream="fill"))["daily"] == 1


def test_a_run_whose_input_changes_under_it_ends_stale(averaged, app):
    lab = averaged
    lab.hanging.add(("daily", "01-10 00:00"))
    lab.backfill(span("daily", "01-10", "01-11"))
    lab.backfill({"rule_id": "load", "start": utc("01-10 05:00")})
    lab.hanging.clear()
    lab.work()
    assert lab.gaps("daily") == [("01-10 00:00", "01-11 00:00", "stale")]


def test_a_queued_run_whose_input_goes_stale_does_not_start(averaged, app):
    lab = averaged
    lab.hanging.add(("load", "01-20 05:00"))
    lab.backfill({"rule_id": "load", "start": utc("01-20 05:00")})
    job = lab.get("average").run_now()
    lab.worker.exchange(0, complete=list(lab.worker.held))
    lab.work()
    info = job.info()
    assert (info.status, info.attempts, info.errors[0].type) == ("cancelled", 0, "MissingInput")


def test_downstream_on_new_history_adds_what_has_all_its_input(lab):
    lab.load_and_daily(live=False)
    lab.rule("average", cron="@daily", after=Upstream("daily", back="1d"), live=False)
    info = lab.backfill(span("load", "01-01", "01-04"), downstream=True)
    assert (info.status, totals(info)) == ("complete", {"load": 72, "daily": 3, "average": 2})


def test_a_shorter_window_needs_the_last_longer_one_that_has_ended(lab):
    lab.rule("rates", cron="@daily", live=False)
    lab.rule("prices", every="6h", after="rates", live=False)
    lab.backfill(span("prices", "01-02", "01-03"), upstream="fill", mode="serial")
    assert [(run.rule_id, short(run.window_end)) for run in lab.runs] == [
        ("rates", "01-02 00:00"),
        *(("prices", f"01-02 {hour}:00") for hour in ("06", "12", "18")),
        ("rates", "01-03 00:00"),
        ("prices", "01-03 00:00"),
    ]


def test_without_overlap_no_later_window_is_needed(lab):
    lab.rule("load", every="1h", live=False)
    after = Upstream("load", overlap=False)
    lab.rule("daily", cron="@daily", tz="Asia/Kolkata", after=after, live=False)
    [_, load] = lab.backfill(span("daily", "01-02", "01-03"), upstream="fill").backfills
    assert (short(load.start), short(load.end)) == ("01-01 18:00", "01-02 18:00")


def test_a_day_whose_last_hour_is_still_open_is_left_out(lab, app):
    lab.load_and_daily("Asia/Kolkata", live=False)
    lab.at("01-04 18:45")
    plan = app.backfills.plan([span("daily", "01-03", "01-05")], upstream="fill")
    assert (len(plan["daily"]), short(plan["daily"].left_out.start)) == (1, "01-03 18:30")


def test_a_rule_that_asks_for_the_latest_keeps_up_with_input_that_lags(lab):
    lab.rule("load", every="1h", delay="150m")
    lab.rule("top", every="1h", after="load", catch_up="latest")
    lab.at("01-04 00:30")
    lab.work_until("01-04 05:30")
    assert lab.starts("top") == ["01-04 00:00", "01-04 01:00", "01-04 02:00"]


@pytest.mark.large
def test_many_readers_and_many_scattered_windows_all_go_stale(lab, app):
    lab.rule("load", cron="@daily", live=False)
    lab.work()
    lab.backfill(span("load", "01-01", "01-02"))
    for number in range(60):
        reader = app.rules.put(f"r{number}", task="load", every="1m", after="load", live=False)
        for minute in range(0, 2 if number else 600, 2):
            reader.mark_done(
                *(utc(f"01-02 {m // 60:02}:{m % 60:02}") for m in (minute, minute + 1))
            )
    lab.backfill(span("load", "01-01", "01-02"))
    assert [info.gap_count for info in app.rules.list("r")] == [300, *[1] * 59]


def test_a_cycle_across_two_apps_is_a_reason_until_it_is_broken(app, make_app, clock):
    other, mended = make_app(), make_app()
    app.rule(id="a", name="a", every="1h", after="b")(lambda: None)
    other.rule(id="b", name="b", every="1h", after="a")(lambda: None)
    mended.rule(id="b", name="b", every="1h")(lambda: None)
    HandWorker(app), HandWorker(other)
    assert ["cycle" in info.reason for info in app.rules.list()] == [True, True]
    with pytest.raises(InvalidInput, match="cycle"):
        app.backfills.start([span("a", "01-01", "01-02")])
    HandWorker(mended)
    assert [info.reason for info in app.rules.list()] == [None, None]
