import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from duetime import Conflict, InvalidInput
from support.by_hand import HandWorker
from support.waiting import wait_for_status, wait_until


@pytest.fixture
def sync(app):
    return app.task(name="sync")(lambda value=None: value)


def test_one_job_for_a_key_however_it_is_enqueued(app, sync):
    keyed = sync.using(key="sync:42")
    with ThreadPoolExecutor(8) as pool:
        [job] = set(pool.map(keyed.enqueue, range(100)))
    in_bulk = app.enqueue_many([keyed.bind(), sync.bind(), *[sync.using(key=7).bind()] * 2])
    assert (in_bulk[0], in_bulk[2], len(set(in_bulk))) == (job, in_bulk[3], 3)
    assert app.enqueue("sync", key="sync:42") == sync.find("sync:42") == job
    assert app.task(name="other")(lambda: 1).using(key="sync:42").enqueue() != job
    app.worker().run(until_idle=True)
    assert (sync.find("sync:42"), job.info().key) == (None, "sync:42")
    assert keyed.enqueue() != job


@pytest.mark.parametrize(
    "ending", ["fails", "is cancelled", "is cancelled by key", "is cleared", "expires"]
)
def test_a_key_is_free_as_soon_as_its_job_ends(app, sync, clock, ending):
    keyed, worker = sync.using(key="sync:42", key_ttl="1h", expires="1s"), HandWorker(app)
    job = keyed.enqueue()
    {
        "fails": lambda: worker.fail(*worker.exchange()),
        "is cancelled": job.cancel,
        "is cancelled by key": lambda: sync.cancel("sync:42"),
        "is cleared": lambda: app.queues.clear("default"),
        "expires": lambda: (clock.advance("2s"), worker.exchange()),
    }[ending]()
    assert (sync.find("sync:42"), sync.cancel("sync:42")) == (None, False)
    assert keyed.enqueue() != job
    with pytest.raises(Conflict, match="key"):
        job.retry()


def test_a_key_stays_with_a_recovered_job(app, sync):
    job, worker = sync.using(key="k").enqueue(), HandWorker(app)
    worker.exchange()
    worker.leave(crashed=True)
    assert sync.using(key="k").enqueue() == job


def test_key_ttl(app, sync, clock, stored):
    keyed = sync.using(key="k", key_ttl="10m")
    job = keyed.enqueue(1)
    app.worker().run(until_idle=True)
    clock.advance("599s")
    assert (keyed.enqueue(2).result(0), sync.find("k")) == (1, None)
    clock.advance("1s")
    app.worker().run(until_idle=True)
    assert "unique" not in stored.names()
    assert keyed.enqueue(3) != job


@pytest.mark.parametrize("first", [{}, {"delay": "1h"}, {"queue": "other", "priority": 5}])
def test_replace_takes_the_new_arguments_and_due_time(app, sync, clock, first):
    job = sync.using(key="k", **first).enqueue("x" * 20_000)
    replacing = sync.using(key="k", replace=True, delay="5s")
    assert app.enqueue_many([replacing.bind("second"), replacing.bind("last")]) == [job, job]
    app.worker().run(until_idle=True)
    assert job.info().status == "scheduled"
    clock.advance("5s")
    app.worker().run(until_idle=True)
    assert (job.result(0), job.info().attempts) == ("last", 1)


def test_replacing_a_running_job_makes_one_follow_up(app, sync):
    replacing, worker = sync.using(key="k", replace=True), HandWorker(app)
    running = replacing.enqueue(1)
    worker.exchange()
    follow_up = replacing.enqueue(2)
    assert follow_up == replacing.enqueue(3) != running == sync.using(key="k").enqueue(4)
    assert (worker.exchange(), follow_up.info().status, follow_up.info().args) == (
        {},
        "waiting",
        [3],
    )
    assert list(worker.fail(running.id)) == [follow_up.id]
    assert sync.find("k") == follow_up


def test_cancel_by_key_ends_both_and_a_later_enqueue_is_not_lost(app, sync):
    replacing, worker = sync.using(key="k", replace=True), HandWorker(app)
    running = replacing.enqueue(1)
    worker.exchange()
    follow_up = replacing.enqueue(2)
    assert sync.cancel("k")
    fresh = sync.using(key="k").enqueue(3)
    assert list(worker.exchange(complete=[running.id])) == [fresh.id]
    assert (running.info().status, follow_up.info().status) == ("cancelled", "cancelled")


def test_a_job_may_enqueue_its_own_follow_up_unless_it_is_cancelled(app, working):
    batches, is_cancelled = [], threading.Event()

    @app.task
    def offer(batch: int):
        batches.append(batch)
        if batch == 3:
            is_cancelled.wait(30)
        offer.using(key="search").enqueue(batch + 1)

    with working(app):
        offer.using(key="search").enqueue(0)
        wait_until(lambda: len(batches) == 4)
        last = offer.find("search")
        assert asyncio.run(offer.acancel("search"))
        is_cancelled.set()
        wait_for_status(last, "cancelled")
    assert (batches, offer.find("search"), len(list(app.jobs.list()))) == ([0, 1, 2, 3], None, 4)


@pytest.mark.parametrize(
    "options", [{"replace": True}, {"key_ttl": 1}, {"key": ""}, {"key": 1.5}, {"key": "k" * 1001}]
)
def test_bad_key_options_are_refused(sync, options):
    with pytest.raises(InvalidInput, match="key"):
        sync.using(**options)


def test_a_job_past_its_expiry_does_not_stand_for_a_new_one(app, sync, clock):
    stale = sync.using(key="k", expires="1s").enqueue(1)
    clock.advance("2s")
    assert (sync.using(key="k").enqueue(2).info().args, stale.info().status) == ([2], "expired")
