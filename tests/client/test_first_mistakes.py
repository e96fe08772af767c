"""The slips that new users make, and whether the answer names the fix."""

import os
import pty
import subprocess
from dataclasses import dataclass

import pytest

from duetime import App, InvalidInput, NotFound
from duetime.testing import harness
from support.processes import DUETIME
from support.waiting import PATIENCE


@dataclass
class Order:
    id: int


def receipt(order: Order) -> None: ...


def test_a_misspelt_upstream_rule_is_pointed_out(app, cli, caplog):
    app.rule(every="1d", id="load")(receipt_of := lambda: None)
    app.rule(every="1d", id="summary", name="summary", after=["laod"])(receipt_of)
    app.worker().run(until_idle=True)
    assert "Rule 'summary' does not run" in caplog.text
    assert "Did you mean 'load'?" in caplog.text
    assert "runs after 'laod'" in cli("rule", "list").stdout
    assert "Did you mean 'load'?" in cli("rule", "show", "laod").stderr
    with pytest.raises(NotFound, match="once a worker starts"):
        app.rules.get("other")


def test_a_timeout_says_why_nothing_moves(app):
    job = app.task(receipt).enqueue(Order(1))
    with pytest.raises(TimeoutError, match=r"no worker is running\. It is ready"):
        job.result(0)


def test_a_timeout_under_the_harness_names_drain():
    task = (app := App()).task(receipt)
    with harness(app), pytest.raises(TimeoutError, match=r"only in drain\(\)"):
        task.enqueue(Order(1)).result(0)


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda app, task: task.enqueue({"id": 1}), "pass it as Order"),
        (lambda app, task: task.enqueue(Order(1), delay="1s"), ".using(delay=...)"),
        (lambda app, task: task.delay(Order(1)), "Use .enqueue(...)"),
        (lambda app, task: task.using(process=True), "Give it to @app.task"),
        (lambda app, task: task.using(countdown=3), "use delay"),
        (lambda app, task: task.s(Order(1)), "Use .bind(...)"),
        (lambda app, task: app.task(bind=True), "use current()"),
        (lambda app, task: app.enqueue(task), "give its name or id as text"),
        (lambda app, task: app.enqueue_many([{"task": "t", "arg": []}]), "Did you mean 'args'?"),
    ],
)
def test_a_wrong_call_names_the_right_one(app, slip, advice):
    with pytest.raises((InvalidInput, AttributeError)) as refusal:
        slip(app, app.task(receipt))
    assert advice in str(refusal.value)


def test_commands_doubt_names_that_nothing_has(app, cli, tmp_path):
    app.task(receipt).enqueue(Order(1))
    assert "Did you mean 'default'?" in cli("queue", "pause", "defualt").stdout
    for verb in ("list", "retry"):
        assert "No worker has declared" in cli("job", verb, "--task", "receipt").stdout
    (tmp_path / "chores.py").write_text("from duetime import App\napp = App()\n")
    assert "Try chores:app." in cli("worker", "chores:ap").stderr
    assert "Did you mean 'chores'?" in cli("worker", "chore:app").stderr


def test_a_traceback_starts_in_the_task_and_is_shown_once(app, cli):
    job = app.task(name="divide", retries=1)(lambda: 1 / 0).enqueue()
    app.worker().run(until_idle=True)
    assert job.info().errors[0].traceback.count("  File ") == 1
    shown = cli("job", "show", job.id).stdout
    assert "(2 times)" in shown
    assert shown.count("Traceback") == 1
    assert "Failed jobs: 1." in cli("status").stdout


def test_a_narrow_terminal_gets_whole_ids(app, environment):
    job = app.task(receipt).enqueue(Order(10**15))
    reader, terminal = pty.openpty()
    subprocess.run(
        [*DUETIME, "job", "list"],
        env=environment | {"COLUMNS": "80", "TERM": "dumb"},
        stdout=terminal,
        timeout=PATIENCE,
        check=True,
    )
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        lines = screen.read(10_000).decode().splitlines()
    assert lines[-1].split()[:2] == [job.id, job.info().task]
    assert max(map(len, lines)) <= 80


def test_commands_point_to_the_option_or_program_that_was_meant(cli, tmp_path):
    assert "give --rule load with" in cli("backfill", "start", "load").stderr
    code = "from django.contrib.auth.models import User\nfrom duetime.django import app\n"
    (tmp_path / "chores.py").write_text(code)
    assert "manage.py duetime worker" in cli("worker", "chores:app").stderr
    (tmp_path / "manage.py").touch()
    assert "manage.py duetime worker" in cli("worker", "shop").stderr


def test_a_worker_with_no_tasks_names_include(app, caplog):
    app.worker().run(until_idle=True)
    assert "App(include=[...])" in caplog.text
