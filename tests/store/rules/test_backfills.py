import asyncio
import threading
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from duetime import Conflict, InvalidInput, NotFound, Run
from support.waiting import wait_until

SPAN = {"start": "2023-03-13T00:00:00.000Z", "end": "2023-03-15T00:00:00.000Z"}
BOTH = [{"rule_id": "1", **SPAN}, {"rule_id": "2", **SPAN}]
FOUR = [datetime(2023, 3, 13, tzinfo=UTC) + timedelta(hours=12 * n) for n in (1, 2, 3, 4)]


def declare(app, rule_id, body=lambda run: None, **options):
    app.rule(id=rule_id, name=f"rule.{rule_id}", **{"every": "12h", "retries": 0} | options)(body)


def test_the_documented_example(app):
    runs = []
    for rule_id in "12":
        declare(app, rule_id, lambda run: runs.append(run))
    group = app.backfills.start(BOTH, mode="synchronized")
    assert str(uuid.UUID(group.id)) == group.id
    assert [(e.run_at, e.status, e.interval) for e in group.schedule("1")] == [
        (at, "pending", "12h") for at in FOUR
    ]
    with pytest.raises(TimeoutError):
        group.join(timeout=0)

    app.worker().run(until_idle=True)
    info = app.backfills.get(group.id).join(timeout=0)
    assert (info.id, info.mode, info.status, info.reason) == (
        group.id,
        "synchronized",
        "complete",
        None,
    )
    for rule_id, backfill in zip("12", info.backfills, strict=True):
        assert (backfill.rule_id, backfill.total, backfill.end) == (rule_id, 4, FOUR[-1])
        assert backfill.counts == {
            "pending": 0,
            "running": 0,
            "complete": 4,
            "failed": 0,
            "cancelled": 0,
        }
        assert [(e.run_at, e.status) for e in group.schedule(rule_id)] == [
            (at, "complete") for at in FOUR
        ]
        expected = [Run(at - timedelta(hours=12), at, rule_id, group.id) for at in FOUR]
        assert [run for run in runs if run.rule_id == rule_id] == expected


@pytest.mark.parametrize("mode", ["synchronized", "serial"])
def test_order_holds_across_worker_processes(app, supervised, ledger, mode):
    supervised("--processes", "3", env={"RUN_SECONDS": "0.002"}).wait_for_output("is ready", 3)
    rules = ["2", "daily", "1"]
    requests = [{"rule_id": r, "start": "2023-01-01", "end": "2023-02-01"} for r in rules]
    assert app.backfills.start(requests, mode=mode).join(60).status == "complete"

    def rank(entry):
        rule_id, run_at = entry.label
        return (run_at, rules.index(rule_id) if mode == "serial" else 0)

    starts, ends = ledger.entries("start"), ledger.entries("end")
    assert len(starts) == len({tuple(entry.label) for entry in starts}) == 62 + 31 + 62
    assert all(end.at <= start.at for start in starts for end in ends if rank(end) < rank(start))


def test_equal_run_at_go_side_by_side_when_synchronized(app):
    together = threading.Barrier(2)
    for rule_id in "12":
        declare(app, rule_id, lambda: together.wait(30))
    group = app.backfills.start(BOTH, mode="synchronized")
    app.worker().run(until_idle=True)
    assert group.info().status == "complete"


@pytest.mark.parametrize(
    ("mode", "others_done"), [("independent", 4), ("synchronized", 1), ("serial", 0)]
)
def test_what_waits_for_a_slow_run(app, working, mode, others_done):
    may_end = threading.Event()
    declare(app, "1", lambda: may_end.wait(30))
    declare(app, "2")
    probe = app.task(name="probe")(lambda: 1)
    group = app.backfills.start(BOTH, mode=mode)
    with working(app):
        wait_until(lambda: group.info().backfills[1].counts["complete"] == others_done)
        assert probe.enqueue().result(30) == 1
        assert [e.status for e in group.schedule("1")] == [
            "running",
            "pending",
            "pending",
            "pending",
        ]
        assert group.info().backfills[1].counts["pending"] == 4 - others_done
        may_end.set()
        assert group.join(30).status == "complete"


