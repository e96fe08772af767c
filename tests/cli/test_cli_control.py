import json
import signal

from duetime import current
from support.by_hand import HandWorker
from support.processes import DUETIME

SPAN = ["--start", "2023-03-13", "--end", "2023-03-17"]


def test_job_commands(app, cli, working):
    app.task(name="divide", retries=0)(lambda a, b: a / b)
    with working(app):
        assert (
            cli(
                "job", "enqueue", "divide", "--args", "[1]", "--kwargs", '{"b": 4}', "--wait"
            ).stdout
            == "0.25\n"
        )
        failed = cli("job", "enqueue", "divide", "--args", "[1, 0]", "--wait")
    assert failed.returncode == 1
    assert "ZeroDivisionError" in failed.stdout and "Arguments  1, 0" in failed.stdout

    later = cli(
        "job", "enqueue", "divide", "--args", '["\\u001b[2J", NaN]', "--delay", "1h"
    ).stdout.strip()
    listed = cli("job", "list").stdout
    assert (listed.count("divide"), "\x1b" in listed) == (3, False)
    assert json.loads(cli("job", "show", later, "--json").stdout)["args"] == ["\x1b[2J", "NaN"]
    assert cli("job", "cancel", later).stdout == "Cancelled 1 job.\n"
    assert json.loads(cli("job", "retry", "--status", "failed", "--json").stdout) == {"retried": 1}
    assert cli("job", "delete", "--status", "cancelled").stdout == "Deleted 1 job.\n"
    for arguments in (["show", later], ["retry"], ["enqueue", "divide", "--args", "{"]):
        assert cli("job", *arguments).returncode == 2


def test_queue_commands(app, cli):
    app.enqueue("t", queue="mail")
    cli("queue", "pause", "mail")
    assert "mail (paused)" in cli("queue", "list").stdout
    assert cli("queue", "clear", "mail").stdout == "Cancelled 1 jobs.\n"
    cli("queue", "resume", "mail")
    assert not any(queue["paused"] for queue in json.loads(cli("queue", "list", "--json").stdout))


def test_status_watch_follows_changes(app, spawn):
    watch = spawn(*DUETIME, "status", "--watch").wait_for_output("No unfinished jobs")
    app.enqueue("t", queue="fresh")
    watch.wait_for_output("fresh").signal(signal.SIGINT)
    assert watch.wait() == 0


def test_rule_commands_and_filling_gaps(app, cli, clock, working):
    app.rules.put("nightly", task=app.task(name="t")(lambda: 1), cron="@daily", tz="Europe/Berlin")
    clock.advance("3d")
    assert "@daily (Europe/Berlin)" in cli("rule", "list").stdout
    assert json.loads(cli("rule", "gaps", "nightly", "--json").stdout) == [
        {"start": "2027-01-03T23:00:00.000Z", "end": "2027-01-05T23:00:00.000Z", "reason": "missed"}
    ]
    with working(app):
        assert (
            json.loads(cli("backfill", "fill-gaps", "--json").stdout)["backfills"][0]["total"] == 2
        )
    assert "nothing to fill" in cli("backfill", "fill-gaps").stdout
    cli("rule", "pause", "nightly")
    assert "paused by hand" in cli("rule", "show", "nightly").stdout
    assert "next runs at 2027-01-07T23:00:00Z" in cli("rule", "resume", "nightly").stdout
    assert (
        app.jobs.get(cli("rule", "run", "nightly").stdout.strip()).info().run.rule_id == "nightly"
    )
    cli("rule", "delete", "nightly")
    assert "no rule 'nightly'" in cli("rule", "show", "nightly").stderr


