import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

import duetime
from duetime import App, DuetimeError, InvalidInput, Limit, NotFound, Retention, Snooze, current
from duetime.testing import harness
from support.processes import is_running
from support.waiting import PATIENCE

START = datetime(2027, 1, 4, tzinfo=UTC)


@pytest.fixture
def app():
    """With no server of its own, so any call that missed the harness would fail."""
    return App(replicas=1)


@pytest.fixture
def t(app, duetime_harness):
    return duetime_harness(app, now=START)


@pytest.fixture
def double(app):
    @app.task(name="double")
    def double(number: int) -> int:
        return 2 * number

    return double


def test_a_job_runs_at_its_due_time_and_not_before(app, double):
    with duetime.testing.harness(app, now="2027-01-04T00:00Z") as t:
        job = double.using(delay="5s").enqueue(21)
        t.advance("4999ms")
        assert job.info().status == "scheduled"
        t.advance("1ms")
        assert job.result(timeout=0) == 42
        assert job.info().started_at == t.now == START + timedelta(seconds=5)


def test_nothing_runs_until_drain_which_follows_chains_and_leaves_the_clock(app, t, double):
    @app.task
    async def count_down(left: int) -> None:
        if left:
            await count_down.aenqueue(left - 1)

    count_down.enqueue(3)
    later = double.using(delay="1ms").enqueue(1)
    assert [job.status for job in t.enqueued(count_down)] == ["ready"]
    t.drain()
    assert [(job.args, job.status) for job in t.enqueued(count_down)] == [
        ([left], "complete") for left in (3, 2, 1, 0)
    ]
    assert (t.now, later.info().status) == (START, "scheduled")


def test_jobs_run_in_order_of_time_and_then_priority(app, t):
    ran = []

    @app.task
    def note(name: str) -> None:
        ran.append((name, (t.now - START).seconds))

    note.using(delay="3s").enqueue("last")
    note.using(delay="1s").enqueue("low")
    note.using(delay="1s", priority=5, queue="other").enqueue("high")
    t.advance("1h")
    assert ran == [("high", 1), ("low", 1), ("last", 3)]
    assert [job.args[0] for job in t.enqueued()] == ["last", "low", "high"]


def test_backoffs_and_snoozes_pass_on_the_harness_clock(app, t):
    hours = []

    @app.task(retries=2, backoff="2h")
    def stubborn() -> None:
        hours.append(t.now.hour)
        raise Snooze("1h") if len(hours) == 1 else OSError("down")

    job = stubborn.enqueue()
    t.advance("1d")
    assert hours == [0, 1, 3, 5]
    assert job.info().status == "failed"


def test_a_rate_limit_passes_on_the_harness_clock(app, t):
    @app.task(limit=Limit(rate="2/m"))
    def call() -> int:
        return t.now.minute

    jobs = [call.enqueue() for _ in range(5)]
    t.advance("10m")
    assert [job.result(timeout=0) for job in jobs] == [0, 0, 1, 1, 2]


def test_a_job_expires_on_the_harness_clock(app, t, double):
    app.queues.pause("default")
    job = double.using(expires="1m").enqueue(1)
    t.advance("2m")
    assert job.info().status == "expired"


def test_a_timeout_counts_real_time(app, t):
    @app.task(timeout="10ms", retries=0)
    async def hang() -> None:
        await asyncio.Event().wait()

    job = hang.enqueue()
    t.drain()
    assert job.info().errors[0].type == "TimeoutError"


def test_a_day_of_rules_has_every_window_and_no_gap(app):
    minutes, mornings = [], []

    @app.rule(every="1m", id="minutely")
    async def minutely(run) -> None:
        minutes.append(run.window_end)

    @app.rule(cron="0 6 * * *", tz="Europe/Berlin")
    def morning(run) -> None:
        mornings.append(run.window_end)

    with harness(app, now=START) as t:
        assert app.rules.get("minutely").info().next_run_at == START + timedelta(minutes=1)
        t.advance("1d")
        assert list(app.rules.get("minutely").gaps()) == []
    assert minutes == [START + timedelta(minutes=n) for n in range(1, 1441)]
    assert mornings == [START + timedelta(hours=5)]


