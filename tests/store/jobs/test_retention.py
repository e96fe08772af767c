import signal

import pytest

from duetime import NotFound, Retention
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
            <= {("log:complete", 0), ("wakeup:live", 1), ("stats:totals", 1), ("stats:periods", 1)}
            and sizes["leases"] == 1
        )

    wait_until(lambda: not any(q.ready or q.running for q in app.queues.list()), timeout=60)
    wait_until(is_at_baseline)
    assert len(app.workers.list()) == 1
    assert "Traceback" not in survivor.output
