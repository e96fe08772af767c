"""Suspects and large arguments get only a share of a worker."""

import asyncio

import pytest

from duetime import Limit
from support.by_hand import HandWorker
from support.waiting import wait_for_status, wait_until

MEBIBYTE = "x" * 2**20


@pytest.fixture
def crash(app, clock):
    def crash(times):
        for _ in range(times):
            worker = HandWorker(app)
            worker.exchange()
            worker.leave(crashed=True)
            clock.advance("4s")

    return crash


def test_jobs_that_have_gone_down_together_twice_are_spread_over_time(app, clock, crash):
    jobs = app.enqueue_many([app.task(name="t")(lambda: 1).bind()] * 20)
    crash(2)
    waits = {(clock.now - job.info().due_at).total_seconds() for job in jobs}
    assert len(waits) > 10 and 0 < min(waits) < max(waits) <= 4


def test_after_two_crashes_suspects_take_turns_and_hold_up_no_other_job(app, crash):
    suspects = {job.id for job in app.enqueue_many([app.task(name="t")(lambda: 1).bind()] * 20)}
    crash(2)
    other = app.enqueue("t")
    without_turns, worker = HandWorker(app), HandWorker(app)
    without_turns.turns = 0
    assert list(without_turns.exchange()) == [other.id]
    claims = worker.exchange_once()
    assert len(claims) == 8 and claims.keys() <= suspects
    assert app.queues.list()[0].ready == 12


@pytest.mark.parametrize("limit", [None, Limit(concurrency=5)])
def test_a_quarantined_job_needs_all_turns_and_gets_no_company(app, crash, limit):
    task = app.task(name="t", limit=limit)(lambda: 1)
    jobs = [task.enqueue(), task.enqueue()]
    crash(3)
    culprit, innocent = sorted(jobs, key=lambda job: job.info().due_at)
    worker = HandWorker(app)
    worker.turns = 7
    assert worker.exchange() == {}
    fresh = task.using(priority=5).enqueue()
    worker.turns = 8
    assert list(worker.exchange_once()) == [culprit.id]
    worker.leave(crashed=True)
    worker = HandWorker(app)
    assert list(worker.exchange_once()) == [innocent.id]
    assert list(worker.exchange_once(complete=[innocent.id])) == [culprit.id]
    worker.leave(crashed=True)
    statuses = [job.info().status for job in (culprit, innocent, fresh)]
    assert statuses == ["failed", "complete", "ready"]


def test_a_worker_takes_no_new_job_beside_a_quarantined_job_for_a_lease(app, crash, working):
    order = []

    @app.task
    async def note(label):
        order.append(label)
        if label == "suspect":
            await asyncio.sleep(0.05)
            order.append("survived")

    note.enqueue("suspect")
    crash(3)
    fresh = note.enqueue("fresh")
    with working(app, lease="1h"):
        fresh.result(30)
    assert order == ["suspect", "survived", "fresh"]


def test_a_suspect_that_waits_for_its_turn_holds_no_permit(app, crash):
    task = app.task(name="t", limit=Limit(concurrency=1))(lambda: 1)
    suspect = task.enqueue()
    crash(2)
    other, worker = task.enqueue(), HandWorker(app)
    worker.turns = 0
    assert list(worker.exchange()) == [other.id]
    worker.turns = 8
    assert worker.exchange() == {}
    assert list(worker.exchange(complete=[other.id])) == [suspect.id]


def test_claims_are_bounded_by_bytes_and_keep_their_order(app):
    task = app.task(name="t")(lambda text: 1)
    large = [task.enqueue(MEBIBYTE).id for _ in range(6)]
    small, worker = task.enqueue(""), HandWorker(app)
    worker.bytes = 2 * 2**20
    assert list(worker.exchange_once()) == [*large[:2], small.id]
    worker.bytes = 0
    assert (worker.exchange(), app.queues.list()[0].ready) == ({}, 4)
    worker.bytes = 1
    assert list(worker.exchange_once()) == [large[2]]


def test_a_worker_holds_64_mib_of_arguments_and_goes_on_with_small_jobs(app, working, ledger):
    @app.task
    async def held(text: str) -> None:
        ledger.note("start", None)
        while text and not ledger.is_open():
            await asyncio.sleep(0.01)

    jobs = [held.enqueue(MEBIBYTE * 7) for _ in range(12)]
    with working(app):
        wait_until(lambda: len(ledger.entries()) == 10)
        held.enqueue("").result(30)
        assert app.queues.list()[0].running == 10
        ledger.open_gate()
        assert {wait_for_status(job, "complete").attempts for job in jobs} == {1}
