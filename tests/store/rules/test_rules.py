import asyncio
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from uuid import UUID

import pytest

from duetime import App, Conflict, InvalidInput, NotFound, Run
from support.by_hand import HandWorker
from support.waiting import wait_until


def at(time):
    return datetime.fromisoformat(f"2027-01-04T{time}Z")


def hhmm(moment):
    return moment.astimezone(UTC).strftime("%H:%M")


def gaps_of(app, rule_id):
    return [(hhmm(gap.start), hhmm(gap.end), gap.reason) for gap in app.rules.get(rule_id).gaps()]


@pytest.fixture
def runs():
    return []


@pytest.fixture
def declare(app, runs):
    """Declares a rule that notes "id window-end", and fails the windows in `failing`."""

    def declare(rule_id, failing=(), on=app, **options):
        def body(run: Run):
            if hhmm(run.window_end) in failing:
                raise ValueError
            runs.append(f"{rule_id} {hhmm(run.window_end)}")

        on.rule(id=rule_id, name=f"rule.{rule_id}", **{"retries": 0} | options)(body)

    return declare


@pytest.fixture
def work_at(app, clock):
    def work(*times, on=app):
        for time in times:
            clock.set(at(time))
            on.worker().run(until_idle=True)

    return work


def test_each_window_fires_once_however_many_workers_run(app, supervised, ledger, clock):
    supervised("--processes", "3").wait_for_output("is ready", times=3)
    for count in range(1, 6):
        clock.advance("12h")
        wait_until(lambda n=count: len(app.rules.get("1").info().recent_runs) == n)
    ends = [run_at for rule_id, run_at in ledger.labels("start") if rule_id == "1"]
    assert len(ends) == len(set(ends)) == 5


def test_a_rule_does_not_drift_with_its_tasks_duration(app, clock):
    due = []

    slow = app.rule(every="1s")(lambda: None)
    worker = HandWorker(app)
    for _ in range(100):
        clock.set(app.rules.get(slow.name).info().next_run_at)
        [(job_id, record)] = worker.exchange().items()
        due.append(record.due)
        clock.advance("300ms")
        worker.exchange(complete=[job_id])
    assert due[99] - due[0] == 99_000


def test_on_the_real_clock_windows_follow_each_other(app, working):
    seen = []
    app.rule(every="100ms", catch_up="all")(lambda run: seen.append((run, datetime.now(UTC))))
    with working(app):
        wait_until(lambda: len(seen) >= 5)
    assert all(a.window_end == b.window_start for (a, _), (b, _) in pairwise(seen[:5]))
    assert all(run.window_end <= started and run.group_id is None for run, started in seen)


@pytest.mark.parametrize("schedule", [{"cron": "0 * * * *"}, {"every": "1h"}])
def test_after_downtime_the_newest_window_runs_and_the_rest_is_one_gap(
    app, declare, runs, work_at, schedule
):
    declare("r", **schedule)
    work_at("00:30", "01:00", "06:20")
    assert runs == ["r 01:00", "r 06:00"]
    assert gaps_of(app, "r") == [("01:00", "05:00", "missed")]
    assert app.rules.get("r").info().next_run_at == at("07:00")

    group = app.backfills.fill_gaps()
    work_at("06:30")
    assert runs[2:] == ["r 02:00", "r 03:00", "r 04:00", "r 05:00"]
    assert (group.info().status, gaps_of(app, "r"), app.backfills.fill_gaps()) == (
        "complete",
        [],
        None,
    )


def test_a_backfill_shrinks_a_gap(app, declare, work_at):
    declare("r", every="1m")
    work_at("09:59:30", "10:00", "10:10:30", "10:10:40")
    assert gaps_of(app, "r") == [("10:00", "10:09", "missed")]
    for start, end, left in [
        ("10:00", "10:05", [("10:05", "10:09")]),
        ("10:06", "10:07", [("10:05", "10:06"), ("10:07", "10:09")]),
    ]:
        app.backfills.start([{"rule_id": "r", "start": at(start), "end": at(end)}])
        work_at("10:10:50")
        assert gaps_of(app, "r") == [(*span, "missed") for span in left]


def test_gaps_show_while_the_workers_are_still_down(app, declare, work_at, clock):
    declare("r", cron="0 * * * *")
    work_at("00:30")
    clock.advance("400d")
    [gap] = app.rules.get("r").gaps()
    assert (gap.start, gap.end) == (at("00:00"), at("00:00") + timedelta(days=400, hours=-1))