def test_a_backfill_of_rules_declared_after_opening_runs_in_step(app, t):
    ran = []
    for rule_id, options in {"a": {"every": "12h"}, "b": {"cron": "@daily"}}.items():
        app.rule(name=rule_id, **options)(lambda run: ran.append((run.rule_id, run.window_end.day)))
    span = {"start": "2026-01-01", "end": "2026-01-03"}
    group = app.backfills.start([{"rule_id": each} | span for each in "ab"], mode="serial")
    t.drain()
    assert group.info().status == "complete"
    assert ran == [("a", 1), ("a", 2), ("b", 2), ("a", 2), ("a", 3), ("b", 3)]
    t.advance("12h")
    assert ran[6:] == [("a", 4)]


def test_results_outlast_the_default_retention_but_not_the_apps_own(t, double, duetime_harness):
    strict = App(retention=Retention(finished="5m"))
    strict_harness = duetime_harness(strict)
    kept, trimmed = double.enqueue(1), strict.task(name="nothing")(lambda: None).enqueue()
    t.advance("4w")
    strict_harness.advance("6m")
    assert kept.result(timeout=0) == 2
    with pytest.raises(NotFound):
        trimmed.info()


def test_async_tests_may_use_either_twin(app, double):
    async def scenario():
        async with harness(app, now=START) as t:
            jobs = [await double.using(delay=n).aenqueue(n) for n in range(3)]
            await t.adrain()
            await t.aadvance("1s")
            statuses = [job.status for job in await t.aenqueued("double")]
            t.advance("1s")
            return statuses, [await job.aresult(timeout=0) for job in jobs]

    assert asyncio.run(scenario()) == (["complete", "complete", "scheduled"], [0, 2, 4])


def test_the_lifespan_is_entered_once(duetime_harness):
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append("open")
        yield events
        events.append("close")

    app = App(lifespan=lifespan)
    note = app.task(name="note")(lambda: current().state.append("job"))
    with harness(app) as t, t:
        for _ in range(2):
            note.using(delay="1s").enqueue()
            t.advance("1s")
    assert events == ["open", "job", "job", "close"]


def test_a_failing_lifespan_is_raised_and_the_app_restored(make_app, namespace):
    def lifespan():
        raise OSError("no database")

    app = make_app(lifespan=lifespan)
    with pytest.raises(OSError, match="no database"), harness(app):
        pass
    assert app.namespace == namespace


def test_the_apps_own_server_is_untouched_and_restored(make_app, stored):
    app = make_app()
    task = app.rule(every="1m", name="tick")(lambda: None)
    for _ in range(2):
        with harness(app) as t:
            assert t.enqueued() == []
            t.advance("1m")
            assert len(t.enqueued(task)) == 1
    assert not stored.names()
    job = task.enqueue()
    assert [info.id for info in make_app().jobs.list()] == [job.id]


def test_misuse_is_named(app, t):
    with pytest.raises(InvalidInput, match="has no time zone"):
        harness(app, now="2027-01-04T00:00")
    with pytest.raises(InvalidInput, match="give a duetime App"):
        harness("tasks:app")
    with pytest.raises(InvalidInput, match="duration"):
        t.advance(-1)
    with pytest.raises(InvalidInput, match="cannot go back"):
        t.advance_to("2020-01-01T00:00Z")
    with pytest.raises(DuetimeError, match="not open"):
        harness(app).enqueued()


USERS_TESTS = """
import os, pathlib, pytest, redis
from duetime import App

app = App()
echo = app.task(name="echo")(lambda value: value)

@pytest.mark.parametrize("number", range(4))
def test_echo(duetime_harness, number):
    t = duetime_harness(app)
    job = echo.using(delay="1d").enqueue(number)
    t.advance("1d")
    assert (job.result(timeout=0), len(t.enqueued())) == (number, 1)
    server = redis.from_url(app._core.store.target.address.url).info()["process_id"]
    pathlib.Path(f"{server}.pid").touch()
"""


def test_under_xdist_each_process_has_one_server_and_leaves_nothing(tmp_path):
    (tmp_path / "test_user.py").write_text(USERS_TESTS)
    (scratch := tmp_path / "scratch").mkdir()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--numprocesses", "2"],
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert "4 passed" in done.stdout, done.stdout
    servers = [int(path.stem) for path in tmp_path.glob("*.pid")]
    assert 1 <= len(servers) <= 2
    assert not any(map(is_running, servers))
    assert not list(scratch.glob("duetime-*"))
