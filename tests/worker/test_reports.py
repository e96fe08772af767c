"""A completion that nothing waits for may wait for the next claim. No other report does."""

import threading
from contextlib import contextmanager

import pytest

from duetime import Limit
from duetime._worker import exchange
from support.waiting import wait_for_status


@pytest.fixture
def quick(app):
    return app.task(name="quick", retries=0)(lambda divisor=1: 1 / divisor)


@pytest.fixture
def beside_a_long_job(app, working, monkeypatch):
    """Runs a worker that does not poll, and in which one job goes on running."""
    monkeypatch.setattr(exchange, "POLL_SECONDS", 3600)
    may_end = threading.Event()
    long = app.task(name="long")(lambda: may_end.wait(60))

    @contextmanager
    def work(report_within=3600, **options):
        monkeypatch.setattr(exchange, "_REPORT_WITHIN_SECONDS", report_within)
        with working(app, **options):
            wait_for_status(long.enqueue(), "running")
            yield
            may_end.set()

    return work


def test_a_completion_is_reported_although_no_claim_follows(quick, beside_a_long_job):
    with beside_a_long_job(report_within=0.005):
        assert quick.enqueue().result(30) == 1


def test_what_something_waits_for_is_reported_at_once(app, quick, beside_a_long_job):
    with beside_a_long_job():
        for options in ({"key": "k"}, {"limit": Limit(concurrency=1)}):
            assert quick.using(**options).enqueue().result(30) == 1
        wait_for_status(quick.enqueue(0), "failed")
        app.queues.pause("default")
        child = quick.using(after=quick.enqueue()).enqueue()
        app.queues.resume("default")
        assert child.result(30) == 1


def test_so_is_a_job_whose_slot_another_waits_for(app, quick, beside_a_long_job):
    with beside_a_long_job(concurrency=2):
        assert [job.result(30) for job in app.enqueue_many([quick.bind()] * 20)] == [1] * 20
