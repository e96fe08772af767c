"""`process=True`. These workers have no supervisor, so their job processes are forks."""

import asyncio
import contextlib
import ctypes
import errno
import itertools
import logging
import os
import re
import signal
import subprocess
import threading
import time

import pytest

from duetime import Abort, DuetimeError, InvalidInput, JobFailed, Snooze, current
from duetime._store.exchange import Outcome, is_idle
from duetime._worker.pool import pool
from duetime._worker.pool.memory import available_memory
from duetime.testing import harness
from support.by_hand import HandWorker
from support.processes import is_running
from support.waiting import wait_for_status, wait_until


def test_jobs_run_alone_in_processes_that_are_used_again(app, working, ledger):
    @app.task(process=True)
    def meet(label: int) -> int:
        ledger.note("start", label)
        wait_until(lambda: len(ledger.entries()) >= 4)
        return os.getpid()

    with working(app, concurrency=4):
        first = {job.result(30) for job in [meet.enqueue(n) for n in range(4)]}
        later = {job.result(30) for job in app.enqueue_many([meet.bind(9)] * 50)}
    assert len(first) == 4 and later <= first and os.getpid() not in first
    assert not any(map(is_running, first))


def test_a_job_has_its_context_state_middleware_progress_and_logs(make_app, working, ledger):
    @contextlib.asynccontextmanager
    async def lifespan():
        yield {"pid": os.getpid(), "loop": asyncio.get_running_loop()}
        ledger.note("down", None)

    app = make_app(lifespan=lifespan)

    @app.middleware
    def around(job):
        ledger.note("around", job is current())
        yield

    def describe():
        job = current()
        job.progress(2, 2)
        logging.getLogger("shop").warning("working")
        return [job.job_id, job.attempt, job.meta, job.state["pid"] == os.getpid()]

    @app.task(process=True)
    def plain():
        current().progress(1, 2)
        wait_until(ledger.is_open)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), current().state["loop"]).result(30)
        return describe()

    @app.task(process=True)
    async def awaiting():
        assert current().state["loop"] is asyncio.get_running_loop()
        return describe()

    behind_a_decorator = app.task(name="behind", process=True)(lambda: awaiting())
    handler = logging.FileHandler(ledger.path.with_name("log"))
    handler.setFormatter(logging.Formatter("%(job_id)s %(message)s"))
    logging.getLogger().addHandler(handler)
    try:
        with working(app, concurrency=1):
            tasks = (plain, awaiting, behind_a_decorator, plain)
            jobs = [task.using(meta={"a": "b"}).enqueue() for task in tasks]
            wait_until(lambda: jobs[0].info().progress == (1, 2))
            ledger.open_gate()
            for job in jobs:
                assert job.result(30) == [job.id, 1, {"a": "b"}, True]
                assert job.info().progress == (2, 2)
                assert f"{job.id} working" in ledger.path.with_name("log").read_text()
    finally:
        logging.getLogger().removeHandler(handler)
    assert (ledger.labels("around"), len(ledger.entries("down"))) == ([True] * 4, 2)


def test_errors_retries_snoozes_and_large_values_are_as_in_any_job(app, ledger):
    @app.task(process=True, retry_on=KeyError)
    def flaky(text: str) -> str:
        ledger.note("start", None)
        raise [Snooze(0), KeyError("once"), Abort(len(text))][len(ledger.entries()) - 1]

    echo = app.task(name="echo", process=True)(lambda text: text)
    failing, large = flaky.enqueue("x" * 10**6), echo.enqueue("é" * 10**6)
    app.worker().run(until_idle=True)
    first, second = failing.info().errors
    assert (first.type, second.type, second.message) == ("KeyError", "Abort", "1000000")
    assert "in flaky" in first.traceback and "duetime/_worker" not in first.traceback
    assert large.result(0) == "é" * 10**6


def sleeps(ledger):
    try:
        time.sleep(120)
    except Exception:
        ledger.note("swallowed", None)
    finally:
        ledger.note("finally", current().cancelled)


