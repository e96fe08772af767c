import json
import logging
import threading
from contextlib import contextmanager

import pytest

from duetime import Conflict, InvalidInput, Limit, NotFound, current
from support.by_hand import HandWorker
from support.waiting import wait_for_status, wait_until


def test_jobs_of_every_status_are_listed_newest_first_and_filtered(app, clock):
    task = app.task(name="t")(lambda label: None)
    app.rule(every="1h", id="r", name="rule", live=False)(lambda: None)
    worker = HandWorker(app)
    jobs = {name: task.enqueue(name) for name in ("complete", "failed", "running")}
    worker.exchange()
    worker.exchange(complete=[jobs["complete"].id])
    worker.fail(jobs["failed"].id)
    jobs["expired"] = task.using(expires=1).enqueue("expired")
    clock.advance("2s")
    worker.exchange()
    jobs["scheduled"] = task.using(delay="1h", queue="other").enqueue("scheduled")
    jobs["waiting"] = task.using(after=jobs["running"]).enqueue("waiting")
    jobs["cancelled"], jobs["ready"] = task.enqueue("cancelled"), task.enqueue("ready")
    jobs["cancelled"].cancel()

    assert list(app.jobs.list()) == [job.info() for job in reversed(jobs.values())]
    for status, job in jobs.items():
        assert [info.id for info in app.jobs.list(status=status)] == [job.id]
    run = app.rules.get("r").run_now()
    for chosen, job in [
        ({"queue": "other"}, jobs["scheduled"]),
        ({"task": "rule"}, run),
        ({"rule_id": "r"}, run),
        ({"search": "ValueError"}, jobs["failed"]),
        ({"search": "waiting"}, jobs["waiting"]),
    ]:
        assert [info.id for info in app.jobs.list(**chosen)] == [job.id]
    with pytest.raises(InvalidInput, match="Did you mean 'failed'"):
        app.jobs.list(status="faild")


@pytest.mark.parametrize("where", ["ready", "scheduled", "waiting", "complete"])
def test_a_long_list_comes_in_pages_with_nothing_missed(app, where):
    @app.task(limit=Limit(concurrency=1) if where == "waiting" else None)
    async def task(): ...

    options = {"delay": "1h"} if where == "scheduled" else {}
    jobs = app.enqueue_many(task.using(queue=f"q{n % 3}", **options).bind() for n in range(1700))
    if where == "complete":
        app.worker().run(until_idle=True)
    listed = [info.id for info in app.jobs.list()]
    assert sorted(listed) == [job.id for job in jobs]
    assert where == "complete" or listed == sorted(listed, reverse=True)
    for cursor in ("nonsense", "gaFzo2JhZA=="):
        with pytest.raises(InvalidInput, match="cursor"):
            app.jobs.list().page(cursor)


def test_failed_jobs_are_retried_and_deleted_by_filter(app):
    is_mended = threading.Event()
    a, b = (app.task(name=name, retries=0)(lambda: 1 / is_mended.is_set()) for name in "ab")
    of_a, of_b = app.enqueue_many([a.bind()] * 600), app.enqueue_many([b.bind()] * 3)
    app.worker().run(until_idle=True)
    assert app.stats.totals().failed_jobs == 603
    is_mended.set()
    assert app.jobs.retry(task="a") == 600
    with pytest.raises(Conflict, match="not ended"):
        of_a[0].delete()
    app.worker().run(until_idle=True)
    assert (of_a[-1].result(0), len(of_a[-1].info().errors)) == (1, 1)
    of_b[0].delete()
    assert (app.jobs.delete(), app.stats.totals().failed_jobs) == (2, 0)
    with pytest.raises(NotFound):
        of_b[2].info()

    app.enqueue_many([a.bind(), b.bind()] * 300)
    assert (app.jobs.cancel(task="b"), app.queues.list()[0].ready) == (300, 300)
    with pytest.raises(InvalidInput, match="which jobs"):
        app.jobs.cancel()


def test_a_paused_queue_takes_jobs_and_starts_none(app, working, monkeypatch):
    monkeypatch.setattr("duetime._worker.exchange.POLL_SECONDS", 3600)
    task = app.task(name="t")(lambda: 1)
    before = task.enqueue()
    app.queues.pause("default")
    jobs = [before, task.enqueue(), task.using(delay="1ms", priority=3).enqueue()]
    with working(app):
        assert task.using(queue="other").enqueue().result(30) == 1
        assert {wait_for_status(job, "waiting").waiting_for for job in jobs} == {"its paused queue"}
        assert [(q.paused, q.waiting) for q in app.queues.list() if q.name == "default"] == [
            (True, 3)
        ]
        app.queues.resume("default")
        assert [job.result(30) for job in jobs] == [1] * 3


def test_clear_cancels_all_of_a_queue_that_is_not_running(app):
    task = app.task(name="t")(lambda: 1)
    running, worker = task.enqueue(), HandWorker(app)
    worker.exchange()
    kinds = [
        {},
        {"delay": "1h"},
        {"priority": 9},
        {"after": running},
        {"limit": Limit(concurrency=5)},
    ]
    jobs = app.enqueue_many(task.using(**options).bind() for options in kinds for _ in range(300))
    other = task.using(queue="other").enqueue()
    jobs[0].cancel()
    assert app.queues.clear("default") == 1499
    assert len(list(app.jobs.list(status="cancelled"))) == 1500
    assert (running.info().status, list(worker.exchange())) == ("running", [other.id])


