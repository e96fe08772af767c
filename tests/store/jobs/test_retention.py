import logging
import re
import signal

import pytest
from starlette.testclient import TestClient

from duetime import NotFound, Retention, current
from duetime.web import create_app
from support.processes import DUETIME
from support.waiting import wait_until


def is_trimmed(job):
    try:
        job.info()
    except NotFound:
        return True
    return False


def fail():
    raise ValueError


def test_finished_and_failed_jobs_are_kept_for_their_own_times(app, working, clock):
    done, failed = app.task(name="ok")(lambda: 1).enqueue(), app.task(retries=0)(fail).enqueue()
    app.worker().run(until_idle=True)
    for duration, trimmed in [
        ("59m", [False, False]),
        ("1m", [True, False]),
        ("14d", [True, True]),
    ]:
        clock.advance(duration)
        app.worker().run(until_idle=True)
        assert [is_trimmed(done), is_trimmed(failed)] == trimmed
    with pytest.raises(NotFound, match="Retention"):
        done.result(0)


def test_the_oldest_jobs_go_when_the_bytes_are_spent(make_app):
    app = make_app(retention=Retention(bytes=200_000))
    failed = app.task(retries=0)(fail).enqueue()
    big = app.task(name="big")(lambda: bytes(1000))
    jobs = app.enqueue_many(big.bind() for _ in range(1000))
    app.worker(concurrency=500).run(until_idle=True)
    kept = [job for job in jobs if not is_trimmed(job)]
    assert 150 <= len(kept) <= 200
    assert is_trimmed(jobs[0])
    assert failed.info().status == "failed"


def test_a_retried_job_is_not_trimmed_for_its_old_failure(app, clock):
    job = app.task(retries=0, queue="other")(fail).enqueue()
    app.worker().run(until_idle=True)
    job.retry()
    clock.advance("15d")
    app.worker(queues=["default"]).run(until_idle=True)
    assert job.info().status == "ready"


@pytest.mark.own_server("--maxmemory", "16mb")
def test_ended_jobs_take_an_eighth_of_a_capped_server_at_most(app):
    big = app.task(name="big")(lambda: bytes(100_000))
    jobs = app.enqueue_many(big.bind() for _ in range(400))
    app.worker().run(until_idle=True)
    assert sum(not is_trimmed(job) for job in jobs) == 2 * 2**20 // 100_200


def test_all_returns_to_a_baseline_after_many_jobs_and_killed_workers(
    make_app, stored, spawn, supervised
):
    app, short = make_app(request_timeout=2), {"RETENTION": "1s"}
    survivor = supervised("--lease", "2s", "--concurrency", "2", env=short)
    baseline = stored.sizes()

    call = app.task(name="sample.nothing")(lambda: None).bind()
    command = [*DUETIME, "worker", "sample:app", "--lease", "1s", "--processes", "5"]
    for _ in range(4):
        victim = spawn(*command, env=short).wait_for_output("is ready", times=5)
        app.enqueue_many([call] * 2000)
        victim.signal_group(signal.SIGKILL)

    def is_at_baseline():
        sizes = stored.sizes()
        spare = {key: sizes[key] for key in sizes.keys() - baseline.keys()}
        return (
            spare.items()
            <= {
                ("log:complete", 0),
                ("wakeup:live", 1),
                ("stats:totals", 1),
                ("stats:tasks", 1),
                ("stats:periods", 1),
            }
            and sizes["leases"] == 1
        )

    wait_until(lambda: not any(q.ready or q.running for q in app.queues.list()), timeout=60)
    wait_until(is_at_baseline)
    assert len(app.workers.list()) == 1
    assert "Traceback" not in survivor.output


def test_a_fan_in_reads_parents_that_are_old_or_large(make_app, clock):
    app = make_app(retention=Retention(bytes=100_000))
    part = app.task(name="part")(lambda: bytes(60_000))
    parents = [part.enqueue(), part.enqueue(), part.enqueue(), part.using(delay="2h").enqueue()]
    merge = app.task(name="merge", retries=0)(lambda: sum(len(job.result(0)) for job in parents))
    merged = merge.using(after=parents).enqueue()
    for _ in range(3):
        app.worker().run(until_idle=True)
        clock.advance("61m")
    assert merged.result(0) == 240_000
    assert all(map(is_trimmed, parents[:3]))


