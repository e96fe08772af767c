"""What a rule knows of its windows, and what backfills make of that."""

import asyncio
from datetime import date, timedelta

import pytest

from duetime import Conflict, InvalidInput, Span
from support.pipeline import DAY, HOUR, short, span, utc


def statuses(lab, rule_id, *bounds):
    return [window.status for window in lab.get(rule_id).windows(*bounds)]


def test_each_window_has_its_status_its_group_and_its_job(lab, app):
    lab.rule("r", cron="0 * * * *", tz="Asia/Tokyo")
    lab.failing.add(("r", "01-04 01:00"))
    lab.at("01-04 00:00")
    group = lab.backfill({"rule_id": "r", "start": utc("01-03 23:00")})
    for time in ("01:00", "02:00", "04:00"):
        lab.at(f"01-04 {time}")
    lab.get("r").pause()
    lab.at("01-04 05:00")
    lab.get("r").resume()
    lab.hanging.add(("r", "01-04 05:00"))
    lab.at("01-04 06:00")

    windows = list(lab.get("r").windows(utc("01-03 22:00"), utc("01-04 07:00")))
    assert " ".join(w.status for w in windows) == (
        "not_run complete complete failed missed complete paused running pending"
    )
    assert windows[0].start.isoformat() == "2027-01-04T07:00:00+09:00"
    assert [w.group_id for w in windows[1:3]] == [group.id, None]
    assert windows[3].reason == "ValueError: no"
    assert [app.jobs.get(windows[at].job_id).info().status for at in (3, 7)] == [
        "failed",
        "running",
    ]
    assert windows[5].job_id == lab.get("r").info().recent_runs[0].job_id
    assert statuses(lab, "r") == [w.status for w in windows[1:-1]]


def test_windows_come_in_pages_and_coverage_in_stretches(lab):
    lab.rule("r", every="1m", live=False)
    rule = lab.get("r")
    rule.mark_done("2020-01-01", "2027-01-02")
    windows = list(rule.windows("2027-01-01", "2027-01-03"))
    assert [w.status for w in windows] == ["complete"] * 1440 + ["not_run"] * 1440
    assert len({w.start for w in windows}) == 2880
    assert [(w.start.year, w.status) for w in rule.coverage()] == [
        (2020, "complete"),
        (2027, "not_run"),
    ]
    for bad in (("2027-01-02", "2027-01-01"), ("soon", None), (5, None)):
        with pytest.raises(InvalidInput):
            list(rule.windows(*bad))
    with pytest.raises(InvalidInput, match="cursor"):
        rule.windows().page("1e9")


def test_a_window_that_is_partly_covered_is_not_complete(lab):
    lab.rule("r", every="1h", live=False)
    lab.backfill({"rule_id": "r", "start": utc("01-01 00:30"), "end": utc("01-01 02:30")})
    assert statuses(lab, "r", "2027-01-01", utc("01-01 03:00")) == [
        "not_run",
        "complete",
        "not_run",
    ]


def test_neighbouring_windows_take_the_space_of_one_and_outlive_their_group(lab, app, stored):
    lab.rule("r", every="5m", live=False)
    group = lab.backfill(span("r", "01-01", "01-02"), concurrency=7, reverse=True)
    assert [len(stored.contents()[f"{kind}:r"]) for kind in ("covered", "origins")] == [1, 1]
    lab.at("03-01 00:00")
    assert list(app.backfills.list()) == []
    assert {(w.status, w.group_id) for w in lab.get("r").windows(None, "2027-01-02")} == {
        ("complete", group.id)
    }


@pytest.mark.parametrize("schedule", [{"every": "1h"}, {"cron": "0 * * * *"}])
def test_reading_changes_nothing(lab, app, stored, schedule):
    lab.rule("r", **schedule)
    lab.at("01-04 00:00")
    lab.worker.leave()
    lab.clock.advance("90d")
    before, rule = stored.contents(), lab.get("r")
    assert (len(rule.gaps()), rule.info().gap_count, rule.info().health) == (1, 1, "late")
    assert statuses(lab, "r")[-2:] == ["missed", "pending"]
    assert [info.id for info in app.rules.list(health="late")] == ["r"]
    app.backfills.plan([span("r", "01-01", "02-01")])
    assert stored.contents() == before


def test_a_delay_leaves_no_hole_between_a_backfill_and_the_first_live_window(lab):
    lab.rule("r", every="1h", delay="10m")
    lab.at("01-04 15:05")
    lab.backfill({"rule_id": "r", "start": utc("01-04 12:00"), "end": lab.clock.now})
    lab.at("01-04 15:10")
    assert lab.starts("r") == ["01-04 12:00", "01-04 13:00", "01-04 14:00"]


