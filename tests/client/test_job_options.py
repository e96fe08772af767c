"""Options for one job, hooks, and what a job knows of its times."""

import asyncio
import contextvars
import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest

from duetime import App, InvalidInput, JobFailed, Limit, Snooze, current
from support.waiting import wait_for_status

START = datetime(2027, 1, 4, tzinfo=UTC)


def after(seconds):
    return START + timedelta(seconds=seconds)


@pytest.fixture
def offline():
    return App()


@pytest.fixture
def t(offline, duetime_harness):
    return duetime_harness(offline, now=START)


def test_one_job_has_its_own_retries(offline, t):
    lasts = []
    task = offline.task(name="t", backoff=0)(
        lambda: lasts.append(current().is_last_attempt) or 1 / 0
    )
    jobs = [task.using(retries=0).enqueue(), offline.enqueue("t", retries=1), task.enqueue()]
    t.drain()
    assert ([job.info().attempts for job in jobs], sum(lasts)) == ([1, 2, 4], 3)


@pytest.mark.parametrize("process", [False, True])
def test_one_job_has_its_own_timeout(app, process):
    @app.task(retries=0, process=process, timeout="20ms")
    async def wait(seconds):
        await asyncio.sleep(seconds)

    lifted, longer = (wait.using(timeout=each).enqueue(0.1) for each in (None, "1h"))
    shorter = wait.using(timeout="10ms").enqueue(60)
    app.worker().run(until_idle=True)
    assert lifted.result(0) is longer.result(0) is None
    assert shorter.info().errors[0].message == "the attempt timed out after 10ms"


def test_no_retry_starts_after_give_up_after(offline, t, caplog):
    starts = []
    offline.task(name="alert")(lambda job_id: starts.append("alert"))

    @offline.task(retries=99, backoff="10s", give_up_after="30s", on_failure="alert")
    def flaky():
        starts.append((current().first_due_at, t.now))
        raise ConnectionError

    job = flaky.using(delay="5s").enqueue()
    t.advance("1h")
    assert starts == [*((after(5), after(s)) for s in (5, 15, 25, 35)), "alert"]
    info = job.info()
    assert (info.enqueued_at, info.finished_at) == (START, after(35))
    assert (info.status, info.errors[-1].type) == ("failed", "ConnectionError")
    assert "attempt 4, failed for good" in caplog.text
    job.retry()
    t.advance("1h")
    assert (job.info().attempts, starts[-2]) == (8, (after(3600), after(3630)))


def snooze():
    raise Snooze("20s")


def test_a_job_gives_up_wherever_it_waits(offline, t):
    task = offline.task(name="t", limit=Limit(rate="1/h"))(lambda: 1)
    offline.queues.pause("paused")
    brief = task.using(give_up_after="30s")
    first, held, paused = brief.enqueue(), brief.enqueue(), brief.using(queue="paused").enqueue()
    blocked = brief.using(after=task.using(delay="1h").enqueue()).enqueue()
    snoozing = offline.task(snooze).using(give_up_after="30s").enqueue()
    t.advance("1m")
    assert first.result(0) == 1
    for job, at in ((held, 30.001), (paused, 30.001), (blocked, 30.001), (snoozing, 20)):
        info = job.info()
        assert (info.status, info.errors[0].type, info.finished_at) == (
            "failed",
            "GaveUp",
            after(at),
        )


def test_the_tasks_give_up_after_holds_for_jobs_made_without_its_code(app, make_app, clock, stored):
    ran, caller = [], make_app()
    task = app.task(name="t", give_up_after="30s")(lambda label: ran.append(label))
    late = caller.enqueue("t", ["late"])
    task.using(give_up_after=None).enqueue("lifted")
    task.using(key="k").enqueue("replaced")
    task.using(key="k", replace=True, give_up_after="1h").enqueue("replacement")
    clock.advance("31s")
    caller.enqueue("t", ["in time"])
    app.worker().run(until_idle=True)
    assert (sorted(ran), late.info().status) == (["in time", "lifted", "replacement"], "failed")
    assert not any("give_up" in item for item in stored.members("agenda"))


def test_a_rules_run_gives_up_counting_from_its_first_due_time(offline, t):
    offline.rule(name="r", every="1h", retries=99, backoff="10m", give_up_after="25m")(
        lambda: 1 / 0
    )
    t.advance("119m")
    [info] = t.enqueued()
    assert (info.status, info.attempts, info.finished_at) == ("failed", 3, after(80 * 60))