def test_a_fan_in_that_has_failed_keeps_its_parents_for_a_retry(app, clock):
    parent, attempts = app.task(name="part")(lambda: 7).enqueue(), []
    merge = app.task(name="merge", retries=0)(lambda: parent.result(0) if attempts else fail())
    retried, deleted = (merge.using(after=parent).enqueue() for _ in range(2))
    for _ in range(2):
        app.worker().run(until_idle=True)
        clock.advance("2h")
    attempts.append(retried.retry())
    app.worker().run(until_idle=True)
    assert (retried.result(0), is_trimmed(parent)) == (7, False)
    deleted.delete()
    assert is_trimmed(parent)


def test_pinned_failures_do_not_lift_the_cap_for_other_tasks(make_app, working):
    app = make_app(retention=Retention(bytes=20_000))
    app.task(name="alert", queue="alerts")(lambda job_id: None)
    pinned = app.task(name="a", retries=0, on_failure="alert")(lambda data: fail())
    other = app.task(name="b", retries=0)(lambda data: fail())
    jobs = app.enqueue_many([pinned.bind(bytes(3000))] * 20 + [other.bind(bytes(1000))] * 5)
    with working(app, queues=["default"]):
        wait_until(lambda: all(map(is_trimmed, jobs[20:])))
    assert not any(map(is_trimmed, jobs[:20]))


@pytest.mark.own_server("--maxmemory", "64mb")
def test_a_server_that_others_have_nearly_filled_keeps_a_few_results(app, server, clock):
    while server.client.info("memory")["used_memory"] < 59 * 2**20:
        server.client.rpush("ballast", bytes(200_000))
    job = app.task(name="t")(lambda: 1).enqueue()
    for _ in range(2):
        app.worker().run(until_idle=True)
        clock.advance("10m")
    assert job.result(0) == 1


def test_each_on_failure_can_read_its_job(make_app):
    app, read = make_app(retention=Retention(bytes=50_000)), []
    app.task(name="alert", queue="alerts")(lambda job_id: read.append(app.jobs.get(job_id).info()))
    task = app.task(name="t", retries=0, on_failure="alert")(lambda data: fail())
    jobs = app.enqueue_many([task.bind(bytes(10_000))] * 100)
    app.worker(queues=["default"]).run(until_idle=True)
    app.worker().run(until_idle=True)
    assert {info.id for info in read} == {job.id for job in jobs}


@pytest.mark.own_server("--maxmemory", "64mb")
def test_failed_jobs_are_kept_while_the_server_has_room(app):
    task = app.task(name="t", retries=0)(lambda data: fail())
    app.enqueue_many([task.bind(bytes(10_000))] * 3000)
    app.worker().run(until_idle=True)
    totals = app.stats.totals()
    assert (totals.failed_jobs, totals.trimmed) == (3000, [])


def refused(depth=30):
    """Its traceback takes 4 kB, as that of an HTTP client does."""
    if depth % 2:
        return refused(depth - 1)
    if depth:
        return refused(depth - 1)
    raise ConnectionError(f"the connection of job {current().job_id} was refused")


@pytest.mark.large
@pytest.mark.own_server("--maxmemory", "16mb")
def test_an_outage_fills_no_server_with_tracebacks_and_every_job_can_be_retried(
    app, server, caplog, cli
):
    caplog.set_level(logging.CRITICAL)
    is_mended = False
    task = app.task(name="t", retries=1)(lambda: is_mended or refused())
    jobs = app.enqueue_many([task.bind()] * 15_000)
    app.worker().run(until_idle=True)
    assert server.client.info("memory")["used_memory_peak"] < 20 * 2**20
    assert app.enqueue("other", queue="other").info().status == "ready"
    errors = [job.info().errors[-1] for job in jobs[::100]]
    assert all(error.type == "ConnectionError" and "refused" in error.message for error in errors)
    assert all("in refused" in error.traceback for error in errors)
    assert "repeated tracebacks have been trimmed early" in cli("doctor").stdout
    is_mended = True
    assert app.jobs.retry() == 15_000
    app.worker(queues=["default"]).run(until_idle=True)
    assert app.stats.totals().queues[0].outcomes["complete"] == 15_000


