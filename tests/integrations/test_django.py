"""The example project, run through its manage.py. Its own tests are in tests/apps/probes."""

import json
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANAGE = ROOT / "examples/django_shop/manage.py"


@pytest.fixture
def manage(spawn, server, namespace, tmp_path):
    """From another folder, and with only the settings to say where the server is."""
    settings = {"SHOP_URL": server.url, "SHOP_NAMESPACE": namespace}
    unset = {"DUETIME_URL": "", "DUETIME_NAMESPACE": ""}

    def start(*arguments, python=sys.executable, **more):
        command = [python, MANAGE, *arguments, "--settings", "probes.settings"]
        return spawn(*command, env=settings | unset | more, cwd=tmp_path)

    return start


def output_of(process):
    assert process.wait() == 0, process.output
    return process.output


def count_passed(process):
    return int(re.search(r"Ran (\d+) tests?", output_of(process))[1])


def test_plain_tasks(manage):
    assert count_passed(manage("test", "orders", "probes.tests")) == 7


def test_the_backend_for_django_tasks(manage, newest_python):
    assert (
        count_passed(manage("test", "orders", "newsletter", "probes", python=newest_python)) == 19
    )


def test_manage_py_runs_a_worker_and_the_other_commands(manage, app):
    output_of(manage("migrate"))
    worker = manage("duetime", "worker", "--concurrency", "2").wait_for_output("is ready")
    job = app.enqueue("orders.tasks.remind", [1])
    assert job.result(timeout=30) is None
    shown = json.loads(output_of(manage("duetime", "job", "show", job.id, "--json")))
    assert shown["status"] == "complete"
    first, second = (app.enqueue("probes.tasks.query_apart").result(30) for _ in range(2))
    assert (
        first == second == [True, first[1], "the state"] and first[1] != app.workers.list()[0].pid
    )
    worker.popen.terminate()
    assert worker.wait() == 0


def test_manage_py_passes_on_errors_and_their_exit_code(manage):
    process = manage("duetime", "job", "show", "123")
    assert process.wait() == 2
    assert process.output.startswith("Error: ")


ENQUEUE = """
from probes.framework.tasks import echo, usually_inline
from support.waiting import wait_until

for result in (echo.enqueue(7), usually_inline.using(backend="default").enqueue()):
    wait_until(lambda: result.refresh() or result.is_finished)
    print(result.return_value)
"""


@pytest.mark.own_server
def test_a_worker_process_runs_django_tasks_even_if_the_server_stalls(manage, newest_python, app):
    worker = manage("duetime", "worker", python=newest_python, SHOP_TIMEOUT="400ms")
    worker.wait_for_output("is ready")
    stalled = app.enqueue("probes.framework.tasks.echo", [1], meta={"stall": "800"})
    assert (stalled.result(30), stalled.info().attempts) == ([[1], {}], 1)
    assert worker.output.count("ServerUnavailable") == 0 and "has stalled" in worker.output
    shell = manage("shell", "--no-imports", "--command", ENQUEUE, python=newest_python)
    assert output_of(shell).splitlines() == ["[[7], {}]", "moved"]
    worker.popen.terminate()
    assert worker.wait() == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"namspace": "x"}, "Did you mean 'namespace'?"),
        ("redis://:secret@localhost", "give a dict"),
    ],
)
def test_a_bad_setting_is_named(spawn, setting, message):
    code = f"from django.conf import settings; settings.configure(DUETIME={setting!r})"
    process = spawn(sys.executable, "-c", f"{code}\nimport duetime\nduetime.django.app")
    assert process.wait() == 1
    assert message in process.output and "secret" not in process.output