def test_catch_up_all_runs_each_window_in_order(app, declare, runs, work_at):
    declare("r", every="1h", catch_up="all")
    work_at("00:30", "04:10")
    assert (runs, gaps_of(app, "r")) == (["r 01:00", "r 02:00", "r 03:00", "r 04:00"], [])


def test_delay_and_jitter_move_the_start_and_not_the_window(app, declare, runs, work_at, clock):
    declare("late", every="1h", delay="10m")
    for n in range(20):
        declare(f"j{n}", every="1h", delay="10m", jitter="5m")
    work_at("00:15", "01:09:59.999")
    assert runs == []
    work_at("01:10")
    due = [job.due_at for job in app.jobs.list()]
    assert "late 01:00" in runs
    assert len(set(due)) > 10 and all(at("01:10") <= each < at("01:15") for each in due)
    work_at("01:15")
    assert {run.split()[1] for run in runs} == {"01:00"} and len(runs) == 21


@pytest.mark.parametrize(
    ("overlap", "held", "gaps"), [(False, 1, [("01:00", "02:00", "missed")]), (True, 3, [])]
)
def test_a_slow_run_holds_up_the_next_unless_they_may_overlap(
    app, declare, clock, overlap, held, gaps
):
    declare("r", every="1h", overlap=overlap)
    worker = HandWorker(app)
    for _ in range(3):
        clock.advance("1h")
        worker.exchange()
    assert len(worker.held) == held
    following = worker.exchange(complete=list(worker.held))
    assert [record.extras.run.as_run().window_end for record in following.values()] == [
        at("03:00")
    ] * (not overlap)
    assert gaps_of(app, "r") == gaps


def test_failed_and_paused_windows_are_gaps_and_only_failed_ones_get_filled(
    app, declare, runs, work_at, clock
):
    failing = {"01:00", "02:00"}
    declare("r", failing, cron="0 * * * *")
    work_at("00:30", "01:00", "02:00", "03:00")
    rule = app.rules.get("r")
    rule.pause()
    work_at("05:30")
    info = rule.info()
    assert (info.status, info.paused, info.next_run_at) == ("paused", True, None)
    assert [run.status for run in info.recent_runs] == ["complete", "failed", "failed"]
    rule.resume()
    work_at("05:40", "06:00")
    assert runs == ["r 03:00", "r 06:00"]
    assert gaps_of(app, "r") == [("00:00", "02:00", "failed"), ("03:00", "05:00", "paused")]

    failing.clear()
    app.jobs.get(info.recent_runs[1].job_id).retry()
    work_at("06:01")
    assert gaps_of(app, "r")[0] == ("00:00", "01:00", "failed")
    app.backfills.fill_gaps(["r"])
    work_at("06:02")
    assert gaps_of(app, "r") == [("03:00", "05:00", "paused")]


@pytest.mark.large
def test_a_rule_keeps_every_gap(app, declare, clock):
    declare("r", every="1s")
    worker, began = HandWorker(app), clock.now
    for _ in range(1005):
        clock.advance("2s")
        worker.exchange(complete=list(worker.exchange()))
    gaps = app.rules.get("r").gaps()
    assert (len(gaps), gaps[0].start, gaps[0].end) == (1005, began, began + timedelta(seconds=1))


def test_run_now_runs_the_last_closed_window_and_takes_its_turn(app, declare, clock):
    declare("r", cron="0 * * * *", live=False)
    worker = HandWorker(app)
    clock.set(at("05:30"))
    assert worker.exchange() == {}
    rule = app.rules.get("r")
    first, second = rule.run_now(), rule.run_now()
    assert first.info().run == Run(at("04:00"), at("05:00"), "r")
    assert list(worker.exchange()) == [first.id]
    assert "previous run" in second.info().waiting_for
    assert list(worker.exchange(complete=[first.id])) == [second.id]
    assert (rule.info().status, rule.gaps()) == ("manual", [])


def test_redeclaring_changes_nothing_and_a_new_schedule_starts_at_its_next_boundary(
    app, make_app, declare, runs, work_at
):
    declare("report", cron="25 * * * *")
    work_at("09:00", "09:25", *["10:00"] * 5)
    changed = make_app()
    declare("report", on=changed, cron="*/15 * * * *")
    work_at("10:20", "10:25", on=changed)
    assert (runs, len(list(app.rules.list()))) == (["report 09:25"], 1)
    work_at("10:30", on=changed)
    assert (runs[1:], gaps_of(app, "report")) == (["report 10:30"], [("09:25", "10:15", "missed")])