@pytest.mark.parametrize("mode", ["independent", "synchronized", "serial"])
@pytest.mark.large
def test_more_rules_than_one_release_takes_with_one_slot(app, mode):
    ends = []
    for n in range(600):
        declare(app, str(n), lambda run: ends.append(run.window_end))
    requests = [{"rule_id": n, "start": "2023-01-01", "end": "2023-01-02"} for n in range(600)]
    group = app.backfills.start(requests, mode=mode)
    app.worker(concurrency=1).run(until_idle=True)
    assert (group.info().status, len(ends)) == ("complete", 1200)
    assert mode == "independent" or ends == sorted(ends)


def fail_second_window(run):
    if run.window_end == FOUR[1]:
        raise ValueError("ż" * 1000)


@pytest.mark.parametrize(
    ("options", "status", "entries"),
    [
        ({"mode": "synchronized"}, "failed", ["complete", "failed", "complete", "complete"]),
        ({"mode": "serial"}, "paused", ["complete", "failed", "pending", "pending"]),
        (
            {"mode": "serial", "on_error": "continue"},
            "failed",
            ["complete", "failed", "complete", "complete"],
        ),
    ],
)
def test_what_follows_a_failed_run(app, options, status, entries):
    declare(app, "1", fail_second_window, retries=1)
    declare(app, "2")
    group = app.backfills.start(BOTH, **options)
    app.worker().run(until_idle=True)
    info, schedule = group.join(0), group.schedule("1")
    assert (info.status, [entry.status for entry in schedule]) == (status, entries)
    assert info.reason
    assert schedule[1].error.startswith("ValueError: żż")
    failed_job = app.jobs.get(schedule[1].job_id)
    assert failed_job.info().attempts == 2
    with pytest.raises(Conflict, match="backfill"):
        failed_job.retry()


@pytest.mark.large
def test_a_group_pauses_at_a_thousand_failures(app):
    declare(app, "1", lambda: 1 / 0, every="1h")
    group = app.backfills.start([{"rule_id": "1", "start": "2020-01-01", "end": "2021-01-01"}])
    app.worker().run(until_idle=True)
    info = group.info()
    assert (info.status, info.backfills[0].counts["failed"]) == ("paused", 1000)


def test_counts_add_up_at_every_read_while_a_worker_is_killed(app, supervised, ledger):
    slow = {"RUN_SECONDS": "0.002"}
    victim = supervised("--lease", "1s", env=slow)
    request = {"rule_id": "daily", "start": "2023-01-01T00:00Z", "end": "2026-01-01T00:00Z"}
    group = app.backfills.start([request])

    def read():
        info = group.info()
        counts = info.backfills[0].counts
        assert sum(counts.values()) == 1096 and min(counts.values()) >= 0
        assert (info.status == "complete") == (counts["complete"] == 1096)
        return counts["complete"]

    wait_until(lambda: read() >= 300)
    victim.kill()
    supervised(env=slow)
    wait_until(lambda: read() == 1096, timeout=60)
    assert len({run_at for _, run_at in ledger.labels("end")}) == 1096
    assert len({entry.run_at for entry in group.schedule("daily")}) == 1096


@pytest.mark.parametrize(
    ("now", "end", "minutes"),
    [
        ("12:00", "10:30", [10, 20, 30]),
        ("12:00", "10:25", [10, 20, 30]),
        ("12:00", "10:30:00.001", [10, 20, 30, 40]),
        ("12:00", "10:00", [10]),
        ("12:00", None, [10]),
        ("10:26", "10:25", [10, 20]),
        ("10:30", "10:25", [10, 20, 30]),
    ],
)
def test_windows_at_the_edges(app, clock, now, end, minutes):
    declare(app, "r", every="10m")
    clock.set(f"2027-01-04T{now}Z")
    request = {"rule_id": "r", "start": "2027-01-04T10:00Z", "end": end and f"2027-01-04T{end}Z"}
    schedule = app.backfills.start([request]).schedule("r")
    assert [entry.run_at for entry in schedule] == [
        datetime(2027, 1, 4, 10, m, tzinfo=UTC) for m in minutes
    ]


