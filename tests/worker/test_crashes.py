"""Who is blamed when a process or a whole container dies."""

import signal
from collections import Counter

from support.by_hand import HandWorker
from support.waiting import wait_for_status, wait_until


def test_jobs_beside_one_that_crashes_start_twice_and_all_at_once(app, supervised, ledger):
    healthy = [app.enqueue("sample.gated", args=[n]) for n in range(11)]
    culprit = app.enqueue("sample.crash", args=["culprit"])
    supervised()
    info = wait_for_status(culprit, "failed")
    assert [error.type for error in info.errors] == ["WorkerCrashed"] * 3
    starts = dict.fromkeys(range(11), 2) | {"culprit": 3}
    wait_until(lambda: Counter(ledger.labels("start")) == starts)
    ledger.open_gate()
    assert len({job.result(30) for job in healthy}) == 11
    assert Counter(ledger.labels("start")) == starts


def test_a_task_whose_jobs_all_crash_takes_one_worker_process_down(app, supervised, ledger):
    healthy = app.enqueue("sample.gated", ["healthy"])
    culprits = [app.enqueue("sample.crash", [n], priority=-n) for n in range(4)]
    supervised("--concurrency", "2")
    for culprit in culprits:
        wait_for_status(culprit, "failed")
    ledger.open_gate()
    assert wait_for_status(healthy, "complete").attempts == 2


def test_a_job_that_kills_its_container_fails_at_the_fifth_time(app, supervised, ledger):
    culprit = app.enqueue("unruly.kill_the_container", ["culprit"])
    healthy = [app.enqueue("unruly.take_a_while") for _ in range(2)]
    for _ in range(5):
        assert supervised("--lease", "1s", app="unruly:app").wait() == -signal.SIGKILL
    supervised(app="unruly:app")
    assert [error.type for error in wait_for_status(culprit, "failed").errors] == ["WorkerLost"] * 5
    assert all(job.result(30) for job in healthy)


def test_without_a_supervisor_a_job_fails_at_its_fifth_crash(app, unsupervised):
    job = app.enqueue("sample.crash", args=["culprit"])
    for _ in range(5):
        assert unsupervised(lease="500ms").wait() == -signal.SIGKILL
    unsupervised()
    assert len(wait_for_status(job, "failed").errors) == 5


def test_a_job_that_cancels_every_task_is_found_and_harms_no_other(app, supervised, ledger):
    healthy = app.enqueue("sample.gated", ["healthy"])
    culprit = app.enqueue("sample.cancel_all")
    supervised()
    wait_until(lambda: culprit.info().finished_at)
    ledger.open_gate()
    assert healthy.result(30)


def test_a_suspect_runs_in_the_worker_if_the_app_cannot_start_twice(app, supervised, ledger):
    job = app.enqueue("sample.gated", ["suspect"])
    worker = supervised(app="exclusive:app")
    wait_until(lambda: ledger.entries("start"))
    worker.descendants()[0].kill()
    worker.wait_for_output("A job process could not start")
    ledger.open_gate()
    assert job.result(30) == app.workers.list()[0].pid


def test_a_worker_is_unhealthy_while_no_job_process_can_start(app, watched, ledger):
    worker, health = watched("--concurrency", "1", env={"PROCESS": "1"})
    ledger.open_gate("broken")
    job = app.enqueue("unruly.crash", ["culprit"])
    wait_until(lambda: "No process can start" in health().text)
    assert "importing the app raised ImportError('a bad deploy')" in worker.output
    wait_for_status(job, "scheduled")
    ledger.path.with_name("broken").unlink()
    assert wait_for_status(job, "failed").attempts == 3
    assert "attempt 3, failed for good" in worker.output
    wait_until(lambda: health().status_code == 200)


def test_an_error_of_the_worker_blames_no_job_and_restarts_back_off(app, supervised, ledger):
    job = app.enqueue("sample.gated", ["innocent"])
    worker = supervised(app="faulty:app")
    for wait in ("0.2", "0.4", "0.8"):
        worker.wait_for_output(f"The next one starts in {wait} s")
    assert "a bug in the worker" in worker.output
    ledger.open_gate()
    info = wait_for_status(job, "complete")
    assert (info.attempts, info.errors) == (1, [])


def test_a_job_with_few_chances_left_is_not_held_while_its_process_starts(app, supervised, ledger):
    job = app.task(name="sample.gated")(lambda label: None).enqueue("suspect")
    for _ in range(3):
        worker = HandWorker(app)
        wait_until(worker.exchange)
        worker.leave(crashed=True)
    supervised(app="slow_to_start:app")
    wait_until(lambda: ledger.entries("import"))
    wait_for_status(job, "scheduled")
    ledger.open_gate()
    assert wait_for_status(job, "complete").attempts == 4