def test_windows_missed_before_a_change_of_schedule_stay_on_record(app, make_app, declare, work_at):
    declare("r", every="1h")
    changed = make_app()
    declare("r", on=changed, every="30m")
    work_at("00:10")
    work_at("03:10", on=changed)
    assert gaps_of(app, "r") == [("00:00", "03:00", "missed")]


def test_rules_made_at_run_time(app, work_at, clock):
    seen = []

    @app.task
    def check(run: Run, tenant: UUID) -> None:
        seen.append((run.rule_id, tenant))

    rule = app.rules.put("tenant-7", task=check, every="5m", params={"tenant": UUID(int=7)})
    app.rules.put("other", task=check.name, every="1h", params={"tenant": UUID(int=1)})
    work_at("00:15")
    assert seen == [("tenant-7", UUID(int=7))]
    assert [(r.id, r.params) for r in app.rules.list(prefix="tenant-")] == [
        ("tenant-7", {"tenant": UUID(int=7)})
    ]

    waiting = rule.run_now()
    rule.pause()
    app.rules.put("tenant-7", task=check, every="5m", params={"tenant": UUID(int=8)})
    info = rule.info()
    assert (info.status, info.gap_count, len(info.recent_runs)) == ("paused", 1, 1)
    work_at("00:16")
    assert (seen[-1], waiting.info().status) == (("tenant-7", UUID(int=8)), "complete")

    unstarted = rule.run_now()
    rule.delete()
    assert unstarted.info().status == "cancelled"
    with pytest.raises(NotFound):
        rule.info()
    for bad in (
        {"params": {"tenant": 7}},
        {"params": {}},
        {"params": {"tenant": UUID(int=1)}, "retries": 1},
    ):
        with pytest.raises(InvalidInput):
            app.rules.put("bad", task=check, every="5m", **bad)


@pytest.mark.large
def test_many_rules_all_fire_and_are_listed(app, work_at, clock):
    seen = []
    note = app.task(name="note")(lambda n: seen.append(n))
    for n in range(1200):
        app.rules.put(
            f"r{n}",
            task=note,
            params={"n": n},
            **({"every": "1m"} if n % 2 else {"cron": "* * * * *"}),
        )
    work_at("00:01")
    assert sorted(seen) == list(range(1200))
    assert [rule.id for rule in app.rules.list()] == sorted(f"r{n}" for n in range(1200))


def test_a_rule_that_running_workers_declare_cannot_be_put_or_deleted(app, declare):
    declare("r", every="1h")
    worker = HandWorker(app)
    for change in (
        app.rules.get("r").delete,
        lambda: app.rules.put("r", task="rule.r", every="2h"),
    ):
        with pytest.raises(Conflict, match="declare"):
            change()
    worker.leave()
    app.rules.get("r").delete()


def test_the_newest_running_supervisor_sets_the_definition(app, make_app, declare, clock):
    def interval():
        return app.rules.get("r").info().interval

    new = make_app()
    declare("r", every="1h")
    declare("r", on=new, every="2h")
    old_worker, new_worker = HandWorker(app, age=100), HandWorker(new)
    assert interval() == "2h"
    HandWorker(app, age=100)  # the old supervisor restarts its process
    assert interval() == "2h"
    new_worker.leave(crashed=True)
    old_worker.exchange()
    assert interval() == "2h"
    HandWorker(new).leave()  # rolled back
    assert interval() == "1h"


def test_a_rule_dropped_from_the_code_is_paused_until_it_is_declared_again(
    app, make_app, declare, clock
):
    declare("r", every="1d")
    HandWorker(app).leave()
    rule, elsewhere = app.rules.get("r"), HandWorker(make_app(), queues=["other"])
    clock.advance("1h")
    elsewhere.exchange()
    worker = HandWorker(make_app())
    for duration, status in [("9m", "active"), ("1m", "paused")]:
        clock.advance(duration)
        worker.exchange()
        assert rule.info().status == status
    assert "declared" in rule.info().reason
    HandWorker(app)
    assert rule.info().status == "active"


def test_a_waiting_run_follows_its_rule_to_a_renamed_function(app, make_app, clock):
    app.rule(every="1h", id="r", name="old")(lambda: "old")
    HandWorker(app).leave()
    job = app.rules.get("r").run_now()
    new = make_app()
    new.rule(every="1h", id="r", name="new", queue="moved")(lambda: "new")
    new.worker(queues=["moved"]).run(until_idle=True)
    assert job.result(0) == "new"


def test_a_rule_stored_only_for_a_backfill_does_not_fire(app, make_app, declare, work_at):
    declare("r", every="1h")
    app.backfills.start([{"rule_id": "r", "start": "2020-01-01"}]).cancel()
    work_at("05:00", on=make_app())
    assert (app.rules.get("r").info().unfinished_jobs, gaps_of(app, "r")) == ([], [])


