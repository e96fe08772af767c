import asyncio
import threading
from collections import Counter
from uuid import UUID

import pytest

from duetime import App, InvalidInput, Limit, current
from duetime._store.exchange import Outcome
from support.by_hand import HandWorker
from support.waiting import wait_for_status, wait_until


def limited(app, task="t", **limit):
    return app.task(name=task, limit=Limit(**limit))(lambda tenant=None: None)


def test_concurrency_is_exact_across_workers(app, working):
    running, peaks = Counter(), Counter()

    @app.task(limit=Limit(concurrency=3, per="tenant"), backoff=0)
    async def work(tenant: UUID, n: int):
        with lock:
            running[tenant] += 1
            peaks[tenant] = max(peaks[tenant], running[tenant])
        await asyncio.sleep(0.002)
        with lock:
            running[tenant] -= 1
        if n % 7 == 0 and current().attempt == 1:
            raise RuntimeError

    lock, tenants = threading.Lock(), [UUID(int=n) for n in range(3)]
    jobs = app.enqueue_many(work.bind(tenant, n) for n in range(50) for tenant in tenants)
    jobs += [app.enqueue(work.name, [tenant], {"n": n}) for n in range(20) for tenant in tenants]
    with working(app), working(app), working(app):
        assert all(job.result(60) is None for job in jobs)
    assert peaks == dict.fromkeys(tenants, 3)


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": "1/s"}])
def test_held_jobs_take_no_slot_use_no_attempt_and_cause_no_polling(app, clock, limit):
    held = app.enqueue_many([limited(app, **limit).bind()] * 10_000)
    free = app.task(name="free")(lambda: None).enqueue()
    worker = HandWorker(app)
    assert set(worker.exchange(4)) == {held[0].id, free.id}
    info = held[1].info()
    assert (info.status, info.waiting_for, info.attempts) == ("waiting", "its limit", 0)
    assert app.queues.list()[0].waiting == 9999
    assert worker.exchange(4) == {}
    assert worker.wait_us == (1_000_000 if "rate" in limit else None)


def test_a_rate_holds_over_every_period_and_not_only_on_average(app, clock):
    task, worker, starts = limited(app, rate="10/s"), HandWorker(app), []
    for step in range(40):
        app.enqueue_many([task.bind()] * {0: 3, 9: 40}.get(step, 0))
        starts += [step] * len(worker.exchange(complete=list(worker.held)))
        clock.advance("100ms")
    assert (
        starts
        == [0] * 3 + [9] * 7 + [10] * 3 + [19] * 7 + [20] * 3 + [29] * 7 + [30] * 3 + [39] * 7
    )


def test_a_rate_holds_on_the_real_clock_and_retries_count(app, working):
    starts = []

    @app.task(limit=Limit(rate="5/100ms"))
    async def flaky():
        starts.append((await app.jobs.aget(current().job_id)).ainfo())
        starts[-1] = (await starts[-1]).started_at
        if current().attempt == 1:
            raise RuntimeError

    with working(app, concurrency=1):
        for job in app.enqueue_many([flaky.bind()] * 10):
            job.result(30)
    assert len(starts) == 20
    assert all(
        (later - earlier).total_seconds() >= 0.1
        for earlier, later in zip(starts, starts[5:], strict=False)
    )


def test_tasks_share_a_named_limit_by_priority_and_an_unserved_queue_holds_up_nobody(app):
    a, b = limited(app, "a", concurrency=1, name="db"), limited(app, "b", concurrency=1, name="db")
    a.using(queue="unserved").enqueue()
    low, high = a.enqueue(), b.using(priority=1).enqueue()
    worker = HandWorker(app, queues=["default"])
    assert list(worker.exchange()) == [high.id]
    assert list(worker.exchange(complete=[high.id])) == [low.id]


def test_a_dead_workers_permits_come_back_with_its_jobs(app):
    jobs = app.enqueue_many([limited(app, concurrency=2).bind()] * 3)
    victim, successor = HandWorker(app), HandWorker(app)
    assert (len(victim.exchange()), successor.exchange()) == (2, {})
    victim.leave(crashed=True)
    assert list(successor.exchange()) == [job.id for job in jobs[:2]]


def test_delayed_cancelled_expired_and_snoozed_jobs_leave_no_permit_behind(app, clock, stored):
    task, worker = limited(app, concurrency=1, rate="100/s"), HandWorker(app)
    first, cancelled, expiring = task.enqueue(), task.enqueue(), task.using(expires="1s").enqueue()
    delayed = task.using(delay="1m").enqueue()
    assert (first.cancel(), delayed.info().status) == (True, "scheduled")
    assert list(worker.exchange()) == [cancelled.id]
    clock.advance("2s")
    assert worker.exchange(outcomes=[Outcome(cancelled.id, "snooze", None, "d", 5000)]) == {}
    assert (expiring.info().status, cancelled.cancel()) == ("expired", True)
    clock.advance("1m")
    assert list(worker.exchange()) == [delayed.id]
    worker.exchange(complete=[delayed.id])
    clock.advance("2s")
    worker.exchange()
    assert not {
        name
        for name in stored.names()
        if name.startswith(("limits:", "held", "line", "starts", "agenda"))
    }


