import json
import signal
import stat
import sys

import pytest

from duetime import App
from support.processes import DUETIME
from support.server import free_port
from support.waiting import wait_until

SPAN = ["--start", "2023-03-13", "--end", "2023-03-15"]
NO_URL = {"DUETIME_URL": ""}


def test_backfill_start_waits_and_prints_a_table(cli, supervised, ledger):
    supervised()
    done = cli("backfill", "start", "--rule", "1", "--rule", "2", *SPAN, "--mode", "serial")
    assert done.returncode == 0
    rows = [line.split() for line in done.stdout.splitlines()]
    assert [
        "2",
        "2023-03-13T00:00:00Z",
        "2023-03-15T00:00:00Z",
        "4",
        "0",
        "0",
        "4",
        "0",
        "0",
    ] in rows
    assert "(serial) is complete" in done.stdout
    assert len(ledger.labels("end")) == 8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_backfill_start_reads_a_file_as_people_save_it(cli, supervised, tmp_path, encoding):
    supervised()
    text = '{\r\n"rule_id": 1, "start": "2023-03-13 01:00+01:00", "end": "20230315T000000Z"}\r\n'
    (tmp_path / "request.json").write_bytes(text.encode(encoding))
    [backfill] = json.loads(cli("backfill", "start", "request.json", "--json").stdout)["backfills"]
    assert (backfill["start"], backfill["counts"]["complete"]) == ("2023-03-13T00:00:00.000Z", 4)


def test_a_backfill_that_fails_exits_with_1(cli, supervised):
    supervised()
    done = cli("backfill", "start", "--rule", "broken", *SPAN, "--mode", "serial")
    assert done.returncode == 1
    assert "paused" in done.stdout
    assert "ValueError: [bold]no data[/bold]" in done.stdout


def test_ctrl_c_leaves_a_backfill_running(app, spawn):
    app.rule(every="1d", id="r")(lambda: 1)
    app.worker().run(until_idle=True)
    command = spawn(*DUETIME, "backfill", "start", "--rule", "r", *SPAN)
    command.wait_for_output("No worker is running").signal(signal.SIGINT)
    assert command.wait() == 130
    assert "goes on running" in command.output
    assert app.backfills.get(command.output.split()[2]).info().status == "running"


def test_status(app, cli, supervised, clock):
    assert "No workers" in cli("status").stdout
    app.enqueue("t", queue="[red]rides")
    app.enqueue("t", queue="[red]rides", delay="1h")
    clock.advance("90s")
    supervised("--queue", "mail", "--concurrency", "3")
    assert ["[red]rides", "1", "1", "0", "0", "1m30s"] in map(
        str.split, cli("status").stdout.splitlines()
    )
    shown = json.loads(cli("status", "--json").stdout)
    assert shown["queues"][0]["lateness"] == 90
    assert [(w["queues"], w["concurrency"]) for w in shown["workers"]] == [(["mail"], 3)]


def test_the_url_and_namespace_options_win_over_the_apps_own(
    app, spawn, server, namespace, tmp_path
):
    elsewhere = f"redis://127.0.0.1:{free_port()}"
    code = f"import duetime\napp = duetime.App('{elsewhere}', namespace='x')\n"
    (tmp_path / "fixed.py").write_text(code + "app.task(name='t')(lambda: 1)")
    spawn(
        *DUETIME, "worker", "fixed:app", "--url", server.url, "--namespace", namespace, cwd=tmp_path
    )
    assert app.enqueue("t").result(30) == 1


def test_producer(app, spawn, stored):
    producer = spawn(*DUETIME, "producer").wait_for_output("is ready")
    job = app.enqueue("t", delay="10ms")
    wait_until(lambda: stored.members("ready:0:default") == [job.id])
    producer.signal(signal.SIGTERM)
    assert producer.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["backfill", "start", "--rule", "nope", *SPAN], "unknown rule"),
        (["backfill", "start", "--rule", "1", "--start", "2023-03-13 09:00"], "no time zone"),
        (["backfill", "start", "--rule", "1", *SPAN, "--mode", "synchronised"], "'synchronized'"),
        (["backfill", "start"], "either a FILE"),
        (["backfill", "start", "-"], "not valid JSON"),
        (["backfill", "start", "missing.json"], "no file"),
        (["worker", "sample:app", "--lease", "soon"], "not a duration"),
        (["worker", "sample:app", "--processes", "0"], "processes"),
        (["worker", "sample.py"], "module:attribute"),
        (["worker", "nowhere:app"], "no module 'nowhere'"),
        (["worker", "sample:ledger"], "no duetime App named 'ledger'"),
        (["status", "--url", "localhost"], "redis://"),
        (["status", "--namespace", "a b"], "namespace"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(cli, stored, arguments, message):
    done = cli(*arguments, stdin="[{")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert stored.names() == set()


@pytest.mark.parametrize("command", [["status"], ["producer"], ["worker", "sample:app"]])
def test_no_server_says_how_to_get_one(cli, command):
    done = cli(*command, env=NO_URL)
    assert done.returncode == 2
    assert "duetime dev" in done.stderr


def test_a_server_that_is_down_is_named_without_its_password(cli):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    done = cli("worker", "sample:app", "--url", url, env={"REQUEST_TIMEOUT": "100ms"})
    assert done.returncode == 2
    assert "Cannot reach" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_dev_keeps_its_jobs_over_a_stop_and_a_kill(spawn, cli, tmp_path, namespace, monkeypatch):
    def start_dev():
        return spawn(*DUETIME, "dev", "sample:app", env=NO_URL, cwd=tmp_path).wait_for_output(
            "is ready"
        )

    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    dev, app = start_dev(), App(namespace=namespace)
    try:
        job = app.enqueue("sample.mark", args=["kept"])
        assert job.result(30) == "kept"
        url_file = tmp_path / ".duetime/url"
        assert stat.S_IMODE(url_file.stat().st_mode) == 0o600
        assert url_file.read_text().split(":")[2].partition("@")[0] not in dev.output
        assert "already running" in cli("dev", "sample:app", env=NO_URL).stderr

        for stop in (signal.SIGINT, signal.SIGHUP, signal.SIGKILL):
            dev.signal_group(stop)
            assert dev.wait() in (0, -signal.SIGKILL)
            dev = start_dev()
            assert App(namespace=namespace).jobs.get(job.id).result(0) == "kept"
    finally:
        dev.signal(signal.SIGTERM)
        assert dev.wait() == 0


def test_dev_runs_a_command_and_exits_with_its_code(cli):
    code = "import sample, sys; sys.exit(sample.mark.enqueue(7).result(30))"
    assert cli("dev", "sample:app", "--", sys.executable, "-c", code, env=NO_URL).returncode == 7