@pytest.mark.parametrize("upstream", [{"every": "20m"}, {"cron": "*/20 * * * *"}])
def test_after_waits_for_the_windows_that_end_within_its_own(app, declare, runs, work_at, upstream):
    declare("b", every="1h", after="a")
    declare("a", {"01:40"}, delay="5m", **upstream)
    work_at("00:06", "00:25", "00:45", "01:00")
    assert runs == ["a 00:20", "a 00:40"]
    work_at("01:05")
    assert runs[2:] == ["a 01:00", "b 01:00"]
    work_at("01:25", "01:45", "02:05")
    assert "b 02:00" not in runs
    assert gaps_of(app, "b") == [("01:00", "02:00", "lacks input from 'a'")]


def test_after_keeps_up_with_an_upstream_rule_that_lags(app, declare, runs, work_at):
    declare("a", every="1h", delay="150m")
    declare("b", every="1h", after=["a"])
    work_at("00:01", *(f"{hour:02}:30" for hour in range(1, 6)))
    assert runs[3:] == ["a 01:00", "b 01:00", "a 02:00", "b 02:00", "a 03:00", "b 03:00"]


def test_after_an_outage_fill_gaps_repairs_rules_in_order(app, declare, runs, work_at):
    declare("a", every="1h", catch_up="latest")
    declare("b", cron="0 */2 * * *", after="a")
    work_at("00:01", "04:01")
    assert (runs, gaps_of(app, "b")) == (["a 04:00"], [("00:00", "04:00", "lacks input from 'a'")])
    app.backfills.fill_gaps(mode="serial")
    work_at("04:02")
    assert runs[1:] == ["a 01:00", "a 02:00", "b 02:00", "a 03:00", "b 04:00"]


def test_a_paused_or_missing_upstream_rule_leaves_gaps(app, declare, runs, work_at):
    declare("a", every="1h")
    declare("b", every="1h", after="a")
    declare("c", every="1h", after="nowhere")
    work_at("00:01")
    app.rules.get("a").pause()
    work_at("01:00")
    assert (runs, gaps_of(app, "b"), gaps_of(app, "c")) == (
        [],
        [("00:00", "01:00", "lacks input from 'a'")],
        [("00:00", "01:00", "lacks input from 'nowhere'")],
    )
    assert "'nowhere'" in app.rules.get("c").info().reason


def test_cycles_are_refused(app, declare):
    local = App()
    declare("a", on=local, every="1h", after="b")
    for rule_id, after in [("b", "a"), ("self", "self")]:
        with pytest.raises(InvalidInput, match="cycle"):
            declare(rule_id, on=local, every="1h", after=after)

    app.rules.put("x", task="t", every="1h", after=["y"])
    app.rules.put("y", task="t", every="1h", after=["z"])
    with pytest.raises(InvalidInput, match="'z' after 'x' after 'y' after 'z'"):
        app.rules.put("z", task="t", every="1h", after=["x"])
    declare("z", every="1h", after="x")
    with pytest.raises(InvalidInput, match="cycle"):
        app.worker().run()


def test_live_runs_take_the_next_slot_and_a_backfill_advances_under_full_load(app, working, clock):
    live, may_stop = [], threading.Event()
    app.rule(every="1s", id="live", name="live")(lambda run: live.append(run))
    app.rule(every="1m", id="past", name="past", live=False)(lambda: None)

    @app.task
    async def hog():
        await asyncio.sleep(0.001)
        if not may_stop.is_set():
            await hog.aenqueue()

    request = {"rule_id": "past", "start": "2020-01-01", "end": "2021-01-01"}
    app.enqueue_many([hog.bind()] * 20)
    with working(app, concurrency=4):
        group = app.backfills.start([request], concurrency=100)
        for count in range(1, 6):
            clock.advance("1s")
            wait_until(lambda n=count: len(live) == n)
        wait_until(lambda: group.info().backfills[0].counts["complete"] > 20)
        may_stop.set()
    assert app.rules.get("live").gaps() == []


def test_async_twins(app, clock):
    async def main():
        rule = await app.rules.aput("r", task=app.task(name="t")(lambda: 1), every="1h")
        await rule.apause()
        clock.advance("1h")
        await (await app.rules.aget("r")).aresume()
        assert [gap.reason async for gap in rule.agaps()] == ["paused"]
        assert (await (await rule.arun_now()).ainfo()).status == "ready"
        assert await app.rules.alist() == [await rule.ainfo()]
        await rule.adelete()

    asyncio.run(main())