def test_a_window_is_not_closed_until_its_delay_has_passed(app, clock):
    declare(app, "r", every="10m", delay="7m")
    clock.set("2027-01-04T10:26Z")
    group = app.backfills.start({"rule_id": "r", "start": "2027-01-04T10:00Z", "end": "2027-01-05"})
    assert len(group.schedule("r")) == 1


def test_a_bad_request_names_every_bad_item_and_stores_nothing(app, stored):
    for rule_id in ("good", "back", "future", "typo"):
        declare(app, rule_id)
    good = {"rule_id": "good", **SPAN}
    with pytest.raises(InvalidInput) as error:
        app.backfills.start(
            [
                good,
                {"rule_id": "back", "start": "2026-05-13", "end": "2026-05-12"},
                {"rule_id": "goood", **SPAN},
                {"rule_id": "future", "start": "2999-01-01"},
                {"rule_id": "typo", "start": "2020-01-01", "ends": "2021-01-01"},
                good,
                "good",
                {"start": "2020-01-01"},
            ]
        )
    causes = [
        "before start",
        "unknown rule.*'good'",
        None,  # it has nothing to do, and another rule has
        "mean 'end'",
        None,
        "an object",
        "rule_id must",
    ]
    for number, cause in enumerate(causes, 2):
        assert (
            error.match(f"Item {number}.*{cause}")
            if cause
            else f"Item {number}" not in str(error.value)
        )
    for requests, mode in [
        ([], "serial"),
        ([good], "lockstep"),
        ([good] * 10_001, "serial"),
        ([{"rule_id": "future", "start": "2999-01-01"}], "serial"),
    ]:
        with pytest.raises(InvalidInput):
            app.backfills.start(requests, mode)
    assert stored.names() == set()
    assert app.backfills.start([good]).info().status == "running"


def test_a_schedule_is_lazy(app, stored):
    declare(app, "r", every="1s")
    group = app.backfills.start([{"rule_id": "r", "start": "2000-01-01", "end": "2020-01-01"}])
    schedule = group.schedule("r")
    assert (len(schedule), schedule[-1].run_at) == (631_152_000, datetime(2020, 1, 1, tzinfo=UTC))
    assert max(stored.sizes().values()) < 20


def test_a_stored_rule_wins_over_the_callers_declaration(make_app):
    deployed, laptop = make_app(), make_app()
    declare(deployed, "1", every="1d")
    declare(laptop, "1", every="1h")
    deployed.worker().run(until_idle=True)
    for caller in (laptop, make_app()):
        group = caller.backfills.start([{"rule_id": "1", **SPAN}])
        assert [entry.interval for entry in group.schedule("1")] == ["1d", "1d"]
        deployed.worker().run(until_idle=True)


def test_runs_go_after_live_jobs_and_take_half_the_slots_at_most(app, working):
    order, may_end = [], threading.Event()

    def run():
        order.append("run")
        may_end.wait(30)

    for n in range(6):
        declare(app, str(n), run, priority=100)
    app.backfills.start([{"rule_id": n, "start": "2020-01-01"} for n in range(6)])
    live = app.task(name="live", priority=-100)(lambda: order.append("live"))
    app.enqueue_many([live.bind()] * 4)
    with working(app, concurrency=4):
        wait_until(lambda: order.count("run") == 2)
        live.enqueue().result(30)
        assert (order[0], order.count("run"), order.count("live")) == ("live", 2, 5)
        may_end.set()
        wait_until(lambda: order.count("run") == 6)


def test_async_twins_and_groups_that_are_gone(app, clock):
    declare(app, "1")

    async def main():
        async with app.worker():
            group = await app.backfills.astart([{"rule_id": "1", **SPAN}])
            assert (await group.ajoin(30)) == await (await app.backfills.aget(group.id)).ainfo()
            assert [entry.run_at async for entry in group.aschedule("1")] == FOUR
            return group

    group = asyncio.run(main())
    with pytest.raises(NotFound):
        group.schedule("2")
    clock.advance("30d")
    app.worker().run(until_idle=True)
    with pytest.raises(NotFound, match="30 days"):
        app.backfills.get(group.id)
