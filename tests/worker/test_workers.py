import asyncio
import os
import signal
import sys

import pytest

from duetime import Conflict
from duetime._store import exchange
from support.processes import DUETIME, is_running
from support.waiting import wait_for_status, wait_until


def start_gated(app, ledger, count, task="sample.gated"):
    jobs = [app.enqueue(task, args=[n]) for n in range(count)]
    wait_until(lambda: len(ledger.labels("start")) == count)
    return jobs


def test_workers_share_the_jobs_and_each_runs_once(app, supervised, ledger):
    supervised("--processes", "3", "--concurrency", "4").wait_for_output("is ready", times=3)
    held = start_gated(app, ledger, 12)
    ledger.open_gate()
    assert len({job.result(30) for job in held}) == 3
    jobs = [app.enqueue("sample.mark", args=[n], delay=n % 5 / 100) for n in range(12, 1000)]
    assert [job.result(30) for job in jobs] == list(range(12, 1000))
    assert sorted(ledger.labels("start")) == list(range(1000))


def test_a_waiting_job_belongs_to_no_worker(app, supervised, ledger, clock):
    started = [supervised("--lease", "1s") for _ in range(4)]
    job = app.enqueue("sample.mark", args=["once"], delay="10s")
    started[0].kill()
    started[1].signal(signal.SIGTERM)
    wait_until(lambda: len(app.workers.list()) == 2)
    supervised("--lease", "1s", "--processes", "2")
    clock.advance("9999ms")
    assert app.enqueue("sample.nothing").result(30) is None
    assert job.info().status == "scheduled"
    clock.advance("1ms")
    info = wait_for_status(job, "complete")
    assert (info.attempts, info.errors, ledger.labels("start")) == (1, [], ["once"])


@pytest.mark.parametrize("kind", ["supervised", "unsupervised"])
def test_a_killed_workers_jobs_restart_on_another(app, supervised, unsupervised, ledger, kind):
    victim = supervised("--lease", "2s") if kind == "supervised" else unsupervised(lease="2s")
    jobs = start_gated(app, ledger, 10)
    successor = unsupervised()
    victim.kill()
    wait_until(lambda: len(ledger.labels("start")) == 20)
    ledger.open_gate()
    assert {job.result(30) for job in jobs} == {successor.pid}  # although they have no retries
    for info in (job.info() for job in jobs):
        assert (info.attempts, [error.type for error in info.errors]) == (2, ["WorkerLost"])
    assert [worker.pid for worker in app.workers.list()] == [successor.pid]


def test_a_supervisor_hands_back_a_dead_childs_jobs_without_waiting_for_the_lease(
    app, supervised, ledger
):
    supervisor = supervised("--lease", "1h")
    [job] = start_gated(app, ledger, 1)
    [child] = app.workers.list()
    os.kill(child.pid, signal.SIGKILL)
    wait_until(lambda: len(ledger.labels("start")) == 2)
    ledger.open_gate()
    assert job.result(30) != child.pid
    assert "signal 9" in job.info().errors[0].message
    assert "signal 9" in supervisor.output


def test_a_child_ends_with_its_supervisor(app, supervised, ledger):
    supervisor = supervised()
    start_gated(app, ledger, 1)
    [child] = app.workers.list()
    supervisor.signal(signal.SIGKILL)
    wait_until(lambda: not is_running(child.pid))
    assert ledger.labels("end") == []


