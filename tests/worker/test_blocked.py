"""A job that blocks the event loop, or starves it."""

import signal

import pytest

from support.processes import is_running
from support.waiting import wait_for_status, wait_until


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


def test_jobs_that_end_just_before_the_block_do_not_run_again(app, supervised, ledger):
    jobs = [app.enqueue("sample.mark", [n], queue=str(n)) for n in range(2)]
    for turns in range(2):
        app.enqueue("unruly.block_after_turns", ["blocker", turns], queue=str(turns))
        supervised("--lease", "1s", "--queue", str(turns), app="unruly:app")
    assert [job.result(30) for job in jobs] == [0, 1]
    assert sorted(map(str, ledger.labels("start"))) == ["0", "1", "blocker", "blocker"]


def test_a_block_by_what_a_job_has_left_behind_is_ended_too(app, supervised, ledger):
    job = app.enqueue("unruly.block_after_returning", ["ghost"])
    supervised("--lease", "1s", app="unruly:app")
    [start] = wait_until(lambda: ledger.entries("start"))
    assert app.enqueue("sample.mark", ["new"]).result(30) == "new"
    assert wait_for_status(job, "complete").attempts == 1
    wait_until(lambda: not is_running(start.pid))


def test_a_job_whose_time_went_to_another_blocker_is_not_killed(app, supervised):
    jobs = [
        app.enqueue("unruly.block_for", [3.2]),
        app.enqueue("unruly.block_within_timeout", [0.8]),
    ]
    supervised(app="unruly:app")
    assert [job.result(30) for job in jobs] == [None, None]


def test_a_job_process_beside_it_still_times_out_and_can_be_cancelled(app, supervised, ledger):
    timed, cancelled = app.enqueue("unruly.hang_apart", [0]), app.enqueue("unruly.wait_apart", [1])
    app.enqueue("unruly.block_until_gate", ["blocker"])
    supervised("--lease", "1h", app="unruly:app", env={"POOL": "1"})
    assert wait_for_status(timed, "failed").errors[0].type == "TimeoutError"
    cancelled.cancel()
    wait_for_status(cancelled, "cancelled")
    assert not any(is_running(entry.pid) for entry in ledger.entries("lingers"))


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