async def awaits(ledger):
    try:
        await asyncio.sleep(120)
    finally:
        await asyncio.sleep(0)
        ledger.note("finally", current().cancelled)


async def blocks(ledger):
    sleeps(ledger)


def reads_from_a_subprocess(ledger):
    try:
        with subprocess.Popen(["sleep", "120"], stdout=subprocess.PIPE) as process:
            process.stdout.read()
    finally:
        ledger.note("finally", current().cancelled)


def backtracks(ledger):
    try:
        re.match("(a+)+$", "a" * 60 + "b")
    finally:
        ledger.note("finally", current().cancelled)


@pytest.mark.parametrize(
    ("body", "place"),
    [
        (sleeps, "time.sleep"),
        (awaits, "asyncio.sleep"),
        (blocks, "time.sleep"),
        (reads_from_a_subprocess, "stdout.read"),
        (backtracks, "re.match"),
    ],
)
def test_a_timeout_raises_in_the_job(app, ledger, body, place):
    task = app.task(name="t", process=True, timeout="500ms", retries=0)(lambda: body(ledger))
    job = task.enqueue()
    app.worker().run(until_idle=True)
    [error] = job.info().errors
    assert error.type == "TimeoutError" and place in error.traceback
    assert [(entry.event, entry.label) for entry in ledger.entries()] == [("finally", True)]


def test_a_cancel_raises_in_the_job_and_the_next_one_runs(app, working, ledger):
    @app.task(process=True)
    async def long():
        try:
            ledger.note("start", None)
            await asyncio.sleep(120)
        finally:
            ledger.note("finally", None)

    quick = app.task(name="quick", process=True)(lambda: 1)
    with working(app, concurrency=1):
        job = long.enqueue()
        wait_until(ledger.entries)
        job.cancel()
        assert wait_for_status(job, "cancelled").errors == []
        assert ledger.entries("finally") and quick.enqueue().result(30) == 1


def test_a_job_that_goes_on_is_killed(app, ledger):
    @app.task(process=True, timeout="500ms", retries=0)
    def deaf():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ledger.note("start", None)
        while True:
            ctypes.PyDLL(None).sleep(120)

    job = deaf.enqueue()
    app.worker().run(until_idle=True)
    [error] = job.info().errors
    assert error.type == "TimeoutError" and "was killed" in error.traceback
    assert not is_running(ledger.entries()[0].pid)


def test_a_crash_uses_no_retry_and_the_third_fails_only_that_job(app):
    crashes = app.task(name="crashes", process=True, retries=0)(lambda: os._exit(7))
    once = app.task(name="once", process=True, retries=0)(
        lambda: current().attempt > 1 or signal.raise_signal(signal.SIGKILL)
    )
    poison, lucky = crashes.enqueue(), once.enqueue()
    app.worker().run(until_idle=True)
    with pytest.raises(JobFailed, match=r"WorkerCrashed: job process \d+ exited with code 7"):
        poison.result(0)
    assert (poison.info().attempts, lucky.result(0)) == (3, True)


@pytest.mark.parametrize("cause", ["no process is ready", "its worker crashed"])
def test_a_worker_is_not_idle_while_a_suspect_is_put_off(app, clock, cause):
    job = app.task(name="t")(lambda: None).enqueue()
    worker, crash = HandWorker(app), Outcome(job.id, "crash", ("WorkerCrashed", "", ""))
    worker.exchange()
    worker.exchange(outcomes=[crash])
    if cause == "its worker crashed":
        worker.leave(crashed=True)
        worker = HandWorker(app)
    else:
        worker.exchange(outcomes=[crash])
        worker.exchange(outcomes=[Outcome(job.id, "decline", None, "d", 100)])
    assert not app._core.store.run(is_idle(worker.id))


def test_a_process_that_died_while_idle_costs_no_attempt(app, working):
    pid = app.task(name="pid", process=True)(lambda: os.getpid())
    with working(app, concurrency=1):
        os.kill(first := pid.enqueue().result(30), signal.SIGKILL)
        wait_until(lambda: not is_running(first))
        job = pid.enqueue()
        assert job.result(30) != first and job.info().errors == []


