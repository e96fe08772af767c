"""A job that blocks the event loop, or starves it."""

import re
import signal

import httpx
import pytest

from support.waiting import wait_for_status, wait_until


@pytest.fixture
def watched(supervised):
    """Starts a worker, and returns it with a function that asks its /healthz."""

    def start(*options):
        worker = supervised("--metrics-port", "0", *options, app="unruly:app")
        address = re.search(r"at (\S+)/metrics", worker.wait_for_output("Metrics are").output)[1]
        return worker, lambda: httpx.get(f"{address}/healthz", trust_env=False)

    return start


@pytest.mark.parametrize("task", ["block_until_gate", "block_in_a_subtask"])
def test_it_is_named_and_finishes_once_while_another_process_serves(
    app, watched, ledger, cli, task
):
    frozen = [app.enqueue("sample.gated", [n]) for n in range(5)]
    in_thread = app.enqueue("sample.gated_in_thread", ["thread"])
    with_timeout = app.enqueue("sample.patient")
    finished = app.enqueue("sample.mark", ["finished"])
    blocker = app.enqueue(f"unruly.{task}", ["blocker"])
    _, health = watched("--lease", "1s")

    wait_until(lambda: health().status_code == 503 and blocker.id in health().text)
    [blockage] = wait_until(lambda: [w.blockage for w in app.workers.list() if w.blockage])
    assert (blockage.job_id, blockage.task) == (blocker.id, f"unruly.{task}")
    assert "block_until_gate" in blockage.stack
    assert f"job {blocker.id} of unruly.{task} blocks the event loop" in cli("status").stdout
    assert app.enqueue("sample.mark", ["new"]).result(30) == "new"
    ledger.open_gate()
    for job in (*frozen, in_thread, with_timeout, finished):
        assert (wait_for_status(job, "complete").attempts, job.info().errors) == (1, [])

    ledger.open_gate("unblock")
    blocked_pid = blocker.result(30)
    wait_until(lambda: health().status_code == 200 and len(app.workers.list()) == 1)
    starts = ledger.labels("start")
    assert [starts.count(each) for each in ("blocker", "finished", "thread")] == [1, 1, 1]
    assert sorted(ledger.labels("end")) == list(range(5))  # none went on in the old process
    [successor] = app.workers.list()
    assert app.enqueue(f"unruly.{task}", ["next"]).result(30) not in (blocked_pid, successor.pid)


def test_a_cancel_ends_it_or_a_job_beside_it(app, supervised, ledger):
    cancelled, innocent = (app.enqueue("sample.gated", [n]) for n in range(2))
    blocker = app.enqueue("unruly.block_until_gate", ["blocker"])
    supervised("--lease", "1h", app="unruly:app")
    wait_until(lambda: "blocker" in ledger.labels("start"))
    cancelled.cancel()
    wait_for_status(cancelled, "cancelled")
    blocker.cancel()
    assert blocker.info().stopping
    wait_for_status(blocker, "cancelled")
    ledger.open_gate()
    assert wait_for_status(innocent, "complete").errors == []


def test_one_that_outlasts_a_shutdown_gets_a_process_of_its_own(app, watched, supervised, ledger):
    blocker = app.enqueue("unruly.block_until_gate", ["blocker"])
    worker, health = watched("--lease", "1s", "--grace", "0")
    wait_until(lambda: health().status_code == 503)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    ledger.open_gate("unblock")
    supervised(app="unruly:app")
    assert blocker.result(30) != app.workers.list()[0].pid


def test_a_process_whose_gil_is_held_is_replaced_and_a_cancel_ends_it(app, watched):
    holder = app.enqueue("sample.hold_gil", ["holder", 120])
    _, health = watched("--lease", "1s")
    wait_until(lambda: "holds the GIL" in health().text)
    assert app.enqueue("sample.mark", ["new"]).result(30) == "new"
    assert any(worker.blockage for worker in app.workers.list())
    holder.cancel()
    wait_for_status(holder, "cancelled")
    wait_until(lambda: health().status_code == 200)


def test_a_task_that_computes_in_threads_is_named_with_the_option(app, supervised, ledger):
    worker = supervised(app="unruly:app")
    for n in range(4):
        app.enqueue("sample.gated_in_thread", [n])
    jobs = [app.enqueue("unruly.compute", [n]) for n in range(2)]
    worker.wait_for_output("Task unruly.compute computes in threads")
    ledger.open_gate()
    assert "process=True" in worker.output and "gated_in_thread" not in worker.output
    assert [job.result(30) for job in jobs] == [None, None]
