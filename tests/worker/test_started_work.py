"""What a job has started ends with it, before any retry or permit follows."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from support.processes import is_running
from support.waiting import wait_for_status, wait_until

STARTERS = ["shell", "own_session", "empty_environment", "async_shell", "in_executor"]
STARTERS += ["process_pool", "multiprocessing_pool", "forgotten_pool", "async_process"]


@pytest.fixture(params=["shared", "own process"])
def worker(request, supervised):
    env = {"PROCESS": "1"} if request.param == "own process" else None
    return supervised("--grace", "0", app="unruly:app", env=env)


def session_of(pid):
    with suppress(OSError):
        return os.getsid(pid)


def start_all(app, ledger, names):
    jobs = [app.enqueue(name, [label]) for label, name in enumerate(names)]
    wait_until(lambda: len(ledger.entries("lingers")) == len(names))
    return jobs, [entry.pid for entry in ledger.entries("lingers")]


def test_after_a_timeout(app, worker, ledger):
    jobs, _ = start_all(app, ledger, [f"{name}.timed" for name in [*STARTERS, "to_thread"]])
    assert [job.result(60) for job in jobs] == [[]] * len(jobs)
    assert {error.type for job in jobs for error in job.info().errors} == {"TimeoutError"}


def test_after_a_cancel(app, worker, ledger):
    jobs, _ = start_all(app, ledger, [*STARTERS, "to_thread"])
    app.jobs.cancel(status="running")
    for entry in ledger.entries("lingers"):
        wait_for_status(jobs[entry.label], "cancelled")
        assert not is_running(entry.pid)


def test_after_the_grace_period(app, worker, ledger):
    jobs, pids = start_all(app, ledger, [*STARTERS, "to_thread"])
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert not any(map(is_running, pids))
    assert {(job.info().status, job.info().attempts) for job in jobs} == {("ready", 0)}


def test_after_a_crash(app, worker, ledger):
    jobs, _ = start_all(app, ledger, STARTERS)
    victims = {entry.pid for entry in ledger.entries("start")}
    for process in worker.descendants():
        if process.pid in victims:
            process.kill()
    assert [job.result(60) for job in jobs] == [[]] * len(jobs)


def test_after_the_supervisor_is_killed(app, worker, ledger):
    start_all(app, ledger, STARTERS)
    everyone = worker.descendants()
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not any(is_running(each.pid) for each in everyone))
    # Nor does a pool replace its processes at the last moment.
    sessions = {entry.pid for entry in ledger.entries("start")}
    wait_until(lambda: not any(session_of(p) in sessions and is_running(p) for p in psutil.pids()))


def test_a_subprocess_ends_although_a_long_job_keeps_its_process(app, supervised, ledger):
    supervised(app="unruly:app")
    long = app.enqueue("sample.gated", ["long"])
    names = ["shell", "async_shell", "in_executor", "forgotten_pool"]
    jobs, _ = start_all(app, ledger, [f"{name}.timed" for name in names])
    assert [job.result(30) for job in jobs] == [[]] * 4
    ledger.open_gate()
    assert wait_for_status(long, "complete").attempts == 1


def test_an_unsupervised_worker_kills_the_subprocess_of_a_job_that_it_hands_back(app, working):
    started = []

    @app.task
    def convert():
        started.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))
        started[0].wait()

    with working(app):
        convert.enqueue()
        wait_until(lambda: started)
    assert started[0].wait(10) == -signal.SIGKILL


def test_a_shared_pool_outlives_the_job_that_first_used_it(app):
    with ProcessPoolExecutor(1) as pool:

        @app.task(timeout="500ms", retries=0)
        async def uses_the_pool():
            await asyncio.wrap_future(pool.submit(abs, -1))
            await asyncio.Event().wait()

        job = uses_the_pool.enqueue()
        app.worker().run(until_idle=True)
        assert (job.info().status, pool.submit(abs, -2).result()) == ("failed", 2)


def test_threads_that_outlast_their_jobs_leave_others_to_healthy_jobs(app, working):
    may_end, entered = threading.Event(), []

    @app.task(timeout="500ms", retries=0)
    async def slow():
        await asyncio.to_thread(lambda: entered.append(1) or may_end.wait(60))

    @app.task
    async def healthy():
        return await asyncio.to_thread(abs, -1)

    with working(app, concurrency=50):
        jobs = app.enqueue_many([slow.bind()] * 40)
        wait_until(lambda: all(job.info().stopping for job in jobs))
        assert "may_end.wait(60)" in jobs[0].info().stack
        assert (healthy.enqueue().result(30), len(entered)) == (1, 40)
        may_end.set()
        assert {wait_for_status(job, "failed").errors[0].type for job in jobs} == {"TimeoutError"}


def test_a_retry_does_not_overlap_a_call_that_the_job_gave_up(app, worker, ledger):
    job = app.enqueue("unruly.give_up_a_call", [0])
    assert (job.result(30), job.info().errors[0].type) == ([], "TimeoutError")


def test_clean_up_that_a_stopped_job_queues_behind_its_call_is_run(app):
    may_end, tidied = threading.Event(), []

    @app.task(timeout="100ms", retries=0)
    async def query():
        thread = ThreadPoolExecutor(1)
        try:
            await asyncio.wrap_future(thread.submit(may_end.wait, 30))
        finally:
            thread.submit(tidied.append, True)
            asyncio.get_running_loop().call_later(0.05, may_end.set)

    query.enqueue()
    app.worker().run(until_idle=True)
    assert tidied == [True]


def test_a_multiprocessing_pool_ends(app, worker):
    jobs = [app.enqueue("unruly.use_pools", [15]) for _ in range(2)]
    assert [job.result(60) for job in jobs] == [None, None]