def test_a_limit_for_some_jobs_only(app):
    task = app.task(name="t")(lambda tenant: None)
    some = task.using(limit=Limit(concurrency=1, per="tenant"))
    app.enqueue_many([*(some.bind(tenant) for tenant in "aab"), task.bind("a")])
    app.enqueue("t", kwargs={"tenant": "b"}, limit={"concurrency": 1, "per": "tenant"})
    assert len(HandWorker(app).exchange()) == 3


def test_a_deploy_changes_the_numbers_for_jobs_that_wait(make_app):
    old, new = make_app(), make_app()
    old.enqueue_many([limited(old, concurrency=1).bind()] * 5)
    limited(new, concurrency=3)
    assert len(HandWorker(new).exchange()) == 3


def test_runs_of_a_rule_are_limited_too(app, working):
    may_end = threading.Event()
    app.rule(every="1h", id="r", live=False, limit=Limit(concurrency=1))(lambda: may_end.wait(30))
    group = app.backfills.start(
        {"rule_id": "r", "start": "2020-01-01", "end": "2020-01-02"}, concurrency=5
    )
    with working(app):
        wait_until(lambda: [(q.running, q.waiting) for q in app.queues.list()] == [(1, 4)])
        may_end.set()
        assert group.join(30).status == "complete"


def test_an_idle_worker_wakes_for_a_delayed_limited_job(app, working, monkeypatch):
    monkeypatch.setattr("duetime._worker.exchange.POLL_SECONDS", 3600)
    task = limited(app, rate="1/50ms")
    with working(app):
        for delay in (0, 0, "100ms"):
            wait_for_status(task.using(delay=delay).enqueue(), "complete")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Limit, "needs a concurrency"),
        (lambda: Limit(concurrency=0), "concurrency"),
        (lambda: Limit(rate="fast"), "100/s"),
        (lambda: Limit(rate="0/s"), "100/s"),
        (lambda: Limit(rate="5/fortnight"), "rate"),
        (lambda: limited(App(), concurrency=1, per="user"), "no parameter 'user'"),
        (
            lambda: [
                limited(app, str(n), concurrency=n, name="db") for app in [App()] for n in (1, 2)
            ],
            "same numbers",
        ),
    ],
)
def test_bad_limits_are_refused(make, message):
    with pytest.raises(InvalidInput, match=message):
        make()


@pytest.mark.parametrize(
    ("rate", "period"),
    [("5/s", 1000), ("5/min", 60_000), ("5 / 2 hours", 7_200_000), ("5/250ms", 250)],
)
def test_spellings_of_a_rate(rate, period):
    assert Limit(rate=rate)._numbers == (0, 5, period)


def claims_in_order(worker, count):
    order = []
    while len(order) < count:
        order += worker.exchange(complete=list(worker.held)).values()
    return order


@pytest.mark.parametrize("concurrency", [1, 4])
def test_queues_take_turns_at_a_limit_and_no_priority_starves(app, concurrency):
    task = limited(app, concurrency=concurrency)
    app.enqueue_many(task.using(queue=queue).bind() for queue in "abc" for _ in range(100))
    app.enqueue_many([task.using(priority=-1, queue="low").bind()] * 100)
    served = Counter(record.queue for record in claims_in_order(HandWorker(app), 120))
    assert min(served[queue] for queue in "abc") >= 25
    assert 1 <= served["low"] <= 12


def test_a_lane_that_is_owed_a_permit_and_has_lost_its_worker_holds_up_nobody(app, clock):
    task = limited(app, concurrency=1)
    app.enqueue_many(task.using(queue=queue).bind() for queue in "ab" for _ in range(3))
    both = HandWorker(app)
    [(job_id, record)] = both.exchange().items()
    both.exchange(0, complete=[job_id])
    clock.advance("50ms")
    assert len(HandWorker(app, queues=[record.queue]).exchange()) == 1


def test_a_worker_that_does_not_know_a_task_uses_up_none_of_its_rate(app, make_app):
    jobs = app.enqueue_many([limited(app, rate="2/h").bind()] * 2)
    make_app().worker().run(until_idle=True)
    app.worker().run(until_idle=True)
    assert [job.info().status for job in jobs] == ["complete"] * 2


@pytest.mark.parametrize("new_limit", [None, Limit(rate="100/s", per="tenant")])
def test_a_deploy_frees_the_jobs_of_every_value(make_app, new_limit):
    old, new = make_app(), make_app()
    task = limited(old, rate="1/h", per="tenant")
    old.enqueue_many(task.bind(tenant) for tenant in range(300) for _ in range(2))
    old.worker().run(until_idle=True)
    new.task(name="t", limit=new_limit)(lambda tenant: None)
    new.worker().run(until_idle=True)
    assert len(list(new.jobs.list(status="complete"))) == 600