@pytest.mark.parametrize("was_complete", [False, True])
def test_a_window_that_fails_in_a_backfill_is_a_gap(lab, app, was_complete):
    lab.rule("r", every="1d", live=False)
    if was_complete:
        lab.backfill(span("r", "01-01", "01-04"))
    lab.failing.add(("r", "01-02 00:00"))
    group = lab.backfill(span("r", "01-01", "01-04"))
    assert lab.gaps("r") == [("01-02 00:00", "01-03 00:00", "failed")]
    assert app.stats.totals().rules_with_gaps == 1
    lab.failing.clear()
    app.backfills.get(group.id).retry()
    lab.work()
    assert (lab.gaps("r"), app.stats.totals().rules_with_gaps) == ([], 0)


def test_a_backfill_that_is_cancelled_before_it_runs_takes_no_coverage_away(lab, app):
    lab.rule("r", every="1d", live=False)
    lab.backfill(span("r", "01-01", "01-03"))
    app.backfills.start([span("r", "01-01", "01-04")]).cancel()
    assert statuses(lab, "r") == ["complete", "complete", "not_run"]


def test_mark_done_dismisses_a_gap_and_spares_a_due_run_but_none_to_come(lab):
    lab.rule("r", every="1h")
    lab.at("01-04 00:00")
    lab.at("01-04 04:00")
    lab.clock.set(utc("01-04 05:30"))
    lab.get("r").mark_done("2027-01-04", "2028-01-01")
    assert [w.status for w in lab.get("r").coverage(None, utc("01-04 06:00"))] == [
        "complete",
        "pending",
    ]
    lab.at("01-04 06:00")
    assert (lab.gaps("r"), lab.starts("r")) == ([], ["01-04 03:00", "01-04 05:00"])
    with pytest.raises(InvalidInput, match="only the past"):
        lab.get("r").mark_done("2027-02-01", "2027-03-01")
    with pytest.raises(InvalidInput, match="empty"):
        lab.get("r").mark_done("2027-01-04", "2027-01-04")


@pytest.mark.parametrize("live", [True, False])
def test_from_its_start_a_rule_is_responsible_and_every_counts_from_there(lab, app, live):
    lab.rule("r", every="7h", start=utc("01-03 01:00"), live=live)
    lab.at("01-04 00:00")
    assert lab.gaps("r") == [("01-03 01:00", "01-03 22:00", "missed")]
    assert statuses(lab, "r", utc("01-03 00:00"), utc("01-03 02:00")) == ["not_run", "missed"]
    app.backfills.fill_gaps()
    lab.work()
    lab.at("01-04 05:00")
    assert lab.starts("r") == ["01-03 01:00", "01-03 08:00", "01-03 15:00", *["01-03 22:00"] * live]
    assert lab.gaps("r") == [("01-03 22:00", "01-04 05:00", "missed")] * (not live)


def test_a_rule_runs_from_a_start_in_the_future_until_its_end(lab, app):
    lab.rule("r", cron="@daily", tz="Europe/Berlin", start=date(2027, 1, 6), end="2027-01-08")
    lab.at("01-04 00:00")
    assert lab.get("r").info().next_run_at == utc("01-06 23:00")
    with pytest.raises(Conflict, match="since its start"):
        lab.get("r").run_now()
    lab.work_until("01-12 00:00", step="1d")
    info = lab.get("r").info()
    assert lab.starts("r") == ["01-05 23:00", "01-06 23:00"]
    assert (info.next_run_at, info.health, info.reason) == (None, "ok", "it has reached its end")
    assert len(app.backfills.plan([span("r", "01-06", "01-11")])["r"]) == 2
    with pytest.raises(InvalidInput, match="ended"):
        app.backfills.plan([span("r", "01-09", "01-11")])


def test_moving_the_start_moves_what_counts_as_a_gap(lab, app):
    lab.work()
    rule = app.rules.put("r", task="t", every="1d", start="2027-01-02")
    for minute in range(0, 60, 2):
        rule.mark_done(utc(f"01-01 00:{minute:02}"), utc(f"01-01 00:{minute + 1:02}"))
    rule.update(start="2026-12-31")
    lab.work()
    assert (len(rule.gaps()), lab.gaps("r")[0][0]) == (31, "12-31 00:00")
    rule.update(start="2027-01-03")
    assert lab.gaps("r") == [("01-03 00:00", "01-04 00:00", "missed")]


def test_the_window_after_a_skipped_date_covers_its_time(lab, app):
    lab.rule("r", cron="0 6 * * *", tz="Europe/Berlin", skip=["2027-01-05", date(2027, 1, 6)])
    lab.at("01-04 12:00")
    lab.work_until("01-08 12:00", step="1d")
    assert [run.window_end - run.window_start for run in lab.runs] == [3 * DAY, DAY]
    plan = app.backfills.plan([span("r", "01-05", "01-08")])["r"]
    assert ([e.run_at for e in plan], lab.gaps("r")) == ([r.window_end for r in lab.runs], [])