def test_a_pause_loses_no_window_that_closed_before_it(app, declare, runs, work_at, clock):
    declare("r", every="1h", catch_up="all")
    work_at("00:30")
    clock.set(at("02:10"))
    rule = app.rules.get("r")
    rule.pause()
    rule.resume()
    work_at("02:10")
    assert runs == ["r 01:00", "r 02:00"]
    clock.set(at("03:10"))
    rule.pause()
    clock.set(at("04:10"))
    assert gaps_of(app, "r") == [("02:00", "03:00", "missed"), ("03:00", "04:00", "paused")]


def test_a_brief_pause_upstream_costs_its_follower_nothing(app, declare, runs, work_at):
    declare("a", every="1h", delay="30m")
    declare("b", every="1h", after="a")
    work_at("00:01", "01:10")
    app.rules.get("a").pause()
    work_at("01:15")
    app.rules.get("a").resume()
    work_at("01:30")
    assert (runs, gaps_of(app, "b")) == (["a 00:00", "a 01:00", "b 01:00"], [])


def test_fill_gaps_leaves_windows_whose_upstream_stays_a_gap(app, declare, runs, work_at):
    declare("a", {"01:00"}, every="1h")
    declare("b", every="2h", after="a")
    work_at("00:01", "01:00")
    app.rules.get("a").pause()
    work_at("02:00")
    assert [each.rule_id for each in app.backfills.fill_gaps().info().backfills] == ["a"]
    app.backfills.get(next(iter(app.backfills.list())).id).cancel()
    app.rules.get("a").resume()
    work_at("02:30")
    assert (runs, gaps_of(app, "b")) == ([], [("00:00", "02:00", "lacks input from 'a'")])


def test_gaps_that_cannot_be_filled_yet_are_not_called_none(app, make_app, declare, work_at):
    declare("r", every="1h")
    daily = make_app()
    declare("r", on=daily, every="1d")
    work_at("00:10")
    work_at("03:10", on=daily)
    with pytest.raises(Conflict, match="not closed"):
        app.backfills.fill_gaps()


def test_a_window_that_was_backfilled_does_not_become_a_gap(app, declare, clock):
    declare("r", every="1h")
    worker = HandWorker(app)
    clock.set(at("01:00"))
    [slow] = worker.exchange()
    clock.set(at("02:10"))
    app.backfills.start({"rule_id": "r", "start": at("00:00"), "end": at("02:00")}, concurrency=2)
    worker.exchange(complete=list(worker.exchange()))
    clock.set(at("04:10"))
    worker.fail(slow)
    assert gaps_of(app, "r") == [("02:00", "03:00", "missed")]


def test_a_rule_of_another_version_keeps_no_worker_from_starting(app, make_app, declare):
    new = make_app()
    declare("x", every="1h", after="y")
    declare("y", on=new, every="1h", after="x")
    for version in (app, new, app):
        HandWorker(version).leave()
    assert [rule.id for rule in app.rules.list()] == ["x", "y"]


def test_a_declared_rule_can_be_run_before_any_worker_has(app, declare, runs, clock):
    declare("r", every="1h", live=False)
    app.rules.get("r").run_now()
    app.worker().run(until_idle=True)
    assert runs == ["r 00:00"]


def test_windows_backfilled_in_any_order_stay_covered_when_their_live_runs_fail(
    app, declare, clock
):
    declare("r", every="1m", overlap=True, catch_up="all")
    worker = HandWorker(app)
    by_hand = app.rules.get("r").run_now()
    clock.set(at("00:30"))
    live = [job_id for job_id in worker.exchange() if job_id != by_hand.id]
    app.backfills.start({"rule_id": "r", "start": at("00:00"), "end": at("00:30")}, concurrency=30)
    backfilled = list(worker.exchange())
    worker.exchange(complete=backfilled[::2] + backfilled[1::2])
    for job_id in live:
        worker.fail(job_id)
    assert (len(live), gaps_of(app, "r")) == (30, [])


def test_changing_a_paused_rule_keeps_why_each_window_did_not_run(app, clock):
    rule = app.rules.put("r", task="t", every="1h", catch_up="all", queue="nobody")
    worker = HandWorker(app)
    clock.set(at("01:00"))
    worker.exchange()
    clock.set(at("03:10"))
    rule.pause()
    clock.set(at("04:10"))
    app.rules.put("r", task="t", every="2h")
    assert gaps_of(app, "r") == [("01:00", "03:00", "missed"), ("03:00", "04:00", "paused")]
