"""A limit that all jobs share, beside one for each value."""

from collections import Counter

import pytest

from duetime import InvalidInput, Limit
from support.by_hand import HandWorker


def declare(app, shared, per, name="send"):
    limits = [Limit(**per, per="mail.tenant"), Limit(**shared)]
    task = app.task(name=name, limit=limits)(lambda mail: 1)

    def enqueue(tenant, count, **options):
        jobs = app.enqueue_many([task.using(**options).bind({"tenant": tenant})] * count)
        tenants.update({job.id: tenant for job in jobs})
        return jobs

    tenants = enqueue.tenants = {}
    return enqueue


def count(enqueue, job_ids):
    return Counter(enqueue.tenants[job_id] for job_id in job_ids)


@pytest.mark.parametrize("per", [{"concurrency": 4}, {"rate": "1000/s"}])
def test_a_small_tenants_mails_do_not_wait_behind_a_large_ones(app, clock, per):
    enqueue, worker, started = (
        declare(app, {"rate": "2/s", "name": "mail"}, per),
        HandWorker(app),
        [],
    )
    enqueue("large", 200)
    enqueue("small", 3)
    for _ in range(5):
        started += (claims := worker.exchange(complete=list(worker.held)))
        assert len(claims) == 2
        clock.advance("1s")
    assert count(enqueue, started[:8])["small"] == 3


def test_both_limits_are_exact_and_both_are_used_in_full(app):
    enqueue, worker = declare(app, {"concurrency": 5}, {"concurrency": 2}), HandWorker(app)
    enqueue("a", 9, queue="first")
    enqueue("a", 9, queue="second")
    assert count(enqueue, worker.exchange()) == {"a": 2}
    enqueue("b", 9)
    enqueue("c", 9)
    done = 0
    while worker.exchange() or worker.held:
        running = count(enqueue, worker.held)
        assert max(running.values()) <= 2 and running.total() <= 5
        assert running.total() == 5 or done > 12
        worker.exchange(complete=[next(iter(worker.held))])
        done += 1
    assert done == 36


def test_a_values_rate_and_its_delays_hold_up_no_other(app, clock):
    enqueue, worker = declare(app, {"concurrency": 9}, {"rate": "2/m"}), HandWorker(app)
    enqueue("a", 5)
    enqueue("b", 1, delay="10s")
    enqueue("b", 1, delay="5s")
    for wait, expected in [(0, "aa"), (5, "b"), (5, "b"), (49, ""), (1, "aa"), (60, "a")]:
        clock.advance(wait)
        assert count(enqueue, worker.exchange(complete=list(worker.held))) == Counter(expected)


def test_a_queue_with_no_worker_holds_up_no_other_and_cancelling_frees_all(app):
    enqueue = declare(app, {"concurrency": 2}, {"concurrency": 1})
    unserved, served = enqueue("a", 5, queue="other"), enqueue("a", 2)
    worker = HandWorker(app, queues=["default"])
    assert list(worker.exchange()) == [served[0].id]
    assert (unserved[1].info().waiting_for, app.queues.clear("other")) == ("its limit", 5)
    assert list(worker.exchange(complete=[served[0].id])) == [served[1].id]


def test_a_named_limit_is_shared_with_a_task_that_has_only_that(app):
    enqueue = declare(app, {"concurrency": 2, "name": "mail"}, {"concurrency": 2})
    alone = app.task(name="alone", limit=Limit(concurrency=2, name="mail"))(lambda: 1)
    jobs, worker, done = (
        [*enqueue("a", 4), *app.enqueue_many([alone.bind()] * 4)],
        HandWorker(app),
        [],
    )
    while claims := worker.exchange(complete=list(worker.held)):
        assert len(claims) == 2
        done += claims
    assert sorted(done) == [job.id for job in jobs]


def test_a_deploy_changes_both_numbers_for_jobs_that_wait(make_app):
    old, new = make_app(), make_app()
    enqueue = declare(old, {"concurrency": 1}, {"concurrency": 1})
    enqueue("a", 5)
    enqueue("b", 5)
    held = HandWorker(old, age=60).exchange()
    declare(new, {"concurrency": 5}, {"concurrency": 3})
    assert sorted(count(enqueue, held | HandWorker(new).exchange()).values()) == [2, 3]


def test_jobs_by_name_and_from_before_the_second_limit_get_both(make_app, clock):
    old, new, ran = make_app(), make_app(), []
    before = old.task(name="t", limit=Limit(concurrency=9, per="tenant"))(lambda tenant: 1)
    limits = [Limit(rate="3/m"), Limit(rate="2/m", per="tenant")]
    new.task(name="t", limit=limits)(lambda tenant: ran.append(tenant))
    before.enqueue("b")
    make_app().enqueue_many([{"task": "t", "args": [tenant]} for tenant in "aaacc"])
    new.worker().run(until_idle=True)
    assert len(ran) == 3 and max(Counter(ran).values()) <= 2
    clock.advance("1m")
    new.worker().run(until_idle=True)
    assert sorted(ran) == [*"aaabcc"]


@pytest.mark.parametrize(
    "limits",
    [
        [Limit(1), Limit(2)],
        [Limit(1, per="a"), Limit(2, per="a")],
        [Limit(1), Limit(1, per="a"), Limit(1, per="a")],
        [Limit(1, name="n"), Limit(1, per="a", name="n")],
        [7],
    ],
)
def test_other_lists_of_limits_are_refused(app, limits):
    with pytest.raises(InvalidInput, match="limit: give"):
        app.task(limit=limits)