def test_the_pool_grows_only_while_memory_lasts_and_a_waiting_job_can_be_cancelled(
    app, working, ledger, monkeypatch
):
    asked = threading.Event()
    monkeypatch.setattr(pool, "available_memory", lambda: asked.set() or 0)

    @app.task(process=True)
    def held():
        wait_until(ledger.is_open)
        return os.getpid()

    with working(app):
        *jobs, last = app.enqueue_many([held.bind()] * 6)
        assert asked.wait(30)
        last.cancel()
        wait_for_status(last, "cancelled")
        ledger.open_gate()
        assert len({job.result(30) for job in jobs}) == 2


def test_idle_processes_end_but_for_two(app, working, ledger, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.05)

    @app.task(process=True)
    def meet():
        ledger.note("start", None)
        wait_until(lambda: len(ledger.entries()) == 4)
        return os.getpid()

    with working(app):
        pids = [job.result(30) for job in app.enqueue_many([meet.bind()] * 4)]
        wait_until(lambda: sum(map(is_running, pids)) == 2)


def test_a_containers_limit_counts_as_the_memory_that_is_left(tmp_path):
    files = {
        "proc/self/cgroup": "0::/shop\n",
        "sys/fs/cgroup/shop/memory.max": "1000\n",
        "sys/fs/cgroup/shop/memory.current": "900\n",
        "sys/fs/cgroup/shop/memory.stat": "anon 600\ninactive_file 250\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 350
    (tmp_path / "sys/fs/cgroup/shop/memory.max").write_text("max\n")
    assert available_memory(tmp_path) > 10**6


def test_a_worker_whose_job_processes_cannot_start_says_why(make_app):
    own_pid = os.getpid()

    @contextlib.asynccontextmanager
    async def lifespan():
        if os.getpid() != own_pid:
            raise OSError("the port is taken")
        yield

    app = make_app(lifespan=lifespan)
    job = app.task(name="t", process=True)(lambda: 1).enqueue()
    with pytest.raises(DuetimeError, match=r"could not start: .*the port is taken"):
        app.worker().run()
    assert job.info().attempts == 0


def test_a_start_that_hangs_is_given_up(make_app, monkeypatch):
    own_pid = os.getpid()
    monkeypatch.setattr(pool, "_FIRST_PATIENCE_SECONDS", 0.2)

    @contextlib.asynccontextmanager
    async def lifespan():
        time.sleep(0 if os.getpid() == own_pid else 120)
        yield

    app = make_app(lifespan=lifespan)
    app.task(name="t", process=True)(lambda: 1)
    with pytest.raises(DuetimeError, match="was not ready after"):
        app.worker().run()


def test_a_fork_that_fails_harms_no_running_job(app, working, ledger, monkeypatch, caplog):
    fork, forks = os.fork, itertools.count()

    def fork_three_times():
        if next(forks) > 2:
            raise BlockingIOError(errno.EAGAIN, "no more")
        return fork()

    monkeypatch.setattr(os, "fork", fork_three_times)
    held = app.task(name="held", process=True)(lambda: wait_until(ledger.is_open))
    with working(app):
        jobs = app.enqueue_many([held.bind()] * 3)
        wait_until(lambda: "could not start" in caplog.text)
        ledger.open_gate()
        assert [wait_for_status(job, "complete").errors for job in jobs] == [[]] * 3


def test_the_harness_runs_them_where_the_tests_mocks_are(app):
    seen = []
    task = app.task(name="t", process=True)(lambda: seen.append(current().attempt))
    with harness(app) as t:
        task.enqueue()
        t.drain()
    assert seen == [1]


def test_the_option_is_a_flag_of_the_task(app):
    with pytest.raises(InvalidInput, match="process"):
        app.task(process="yes")
    with pytest.raises(InvalidInput, match=r"Give it to @app\.task"):
        app.task(name="t")(lambda: 1).using(process=True)