def test_failed_jobs_that_are_retried_or_deleted_stop_counting(make_app):
    app = make_app(retention=Retention(bytes=50_000))
    task = app.task(name="t", retries=0)(lambda data: fail())
    kept = task.using(queue="other").enqueue(b"")
    for _ in range(5):
        jobs = [task.enqueue(bytes(10_000)) for _ in range(2)]
        app.worker().run(until_idle=True)
        jobs[0].retry()
        app.worker().run(until_idle=True)
        assert app.jobs.delete(status="failed", queue="default") == 2
    assert (kept.info().status, app.stats.totals().trimmed) == ("failed", [])


def test_the_task_with_most_failures_loses_them_and_that_shows(make_app, working, caplog):
    app = make_app(retention=Retention(bytes=100_000))
    rare, often = (app.task(name=name, retries=0)(lambda data: fail()) for name in ("a", "b"))
    first = rare.enqueue(b"")
    app.worker().run(until_idle=True)
    jobs = app.enqueue_many([often.bind(bytes(10_000))] * 30)
    with working(app):
        wait_until(lambda: sum(map(is_trimmed, jobs)) >= 20)
        wait_until(lambda: "Failed jobs are being trimmed early" in caplog.text)
    assert all("in fail" in info.errors[0].traceback for info in app.jobs.list(status="failed"))
    assert not is_trimmed(first) and sum(map(is_trimmed, jobs)) < 23
    with TestClient(create_app(app, auth=None)) as web:
        assert "Failed jobs have been trimmed early" in web.get("/").text
        assert re.search(r'trimmed_early_total\{.*kind="failed"\} 2\d', web.get("/metrics").text)


@pytest.mark.own_server
def test_a_limit_that_is_small_for_a_while_erases_nothing_and_one_that_lasts_counts(
    app, server, clock
):
    done = app.task(name="ok")(lambda: 1).enqueue()
    failed = app.enqueue_many([app.task(retries=0)(fail).bind()] * 3)
    app.worker().run(until_idle=True)
    for limit, pause in ((1, "59s"), (0, "1s"), (1, "59s"), (1, "0s")):
        server.client.config_set("maxmemory", limit)
        for duration in (0, pause):
            clock.advance(duration)
            app.worker().run(until_idle=True)
    assert not any(map(is_trimmed, [done, *failed])) and app.stats.totals().trimmed == []
    clock.advance("1s")
    app.worker().run(until_idle=True)
    assert is_trimmed(done) and not any(map(is_trimmed, failed))
    server.client.config_set("maxmemory", 0)


@pytest.mark.own_server
@pytest.mark.parametrize("is_async", [False, True])
def test_on_a_full_server_a_chain_goes_on_and_a_fan_out_waits(
    app, server, working, caplog, is_async
):
    reached = []

    def step(number, width):
        reached.append(number)
        for _ in range(width if number < 5 else 0):
            task.enqueue(number + 1, 1)

    async def astep(number, width):
        reached.append(number)
        for _ in range(width if number < 5 else 0):
            await task.aenqueue(number + 1, 1)

    task = app.task(name="step", retries=0)(astep if is_async else step)
    app.enqueue_many([task.bind(0, 1)] * 40)
    task.enqueue(4, 2)
    server.client.config_set("maxmemory", 1)
    with working(app):
        wait_until(lambda: reached.count(5) == 42)
    server.client.config_set("maxmemory", 0)
    assert caplog.text.count("waits for room") == 1
    assert (app.stats.totals().failed_jobs, reached.count(4)) == (0, 41)