def test_progress_shows_while_a_job_runs_and_after(app, working):
    may_end = threading.Event()

    @app.task
    def long():
        for done in range(1001):
            current().progress(done, 2000)
        may_end.wait(30)
        current().progress(2000)

    job = long.enqueue()
    assert job.info().progress is None
    with working(app):
        wait_until(lambda: job.info().progress == (1000, 2000))
        assert job.info().worker_id == app.workers.list()[0].id
        assert app.workers.list()[0].running_tasks == {long.name: 1}
        may_end.set()
        assert wait_for_status(job, "complete").progress == (2000, None)


def test_middleware_runs_around_every_job_in_its_own_thread_or_task(app):
    events = []

    @contextmanager
    def span(name):
        events.append((name, threading.current_thread().name))
        try:
            yield
        except ZeroDivisionError:
            events.append(("saw the error", name))
            raise

    for name in ("outer", "inner"):
        app.middleware(lambda job, name=name: (yield from span.__wrapped__(f"{name} {job.task}")))

    @app.task(name="async", retries=0)
    async def fails():
        return 1 / 0

    for task in (fails, app.task(name="plain")(lambda: 1)):
        task.enqueue()
        app.worker().run(until_idle=True)
    here = threading.current_thread().name
    assert events == [
        *(("outer async", here), ("inner async", here)),
        *(("saw the error", "inner async"), ("saw the error", "outer async")),
        *(("outer plain", "duetime-job"), ("inner plain", "duetime-job")),
    ]
    with pytest.raises(InvalidInput, match="yields once"):
        app.middleware(lambda job: None)


def test_what_a_task_logs_names_its_job(app, supervised):
    for log_format in ("text", "json"):
        worker = supervised("--log-format", log_format, "--queue", log_format)
        job = app.enqueue("sample.chatter", ["hi\nERROR forged"], queue=log_format)
        lines = worker.wait_for_output("forged").output.splitlines()
        if log_format == "text":
            assert lines[-2].endswith(f"[{job.id} sample.chatter #1] said hi")
            assert lines[-1] == "    ERROR forged"
        else:
            said = [json.loads(line) for line in lines][-1]
            assert (
                said.items()
                >= {
                    "job_id": job.id,
                    "task": "sample.chatter",
                    "attempt": 1,
                    "logger": "shop",
                }.items()
            )


def test_an_apps_own_handlers_get_the_job_fields(app, caplog):
    job = app.task(name="t")(
        lambda: logging.getLogger("shop").warning("hi", extra={"task": "own"})
    ).enqueue()
    app.worker().run(until_idle=True)
    [record] = [record for record in caplog.records if record.name == "shop"]
    assert (record.job_id, record.task, record.attempt) == (job.id, "own", 1)


def test_a_job_by_name_gets_the_options_that_workers_declare(app, make_app):
    app.task(name="t", queue="rides", priority=7)(lambda: 1)
    HandWorker(app)
    [first, second] = make_app().enqueue_many([{"task": "t"}, {"task": "t", "priority": 1}])
    assert [(job.info().queue, job.info().priority) for job in (first, second)] == [
        ("rides", 7),
        ("rides", 1),
    ]
    with pytest.raises(InvalidInput, match="Item 2: 'dealy'"):
        app.enqueue_many([{"task": "t"}, {"task": "t", "dealy": 1}])


def test_statistics(app, clock):
    flaky = app.task(name="flaky", retries=1)(lambda: 1 / 0)
    app.enqueue_many([app.task(name="fine")(lambda: 1).bind()] * 100)
    flaky.using(queue="other").enqueue()
    flaky.using(queue="other").enqueue().cancel()
    clock.advance("3s")
    app.worker().run(until_idle=True)

    default, other = app.stats.totals().queues
    assert (default.outcomes["complete"], sum(default.duration.counts), default.lateness.sum) == (
        100,
        100,
        300,
    )
    assert other.outcomes == {
        "complete": 0,
        "retried": 1,
        "failed": 1,
        "cancelled": 1,
        "expired": 0,
    }
    clock.advance("2m")
    hour, day = app.stats.history(), app.stats.history("1d")
    assert (len(hour), len(day)) == (60, 96)
    assert [period.outcomes["complete"] for period in (*hour[-3:], day[-1])] == [100, 0, 0, 100]
    assert 2 <= hour[-3].lateness_p50.total_seconds() <= hour[-3].lateness_p99.total_seconds() <= 5
    clock.advance("1h")
    assert not any(period.outcomes["complete"] for period in app.stats.history())


def test_statistics_keep_a_bounded_number_of_queues(app):
    task = app.task(name="t")(lambda: 1)
    app.enqueue_many(task.using(queue=str(n)).bind() for n in range(80))
    app.worker().run(until_idle=True)
    totals = {queue.name: queue.outcomes["complete"] for queue in app.stats.totals().queues}
    assert (len(totals), totals["(other)"]) == (51, 30)


def test_a_paused_queue_stops_retries_at_once_too(app):
    job = app.task(name="t", backoff=0)(lambda: app.queues.pause("default") or 1 / 0).enqueue()
    app.worker().run(until_idle=True)
    assert (job.info().status, job.info().attempts) == ("waiting", 1)
