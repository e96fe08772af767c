"""A worker in a terminal, in a bare container, and in a program that has been patched."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.processes import DUETIME
from support.waiting import wait_for_status, wait_until

IN_A_CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture
def in_a_container():
    if sys.platform != "linux" or subprocess.run([*IN_A_CONTAINER, "true"]).returncode:
        pytest.skip("this system lets no test make a container")
    return IN_A_CONTAINER


@pytest.mark.parametrize("process", ["", "1"])
def test_each_printed_line_appears_at_once(app, supervised, process):
    worker = supervised(app="unruly:app", env={"PROCESS": process, "PYTHONUNBUFFERED": ""})
    app.enqueue("unruly.say", ["hello from a job"])
    worker.wait_for_output("hello from a job")


def test_ctrl_c_lets_subprocesses_and_job_processes_finish(app, supervised, ledger):
    worker = supervised(app="unruly:app", env={"PROCESS": "1"})
    jobs = [app.enqueue("sample.wait_in_a_shell"), app.enqueue("unruly.compute", ["apart"])]
    wait_until(lambda: len(ledger.entries("start")) == 2)
    everyone = worker.descendants()
    worker.signal_group(signal.SIGINT)
    worker.wait_for_output("Stopping")
    ledger.open_gate()
    assert worker.wait() == 0 and "Traceback" not in worker.output
    assert [(job.info().status, job.info().errors) for job in jobs] == [("complete", [])] * 2
    assert psutil.wait_procs(everyone, timeout=10)[1] == []


def test_ctrl_z_suspends_the_jobs_too(app, supervised, ledger):
    worker = supervised()
    job = app.enqueue("sample.gated", ["held"])
    process = psutil.Process(wait_until(lambda: ledger.entries("start"))[0].pid)
    worker.signal_group(signal.SIGTSTP)
    for each in (process, psutil.Process(worker.pid)):
        wait_until(lambda each=each: each.status() == psutil.STATUS_STOPPED)
    worker.signal_group(signal.SIGCONT)
    ledger.open_gate()
    assert wait_for_status(job, "complete").errors == []


def test_as_process_1_with_no_writable_folder_it_works_and_reaps_orphans(
    app, spawn, in_a_container
):
    no_folder = "import tempfile; tempfile.tempdir = '/nowhere'; import duetime.__main__"
    command = [*in_a_container, sys.executable, "-c", no_folder, "worker", "unruly:app"]
    spawn(*command).wait_for_output("is ready")
    app.enqueue("unruly.leave_orphans").result(30)
    wait_until(lambda: app.enqueue("unruly.count_children_of_init").result(30) == 1)


@pytest.mark.parametrize(
    ("library", "patch"),
    [
        ("gevent", "from gevent import monkey; monkey.patch_all()"),
        ("gevent", "from gevent import monkey; monkey.patch_all(thread=False, select=False)"),
        ("eventlet", "import eventlet; eventlet.monkey_patch()"),
    ],
)
def test_a_monkey_patched_app_is_refused_with_the_cause(spawn, tmp_path, library, patch):
    (tmp_path / "green.py").write_text(f"{patch}\nfrom sample import app\n")
    own = spawn(sys.executable, "-c", "import green; green.app.worker().run()", cwd=tmp_path)
    supervised = spawn(*DUETIME, "worker", "green:app", cwd=tmp_path)
    assert (own.wait(), supervised.wait()) == (1, 2)
    for process in (own, supervised):
        assert f"that {library} has monkey-patched" in process.output.splitlines()[-1]


def test_a_job_process_that_has_grown_is_replaced(app, supervised):
    supervised(
        "--max-memory", "250MB", "--concurrency", "1", app="unruly:app", env={"PROCESS": "1"}
    )
    first, grown, after = (app.enqueue("unruly.grow", [n]).result(30) for n in (0, 300, 0))
    assert first == grown != after != os.getpid()