def test_recovered_jobs_do_not_queue_again_behind_the_backlog(app, supervised, ledger):
    worker = supervised("--concurrency", "1", "--grace", "0")
    start_gated(app, ledger, 1)
    backlog = [app.enqueue("sample.mark", args=[n]) for n in range(1, 6)]
    worker.signal(signal.SIGTERM)
    worker.wait()
    ledger.open_gate()
    supervised("--concurrency", "1")
    backlog[-1].result(30)
    assert ledger.labels("start") == [0, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("long_task", ["sample.gated", "sample.gated_in_thread"])
@pytest.mark.parametrize("kind", ["supervised", "unsupervised"])
def test_sigterm_lets_short_jobs_finish_and_hands_back_the_rest(
    app, supervised, unsupervised, ledger, kind, long_task
):
    if kind == "supervised":
        worker = supervised("--grace", "2s", "--lease", "1h")
    else:
        worker = unsupervised(grace="2s", lease="1h")
    short = app.enqueue("sample.gated", args=["short", "short-gate"])
    long = app.enqueue(long_task, args=["long"])
    wait_until(lambda: len(ledger.labels("start")) == 2)

    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    unclaimed = app.enqueue("sample.mark", args=["new"])
    ledger.open_gate("short-gate")
    assert worker.wait() == 0

    assert short.info().status == "complete"
    for info in (long.info(), unclaimed.info()):
        assert (info.status, info.attempts, info.errors) == ("ready", 0, [])
    assert app.workers.list() == []


def test_a_stop_between_claim_and_start_hands_the_jobs_back(app, monkeypatch):
    runs = []
    note = app.task(name="note")(lambda: runs.append(1))
    jobs = app.enqueue_many([note.bind()] * 5)
    worker, make_exchange = app.worker(), exchange.exchange

    def exchange_then_stop(*arguments):
        reply = yield from make_exchange(*arguments)
        if reply.ids:
            worker.stop()  # what the handler of SIGTERM calls
        return reply

    monkeypatch.setattr(exchange, "exchange", exchange_then_stop)
    worker.run()
    assert runs == []
    assert {(i.status, i.attempts, i.started_at) for i in (job.info() for job in jobs)} == {
        ("ready", 0, None)
    }


def test_a_second_ctrl_c_ends_the_grace_period(app, supervised, ledger):
    worker = supervised("--grace", "1h")
    [job] = start_gated(app, ledger, 1)
    worker.signal_group(signal.SIGINT)
    worker.wait_for_output("Stopping")
    assert job.info().status == "running"
    worker.signal_group(signal.SIGINT)
    assert worker.wait() == 0
    assert (job.info().status, ledger.labels("cancelled")) == ("ready", [0])
    assert "Traceback" not in worker.output


@pytest.mark.parametrize(
    ("kind", "task"),
    [("supervised", "block_loop"), ("supervised", "hold_gil"), ("unsupervised", "block_loop")],
)
def test_the_lease_holds_while_a_job_blocks_its_process(
    app, supervised, unsupervised, ledger, kind, task
):
    _ = supervised("--lease", "2s") if kind == "supervised" else unsupervised(lease="2s")
    job = app.enqueue(f"sample.{task}", args=["slow", 5])
    wait_until(lambda: ledger.labels("start"))
    supervised()
    assert job.result(30) == "slow"
    assert (job.info().errors, ledger.labels("start")) == ([], ["slow"])


@pytest.mark.parametrize("frozen_part", ["whole", "child"])
@pytest.mark.parametrize("task", ["sample.gated", "sample.fail_after_gate"])
def test_a_frozen_worker_is_fenced_off(app, supervised, unsupervised, ledger, task, frozen_part):
    sleeper = supervised("--lease", "1s")
    [job] = start_gated(app, ledger, 1, task)
    [child] = app.workers.list()
    send = sleeper.signal_all if frozen_part == "whole" else lambda n: os.kill(child.pid, n)
    successor = unsupervised()
    send(signal.SIGSTOP)
    wait_until(lambda: len(ledger.labels("start")) == 2)
    ledger.open_gate()
    assert job.result(30) == successor.pid
    before = job.info()

    send(signal.SIGCONT)
    sleeper.wait_for_output("given up for dead")
    wait_until(lambda: len(app.workers.list()) == 2)  # it joins again, with no claims
    assert (job.info(), job.result(0), len(ledger.labels("start"))) == (before, successor.pid, 2)


def test_a_worker_given_up_for_dead_cancels_its_jobs(app, supervised, unsupervised, ledger):
    sleeper = unsupervised(lease="1s")
    [job] = start_gated(app, ledger, 1)
    successor = unsupervised()
    sleeper.signal(signal.SIGSTOP)
    wait_until(lambda: len(ledger.labels("start")) == 2)
    sleeper.signal(signal.SIGCONT)
    [cancelled] = wait_until(lambda: ledger.entries("cancelled"))
    ledger.open_gate()
    assert (cancelled.pid, job.result(30)) == (sleeper.pid, successor.pid)


def test_a_second_ctrl_c_ends_a_start_that_hangs(spawn):
    code = """
import asyncio, contextlib, duetime

@contextlib.asynccontextmanager
async def lifespan():
    print("waiting")
    yield await asyncio.Event().wait()

duetime.App(lifespan=lifespan).worker().run()
"""
    worker = spawn(sys.executable, "-c", code).wait_for_output("waiting")
    worker.signal(signal.SIGTERM)
    worker.signal(signal.SIGINT)
    assert worker.wait() == 0


def test_a_module_that_raises_on_import_ends_the_supervisor(spawn, tmp_path):
    (tmp_path / "broken.py").write_text("raise RuntimeError('bad deploy')")
    worker = spawn(*DUETIME, "worker", "broken:app", cwd=tmp_path)
    assert worker.wait() == 1
    assert worker.output.count("RuntimeError: bad deploy") == 1


def test_run_inside_an_event_loop_points_to_async_with(app):
    async def main():
        app.worker().run()

    with pytest.raises(Conflict, match="async with"):
        asyncio.run(main())
