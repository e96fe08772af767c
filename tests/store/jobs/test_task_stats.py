"""The figures of each task, and the lateness of a queue with limited jobs."""

import asyncio
import re
from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from duetime import Limit, current
from duetime.web import create_app
from support.by_hand import HandWorker


def test_each_task_has_its_counts_and_times(app, clock):
    steady = app.task(name="steady")(lambda: 1)
    flaky = app.task(name="flaky", retries=1)(lambda fails: 1 / (current().attempt > fails))
    app.task(name="unused")(lambda: 1)
    app.enqueue_many([steady.bind(), steady.using(queue="b").bind(), flaky.bind(1), flaky.bind(2)])
    clock.advance("3s")
    app.worker().run(until_idle=True)
    HandWorker(app)
    assert steady.enqueue().cancel() and app.enqueue("anything").cancel()
    tasks = {task.name: task for task in asyncio.run(app.stats.atasks())}
    counts = {name: (t.complete, t.retried, t.failed, t.cancelled) for name, t in tasks.items()}
    assert counts == {
        "(other)": (0, 0, 0, 1),
        "flaky": (1, 2, 1, 0),
        "steady": (2, 0, 0, 1),
        "unused": (0, 0, 0, 0),
    }
    assert (tasks["steady"].lateness.sum, sum(tasks["flaky"].duration.counts)) == (6, 4)
    assert timedelta(seconds=2) < tasks["steady"].lateness.percentile(50) < timedelta(seconds=5)
    assert tasks["unused"].duration.percentile(50) is None


@pytest.mark.large
def test_tasks_and_their_labels_are_bounded(app):
    app.enqueue_many(app.task(name=f"t{n}")(lambda: 1).bind() for n in range(1020))
    app.worker().run(until_idle=True)
    tasks = app.stats.tasks()
    assert (len(tasks), sum(task.complete for task in tasks)) == (1001, 1020)
    with TestClient(create_app(app, auth=None)) as web:
        found = re.findall(
            r'task_jobs_total.*"complete",task="(.*)"\} (\d+)', web.get("/metrics").text
        )
        assert web.get("/api/stats/tasks").json()["items"][0]["complete"] == 20
    assert (len(found), found[0]) == (101, ("(other)", "920"))


def lateness(app):
    return app.queues.list()[0].lateness.total_seconds()


@pytest.mark.parametrize("delay", [0, 10])
@pytest.mark.parametrize("has_other_worker", [False, True])
def test_limited_jobs_that_no_worker_serves_make_their_queue_late(
    app, clock, delay, has_other_worker
):
    task = app.task(name="t", limit=Limit(concurrency=2))(lambda: 1)
    other = has_other_worker and HandWorker(app, queues=["other"])
    app.enqueue_many([task.using(delay=delay).bind()] * 200)
    for duration in (delay, 90):
        clock.advance(duration)
        if other:
            other.exchange()
    assert lateness(app) == 90


def test_waiting_for_a_limit_is_not_lateness(app, clock):
    task = app.task(name="t", limit=Limit(concurrency=1))(lambda: 1)
    first, *_ = app.enqueue_many([task.bind()] * 3)
    (worker := HandWorker(app)).exchange()
    clock.advance("10m")
    worker.exchange()
    assert lateness(app) == 0
    worker.exchange(0, complete=[first.id])
    clock.advance("5s")
    assert lateness(app) == 5
