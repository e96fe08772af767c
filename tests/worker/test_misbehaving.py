import asyncio
import threading
import time

import pytest

from duetime import JobFailed, current
from support.processes import is_running
from support.waiting import wait_for_status, wait_until


def test_a_timeout_stops_the_attempt_and_counts_as_a_failure(app):
    @app.task(timeout="50ms", retries=1)
    async def waits():
        await asyncio.Event().wait()

    @app.task(timeout="50ms", retries=1)
    def checks():
        wait_until(lambda: current().cancelled)
        return "half done"

    quick = app.task(name="quick", timeout="1h")(lambda: 1).enqueue()
    jobs = [waits.enqueue(), checks.enqueue()]
    app.worker().run(until_idle=True)
    assert quick.result(0) == 1
    for job in jobs:
        with pytest.raises(JobFailed, match=r"TimeoutError: .*timed out after 50ms") as failure:
            job.result(0)
        assert failure.value.info.attempts == 2
    assert "asyncio.Event().wait()" in jobs[0].info().errors[0].traceback


def test_a_cancel_reaches_a_full_worker_without_the_poll(app, working, monkeypatch):
    monkeypatch.setattr("duetime._worker.exchange.POLL_SECONDS", 3600)

    @app.task(retries=5)
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise RuntimeError("would retry") from None

    with working(app, concurrency=1):
        job = stubborn.enqueue()
        wait_for_status(job, "running")
        job.cancel()
        assert wait_for_status(job, "cancelled").attempts == 1


def test_stuck_threads_end_with_their_process_and_a_quick_job_runs(app, supervised, ledger):
    supervised("--concurrency", "2")
    stuck = [app.enqueue("sample.hang", [n]) for n in range(4)]
    assert app.enqueue("sample.mark", ["quick"]).result(60) == "quick"
    for job in stuck:
        assert [error.type for error in wait_for_status(job, "failed").errors] == ["TimeoutError"]
    assert not any(
        is_running(entry.pid) for entry in ledger.entries("start") if entry.label != "quick"
    )


def test_a_stuck_process_keeps_its_healthy_jobs_and_lends_its_free_slots(app, supervised, ledger):
    worker = supervised("--concurrency", "2")
    healthy = app.enqueue("sample.gated", ["healthy", "first"])
    stuck = app.enqueue("sample.hang_once", ["stuck"])
    worker.wait_for_output("is ready", times=2)
    others = [app.enqueue("sample.gated", [n]) for n in range(2)]
    wait_for_status(others[0], "running")
    assert (stuck.info().status, others[1].info().status) == ("running", "ready")

    ledger.open_gate("first")
    old_pid = healthy.result(30)
    assert [error.type for error in wait_until(lambda: stuck.info().errors)] == ["TimeoutError"]
    assert not is_running(old_pid)  # so the retry cannot overlap the stuck attempt
    wait_for_status(others[1], "running")
    ledger.open_gate()
    assert (stuck.result(30), healthy.info().attempts) == (None, 1)


def test_a_stuck_job_shows_its_stack_and_its_task_gets_stuck_only_once(
    app, supervised, ledger, cli
):
    worker = supervised("--processes", "2")
    long = [app.enqueue("sample.gated", [n]) for n in range(62)]
    wait_until(lambda: len(ledger.entries("start")) == 62)
    stuck = app.enqueue("sample.hang", ["first"])
    info = wait_until(lambda: (info := stuck.info()).stopping and info)
    assert info.status == "running" and "time.sleep(3600)" in info.stack
    shown = cli("job", "show", stuck.id).stdout
    assert "running, stopping" in shown and "time.sleep(3600)" in shown
    assert f"Job {stuck.id} is stopping" in cli("status").stdout

    worker.wait_for_output("is ready", times=3)
    for job in [app.enqueue("sample.hang", [n]) for n in range(3)]:
        assert "time.sleep(3600)" in wait_for_status(job, "failed").errors[0].traceback
    assert (worker.output.count("has not stopped"), len(app.workers.list())) == (1, 3)
    ledger.open_gate()
    info = wait_for_status(stuck, "failed")
    assert (info.stopping, info.stack) == (False, None)
    assert "time.sleep(3600)" in info.errors[0].traceback
    assert {wait_for_status(job, "complete").attempts for job in long} == {1}


def test_a_cancelled_thread_that_does_not_stop_ends_with_its_process(app, supervised, ledger):
    supervised()
    job = app.enqueue("sample.gated_in_thread", ["deaf"])
    [start] = wait_until(lambda: ledger.entries("start"))
    job.cancel()
    wait_for_status(job, "cancelled")
    assert not is_running(start.pid)


def test_a_job_that_blocks_the_loop_past_its_timeout_is_named_and_killed_alone(
    app, supervised, ledger
):
    innocent = app.enqueue("sample.gated", ["innocent"])
    culprit = app.enqueue("sample.hang_the_loop", ["culprit"])
    worker = supervised()
    assert [error.type for error in wait_for_status(culprit, "failed").errors] == ["TimeoutError"]
    assert (
        "Task sample.hang_the_loop" in worker.output and "blocking the event loop" in worker.output
    )
    ledger.open_gate()
    assert wait_for_status(innocent, "complete").errors == []


def test_a_process_that_holds_the_gil_past_a_timeout_is_killed(app, supervised):
    supervised()
    job = app.enqueue("sample.hang_with_the_gil")
    assert "timed out" in wait_until(lambda: job.info().errors)[0].message


def test_an_unsupervised_worker_says_that_it_can_only_wait(app, working, caplog):
    may_end = threading.Event()
    deaf = app.task(name="deaf", timeout="10ms", retries=0)(lambda: may_end.wait(30))
    with working(app):
        job = deaf.enqueue()
        wait_until(lambda: "can only wait" in caplog.text)
        assert job.info().status == "running"
        may_end.set()
        assert wait_for_status(job, "failed").errors[0].type == "TimeoutError"


def test_a_process_that_has_grown_is_replaced_when_its_jobs_are_done(app, supervised, ledger):
    worker = supervised("--max-memory", "250MB")
    held = app.enqueue("sample.gated", ["held"])
    grown = app.enqueue("sample.grow", [300]).result(30)
    worker.wait_for_output("is replaced")
    assert app.enqueue("sample.grow", [0]).result(30) != grown
    ledger.open_gate()
    assert held.result(30) == grown
    wait_until(lambda: not is_running(grown))
    assert "ERROR" not in worker.output


def test_a_timeout_cancels_an_async_def_behind_a_plain_decorator(app):
    job = app.task(name="t", timeout="20ms", retries=0)(lambda: asyncio.Event().wait()).enqueue()
    app.worker().run(until_idle=True)
    assert job.info().errors[0].type == "TimeoutError"


def test_time_that_another_job_took_by_blocking_the_loop_is_no_timeout(app):
    has_blocked = asyncio.Event()

    @app.task(timeout="1s", retries=0)
    async def innocent():
        await has_blocked.wait()
        await asyncio.sleep(0.01)

    @app.task
    async def blocker():
        time.sleep(1.5)
        has_blocked.set()

    job, _ = innocent.enqueue(), blocker.enqueue()
    app.worker().run(until_idle=True)
    assert job.info().status == "complete"