def test_backfill_commands(app, cli):
    app.rule(every="1d", id="r", live=False)(lambda: 1)
    worker = HandWorker(app)
    assert "dry run" in cli("backfill", "start", "--rule", "r", *SPAN, "--dry-run").stdout
    assert "No backfills" in cli("backfill", "list").stdout
    started = cli(
        "backfill", "start", "--rule", "r", *SPAN, "--mode", "serial", "--no-wait", "--json"
    )
    group_id = json.loads(started.stdout)["id"]
    worker.fail(*worker.exchange(complete=list(worker.exchange())))

    shown = cli("backfill", "show", group_id).stdout
    for expected in ("r █✗··", "is paused", "ValueError: no", f"backfill retry {group_id}"):
        assert expected in shown
    app.queues.pause("default")
    assert "is running" in cli("backfill", "retry", group_id).stdout
    assert "waiting for its paused queue" in cli("backfill", "show", group_id).stdout
    for verb, status in [("pause", "paused"), ("resume", "running"), ("cancel", "cancelled")]:
        assert json.loads(cli("backfill", verb, group_id, "--json").stdout)["status"] == status
    assert group_id in cli("backfill", "list").stdout


def test_a_request_file_with_a_repeated_or_misspelt_field_is_refused(cli):
    for text, message in [
        ('[{"rule_id": "r", "start": "2020-01-01", "start": "2021-01-01"}]', "'start' twice"),
        ('[{"ruleId": "r", "start": "2020-01-01"}]', "Item 1: 'ruleId' is not a field"),
    ]:
        assert message in cli("backfill", "start", "-", stdin=text).stderr


def test_tasks_run_now_and_the_start_of_an_id(app, cli, clock):
    task = app.task(name="t")(lambda: object())
    app.rule(name="r", every="1d", live=False)(lambda: None)
    first = cli(
        "job", "enqueue", "t", "--delay", "1h", "--retries", 0, "--timeout", "1m"
    ).stdout.strip()
    clock.advance("1s")
    second = task.using(delay="1h").enqueue()
    assert f"Several jobs begin with {first[:4]}" in cli("job", "show", first[:4]).stderr
    assert "There is no job 'fff'" in cli("job", "show", "fff").stderr
    assert cli("job", "run-now", first[:11]).stdout == f"Job {first} is due now.\n"
    assert cli("job", "cancel", second.id[:11]).stdout == "Cancelled 1 job.\n"
    group = app.backfills.start([{"rule_id": "r", "start": "2024-01-01"}])
    app.worker().run(until_idle=True)
    assert "complete" in cli("backfill", "show", group.id[:6]).stdout
    assert "result cannot be stored" in cli("job", "show", first).stdout
    assert cli("task", "list").stdout.splitlines()[-1].split()[:4] == ["t", "1", "0", "0"]


def test_dev_starts_with_a_locale_that_is_not_installed(cli, tmp_path):
    (tmp_path / "chores.py").write_text("from duetime import App\napp = App()\n")
    absent = {"LANG": "xx_YY.UTF-8", "LC_ALL": "xx_YY.UTF-8", "DUETIME_URL": ""}
    assert cli("dev", "chores:app", "--", "echo", "up", env=absent).stdout == "up\n"


def test_signals_and_steps(app, cli):
    task = app.task(name="t")(lambda: [current().receive("a"), current().receive("b")])
    job = task.using(key="k").enqueue()
    child = cli("job", "enqueue", "t", "--after", job.id, "--when", "ended").stdout.strip()
    assert cli("job", "signal", "a", "--job", job.id, "--value", '{"n": 1}').returncode == 0
    app.worker().run(until_idle=True)
    shown = cli("job", "show", job.id).stdout
    assert "waiting for the signal 'b'" in shown and shown.count("receive") == 2
    assert cli("job", "signal", "b", "--task", "t", "--key", "other").returncode == 1
    assert "either --job" in cli("job", "signal", "b", "--task", "t").stderr
    assert cli("job", "signal", "b", "--task", "t", "--key", "k").returncode == 0
    app.worker().run(until_idle=True)
    assert (job.result(0), app.jobs.get(child).info().steps[0].name) == ([{"n": 1}, None], "a")
