import asyncio
import json
import logging
import re
import sys

import pytest
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from duetime import Retry
from support.waiting import wait_for_status

CONFIGURED = """
    import logging.config
    from contextlib import asynccontextmanager
    from duetime import App

    def configure():
        handlers = {"console": {"class": "logging.StreamHandler"}}
        root = {"level": "INFO", "handlers": ["console"]}
        logging.config.dictConfig({"version": 1, "handlers": handlers, "root": root})

    configure()
    app = App()

    @app.task(name="broken", retries=0)
    def broken(configures_again):
        if configures_again:
            configure()
        extra = {"order": 7, "paid": False, "level": "gold", "odd": {(1, 2): float("nan")}}
        logging.getLogger("shop").info("about to fail", extra=extra)
        raise RuntimeError("the invoice is missing")
"""


@pytest.fixture
def worker_with(module, spawn, tmp_path):
    def start(source, *options, **environment):
        module("shop", source, load=False)
        command = [sys.executable, "-m", "duetime", "worker", "shop:app", *options]
        return spawn(*command, cwd=tmp_path, env=environment)

    return start


def test_dictconfig_does_not_silence_failures(app, worker_with):
    worker = worker_with(CONFIGURED)
    app.enqueue_many({"task": "broken", "args": [again]} for again in (False, True))
    worker.wait_for_output("failed for good: RuntimeError: the invoice is missing", times=2)
    assert "Worker" in worker.output and "in broken" in worker.output


def test_json_lines_have_extra_fields_and_the_exception(app, worker_with):
    worker, job = worker_with(CONFIGURED, "--log-format", "json"), app.enqueue("broken", [False])
    lines = worker.wait_for_output("failed for good").output.splitlines()
    own, failure = map(json.loads, lines[-2:])
    assert (own["order"], own["paid"], own["level"], own["extra_level"]) == (
        7,
        False,
        "INFO",
        "gold",
    )
    assert (own["job_id"], own["odd"]) == (job.id, {"[1, 2]": "NaN"})
    assert failure["exception"].startswith("Traceback") and failure["job_id"] == job.id


def test_debug_lines_say_when_a_job_starts_and_ends_with_the_zone(app, worker_with):
    source = "import duetime\napp = duetime.App()\napp.task(name='t', process=True)(lambda: 1)"
    worker, job = worker_with(source, "--log-level", "debug", TZ="XST-5:30"), app.enqueue("t")
    worker.wait_for_output("has returned")
    line = rf"\+05:30 DEBUG +Job {job.id} of t, attempt 1, "
    assert re.search(rf"{line}starts\n.*{line}has returned after \d+\.\d ms", worker.output)


def test_debug_lines_are_off_unless_asked_for(app, caplog):
    task = app.task(name="t", retries=0)(lambda: 1 / 0)
    for level, count in ((logging.INFO, 0), (logging.DEBUG, 1)):
        caplog.set_level(level, "duetime")
        task.enqueue()
        app.worker().run(until_idle=True)
        assert caplog.text.count("has raised ZeroDivisionError after") == count


def test_sentry_gets_the_exception_with_its_frames(app, working):
    events = []

    @app.task(retries=1)
    def charge():
        raise ValueError("no such card")

    @app.task(retries=0, timeout="10ms")
    async def hang():
        await asyncio.Event().wait()

    client = sentry_sdk.Client(
        before_send=lambda event, _hint: events.append(event),
        default_integrations=False,
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )
    sentry_sdk.get_global_scope().set_client(client)
    try:
        with working(app):
            jobs = [wait_for_status(task.enqueue(), "failed") for task in (charge, hang)]
    finally:
        sentry_sdk.get_global_scope().set_client(None)
    errors = [event["exception"]["values"][-1] for event in events]
    assert [(e["type"], e["stacktrace"]["frames"][0]["function"]) for e in errors] == [
        ("ValueError", "charge"),
        ("TimeoutError", "hang"),
    ]
    assert [event["extra"]["job_id"] for event in events] == [job.id for job in jobs]


def test_a_retry_that_the_task_asks_for_names_its_cause(app, caplog):
    @app.task(retries=1)
    def send():
        try:
            raise ConnectionError("421 try later")
        except ConnectionError:
            raise Retry  # noqa: B904

    send.enqueue()
    app.worker().run(until_idle=True)
    assert "asked to be retried after ConnectionError: 421" in caplog.records[0].getMessage()