def test_one_stuck_rule_holds_up_the_filling_of_no_other(lab, app):
    for rule_id in ("stuck", "fine"):
        lab.rule(rule_id, every="1h", start="2027-01-03")
    lab.hanging.add(("stuck", "01-03 00:00"))
    lab.work()
    app.backfills.fill_gaps()
    lab.work()
    assert (lab.gaps("fine"), len(lab.gaps("stuck"))) == ([], 1)


def test_gaps_are_filled_while_those_of_another_rule_are_being_filled(lab, app):
    for rule_id in "ab":
        lab.rule(rule_id, every="1h", start="2027-01-03")
    lab.rule("c", every="1d", start="2027-01-03", after="a")
    lab.work()
    first, second = app.backfills.fill_gaps(["a"]), app.backfills.fill_gaps()
    assert [each.rule_id for each in second.info().backfills] == ["b", "c"]
    assert app.backfills.fill_gaps() is None
    lab.work()
    assert [lab.gaps(each) for each in "abc"] == [[], [], []]
    assert [info.id for info in app.backfills.list(rule_id="a")] == [first.id]


def test_a_backfill_into_the_future_shows_what_ran_and_what_is_left_out(lab, app):
    lab.rule("r", every="1d", live=False)
    lab.rule("monthly", cron="@monthly", live=False)
    requests = [span(each, "01-01", "02-01") for each in ("r", "monthly")]
    plan = app.backfills.plan(requests)
    assert (len(plan["r"]), plan["r"].left_out) == (3, Span(utc("01-04"), utc("02-01")))
    assert (len(plan["monthly"]), "left out" in repr(plan["monthly"])) == (0, True)
    info = lab.backfill(*requests)
    ran, idle = info.backfills
    assert (info.status, short(ran.end), ran.total, idle.total) == ("complete", "01-04 00:00", 3, 0)
    assert ran.left_out == plan["r"].left_out


def test_a_failed_group_is_retried_after_a_rule_that_had_succeeded_is_deleted(lab, app):
    lab.rule("r", every="1d", live=False)
    app.rules.put("gone", task="r", every="1d", live=False)
    lab.failing.add(("r", "01-01 00:00"))
    group = lab.backfill(span("gone", "01-01", "01-03"), span("r", "01-01", "01-03"))
    lab.get("gone").delete()
    lab.failing.clear()
    app.backfills.get(group.id).retry()
    lab.work()
    assert app.backfills.get(group.id).info().status == "complete"


def test_missing_only_leaves_out_what_is_complete(lab):
    lab.rule("r", every="1h", live=False)
    request = {"rule_id": "r", "start": utc("01-01 00:30"), "end": utc("01-01 04:30")}
    lab.failing.add(("r", "01-01 02:30"))
    lab.backfill(request)
    lab.failing.clear()
    for expected in (["01-01 02:30"], []):
        lab.runs.clear()
        assert (lab.backfill(request, missing_only=True).status, lab.starts("r")) == (
            "complete",
            expected,
        )


@pytest.mark.parametrize(
    ("spans", "windows"),
    [([(6, 9), (0, 2)], 5), ([(0, 4), (2, 6)], 6), ([(0, 6), (1, 2)], 6), ([(0, 2), (1.5, 3)], 3)],
)
def test_the_ranges_of_a_rule_that_is_named_twice_are_merged(lab, spans, windows):
    lab.rule("r", every="1h", live=False)
    first = utc("01-01")
    items = [{"rule_id": "r", "start": first + a * HOUR, "end": first + b * HOUR} for a, b in spans]
    [backfill] = lab.backfill(*items).backfills
    assert (backfill.total, len(set(lab.starts("r")))) == (windows, windows)


def test_run_actions_reaches_the_run_and_the_rules_that_are_added(lab, app):
    lab.load_and_daily(live=False)
    lab.backfill(span("daily", "01-01", "01-02") | {"run_actions": False}, upstream="fill")
    lab.backfill(span("daily", "01-01", "01-02"))
    assert [run.run_actions for run in lab.runs] == [False] * 25 + [True]
    quiet = span("load", "01-02", "01-03") | {"run_actions": False}
    for bad in ([quiet, span("load", "01-01", "01-02")], [quiet | {"run_actions": "no"}]):
        with pytest.raises(InvalidInput, match="run_actions"):
            app.backfills.start(bad)


def test_async_twins(lab, app):
    async def main():
        rule = await app.rules.aput("r", task="t", every="1d", tags=["x"])
        await rule.amark_done("2027-01-01", "2027-01-03")
        await rule.aupdate(delay="1m")
        assert [w.status async for w in rule.awindows("2027-01-02", "2027-01-03")] == ["complete"]
        assert (await rule.acoverage())[0].end == utc("01-03")
        assert (await rule.ainfo()).delay == timedelta(minutes=1)
        changes = (app.rules.apause, app.rules.aresume, app.rules.adelete)
        assert [await change(tag="x") for change in changes] == [1, 1, 1]

    asyncio.run(main())
