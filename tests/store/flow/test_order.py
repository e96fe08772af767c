"""Jobs of one value of `ordered_by` run one at a time, in the order in which they came."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass
from uuid import UUID

import pytest

from duetime import InvalidInput, JobFailed, Limit, current
from support.by_hand import HandWorker


@pytest.fixture
def deliver(app):
    return app.task(name="deliver", ordered_by="customer")(lambda number, customer="a": number)


def test_six_webhooks_with_one_503_are_delivered_in_order(app):
    delivered = []

    @app.task(ordered_by="customer", backoff="30ms")
    async def webhook(customer: str, number: int):
        if (customer, number, current().attempt) == ("a", 1, 1):
            raise ConnectionError(503)
        delivered.append((customer, number))

    for number in range(6):
        webhook.using(priority=number, queue=f"q{number % 2}").enqueue("a", number)
    webhook.enqueue("b", 0)
    app.worker().run(until_idle=True)
    assert [number for customer, number in delivered if customer == "a"] == [0, 1, 2, 3, 4, 5]
    assert delivered.index(("b", 0)) < delivered.index(("a", 1))


def test_many_values_run_side_by_side_and_each_alone(app):
    seen, running, most = defaultdict(list), set(), 0

    @app.task(ordered_by="value", limit=Limit(concurrency=10))
    async def work(value: int, number: int):
        nonlocal most
        assert value not in running
        running.add(value)
        most = max(most, len(running))
        await asyncio.sleep(0)
        running.remove(value)
        seen[value].append(number)

    dice = random.Random(1)
    app.enqueue_many(work.bind(dice.randrange(30), number) for number in range(600))
    app.worker().run(until_idle=True)
    assert all(numbers == sorted(numbers) for numbers in seen.values())
    assert (sum(map(len, seen.values())), most, app.stats.totals().failed_jobs) == (600, 10, 0)


def test_a_job_that_has_ended_in_any_way_holds_no_line(app, deliver, clock):
    failing, expiring = deliver.enqueue(0), deliver.using(expires="1s").enqueue(1)
    cancelled, delayed, last = (
        deliver.enqueue(2),
        deliver.using(delay="1m").enqueue(3),
        deliver.enqueue(4),
    )
    assert (last.info().status, last.info().waiting_for) == (
        "waiting",
        "an earlier job in its line",
    )
    worker = HandWorker(app)
    assert list(worker.exchange()) == [failing.id] and cancelled.cancel()
    clock.advance("2s")
    assert worker.exchange() == worker.fail(failing.id) == {}
    assert expiring.info().status == "expired"
    failing.retry()
    clock.advance("1m")
    for job in (delayed, last, failing):
        assert list(worker.exchange(complete=list(worker.held))) == [job.id]


def test_a_line_outlives_the_worker_of_its_first_job(app, deliver):
    first, _ = deliver.enqueue(0), deliver.enqueue(1)
    (worker := HandWorker(app)).exchange()
    worker.leave(crashed=True)
    assert list(HandWorker(app).exchange()) == [first.id]


@pytest.mark.parametrize("is_declared", [True, False])
def test_jobs_by_name_keep_their_order(app, make_app, is_declared):
    seen = []

    @dataclass
    class Mail:
        tenant: UUID

    @app.task(name="send", ordered_by="mail.tenant")
    async def send(number: int, mail: Mail):
        await asyncio.sleep(0.005 - number / 1000)
        seen.append(number)

    if is_declared:
        HandWorker(app).leave()
    caller, mail = make_app(), {"tenant": str(UUID(int=7))}
    for number in range(5):
        caller.enqueue(
            "send",
            [number, mail] if number % 2 else [number],
            None if number % 2 else {"mail": mail},
        )
    if is_declared:
        send.enqueue(5, Mail(UUID(int=7)))
    without = caller.enqueue("send", [0, {}])
    app.worker().run(until_idle=True)
    assert seen == list(range(5 + is_declared))
    with pytest.raises(JobFailed, match="tenant"):
        without.result(0)


def test_a_job_waits_for_its_line_its_key_and_its_parents_in_any_order(app, deliver):
    worker, parent = HandWorker(app), deliver.enqueue(0, "other")
    holder, ahead = deliver.using(key="k").enqueue(1, "third"), deliver.enqueue(2)
    worker.exchange()
    holder.cancel()
    job = deliver.using(key="k", after=parent).enqueue(3)
    for done, awaited in (
        (parent, "an earlier job in its line"),
        (ahead, "the running job with its key"),
    ):
        assert (worker.exchange(complete=[done.id]), job.info().waiting_for) == ({}, awaited)
    assert list(worker.exchange(complete=[holder.id])) == [job.id]


def test_a_replaced_job_keeps_its_place_unless_its_value_changes(app, deliver):
    first, second = deliver.using(key=1).enqueue(0), deliver.enqueue(1)
    other = deliver.enqueue(2, "b")
    deliver.using(key=1, replace=True).enqueue(3)
    assert second.info().status == "waiting"
    deliver.using(key=1, replace=True).enqueue(4, "b")
    worker = HandWorker(app)
    assert worker.exchange().keys() == {second.id, other.id}
    assert list(worker.exchange(complete=[other.id])) == [first.id]


def test_a_path_that_leads_nowhere_is_refused(app):
    with pytest.raises(InvalidInput, match="ordered_by: t has no parameter 'mial'"):
        app.task(name="t", ordered_by="mial.tenant")(lambda mail: 1)
    task = app.task(name="t", ordered_by="mail.tenant")(lambda mail=None: 1)
    with pytest.raises(InvalidInput, match="the dict has no field 'tenant'"):
        task.enqueue({"to": "ada"})
    with pytest.raises(InvalidInput, match="no value for"):
        task.enqueue()


def run_all(app, *jobs):
    app.worker().run(until_idle=True)
    assert [job.info().status for job in jobs] == ["complete"] * len(jobs)


def test_a_parent_that_is_replaced_into_its_childs_line_goes_first(app, deliver):
    parent = deliver.using(key="k").enqueue(1, "a")
    child = deliver.using(after=parent).enqueue(2, "b")
    deliver.using(key="k", replace=True).enqueue(1, "b")
    run_all(app, parent, child, deliver.enqueue(3, "b"))


def test_jobs_from_before_a_deploy_go_before_those_that_wait_for_them(make_app):
    def body(customer, waits):
        return waits and current().receive("go")

    old, new = make_app(), make_app()
    before, now = old.task(name="t")(body), new.task(name="t", ordered_by="customer")(body)
    holder = before.using(key="k").enqueue("a", True)
    old.worker().run(until_idle=True)
    follow_up = now.using(key="k", replace=True).enqueue("a", False)
    parent = before.enqueue("b", False)
    child = now.using(after=parent.id).enqueue("b", False)
    assert holder.signal("go") and follow_up.signal("go")
    run_all(new, holder, follow_up, parent, child)


def test_a_parent_that_is_retried_after_its_child_goes_first(app, deliver):
    others = app.enqueue_many([app.task(name="other")(lambda: None).bind()] * 1500)
    app.worker().run(until_idle=True)
    parent = deliver.enqueue(1)
    child = deliver.using(after=[*others, parent], when="ended").enqueue(2)
    assert child.cancel() and parent.cancel()
    app.worker().run(until_idle=True)
    child.retry()
    parent.retry()
    run_all(app, parent, child)


def test_jobs_that_are_retried_together_keep_their_order(app):
    ran = []
    task = app.task(name="t", ordered_by="line", retries=0)(
        lambda line, n: ran.append(n) or 1 / (len(ran) > 300)
    )
    jobs = app.enqueue_many(task.bind("a", n) for n in range(300))
    app.worker().run(until_idle=True)
    app.jobs.retry(task="t")
    run_all(app, *jobs)
    assert ran == [*range(300)] * 2


def test_a_redacted_value_is_in_no_key_name(app, stored):
    options = {"ordered_by": "token", "limit": Limit(concurrency=1, per="token")}
    task = app.task(name="t", redact=["token"], **options)(lambda token: None)
    app.enqueue_many([task.bind("sekrit-99")] * 2)
    assert "sekrit" not in str(stored.names())