def test_run_now_makes_a_scheduled_job_due(offline, t):
    task = offline.task(name="t", backoff="1h", limit=Limit(concurrency=1))(
        lambda: current().first_due_at if current().attempt > 1 else 1 / 0
    )
    job, expiring = task.using(delay="1d").enqueue(), offline.enqueue("x", delay="1d", expires="1m")
    t.advance("1s")
    assert (job.run_now(), job.run_now(), job.info().due_at) == (True, False, after(1))
    t.advance("1s")
    assert asyncio.run(job.arun_now()) and expiring.run_now()
    t.advance("61s")
    assert (job.result(0), job.run_now(), expiring.info().status) == (after(1), False, "expired")


def test_run_now_wakes_a_worker(app, working):
    job = app.task(name="t")(lambda: 1).using(delay="1d").enqueue()
    with working(app):
        job.run_now()
        assert abs(wait_for_status(job, "complete").enqueued_at - datetime.now(UTC)).seconds < 60


def test_a_hook_sees_each_call_and_changes_its_meta(app):
    user, seen = contextvars.ContextVar("user"), []
    task = app.task(name="t", queue="mail")(lambda to, copies=1: current().meta)

    @app.on_enqueue
    def add_user(call):
        seen.append((call.task, call.queue, call.args, call.kwargs, dict(call.meta)))
        call.meta["user"] = user.get()

    call, jobs = task.using(meta={"a": "b"}).bind("ada", copies=2), []
    for way in (
        call.enqueue,
        lambda: asyncio.run(call.aenqueue()),
        lambda: app.enqueue_many([call])[0],
        lambda: app.enqueue("t", ["ada"], {"copies": 2}, meta={"a": "b"}),
    ):
        user.set(str(len(jobs)))
        jobs.append(way())
    app.worker().run(until_idle=True)
    assert [job.result(0) for job in jobs] == [{"a": "b", "user": str(n)} for n in range(4)]
    assert seen == [("t", "mail", ["ada"], {"copies": 2}, {"a": "b"})] * 4
    user.set(7)
    with pytest.raises(InvalidInput, match="meta: give a dict of strings"):
        call.enqueue()
    assert len(list(app.jobs.list())) == 4


def test_with_raise_errors_a_job_that_fails_for_good_raises(offline, duetime_harness):
    t = duetime_harness(offline, now=START, raise_errors=True)

    @offline.task(retries=1, backoff="1m")
    def look_up(succeeds_at: int):
        if current().attempt != succeeds_at:
            raise TimeoutError("no answer")

    look_up.enqueue(2)
    failing = look_up.enqueue(3)
    t.drain()
    with pytest.raises(TimeoutError, match=f"no answer\nIt has failed job {failing.id}") as raised:
        t.advance("1h")
    assert (t.now, raised.traceback[-1].name) == (after(60), "look_up")
    look_up.using(give_up_after="1s", after=look_up.using(delay="1d").enqueue(1)).enqueue(1)
    with pytest.raises(JobFailed, match="GaveUp"):
        asyncio.run(t.aadvance("1h"))
    t.advance("1h")


def test_inline_jobs_run_in_the_tests_thread(offline, duetime_harness):
    t = duetime_harness(offline, inline=True)
    leaf = offline.task(name="leaf", process=True)(lambda: threading.get_ident())

    @offline.task
    async def root():
        return (await leaf.using(delay="1s").aenqueue()).id

    jobs = [root.enqueue(), root.using(delay="1m").enqueue()]
    t.advance("30s")
    asyncio.run(t.aadvance("1m"))
    threads = [offline.jobs.get(job.result(0)).result(0) for job in jobs]
    assert threads == [threading.get_ident()] * 2


def test_ctrl_c_in_an_inline_job_reaches_the_test_and_the_harness_goes_on(offline, duetime_harness):
    t, signals = duetime_harness(offline, inline=True), [signal.SIGINT]
    job = offline.task(name="t")(lambda: signals and signal.raise_signal(signals.pop())).enqueue()
    with pytest.raises(KeyboardInterrupt):
        t.drain()
    t.drain()
    assert (job.info().status, job.info().errors) == ("complete", [])
