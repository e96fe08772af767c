"""A renamed task, with the code from before and after side by side."""

import pytest

from duetime import Limit, current
from support.by_hand import HandWorker


@pytest.fixture
def versions(make_app):
    def declare(**options):
        old, new = make_app(), make_app()
        before = old.task(name="old", **options)(lambda n=0: n)
        after = new.task(name="new", aliases=["old"], **options)(lambda n=0: [current().task, n])
        return old, new, before, after

    return declare


def test_jobs_under_an_alias_are_the_tasks(versions):
    old, new, before, _ = versions()
    job = before.enqueue(1)
    assert [info.task for info in new.jobs.list(task="new")] == ["new"]
    new.worker().run(until_idle=True)
    assert job.result(0) == ["new", 1]
    assert [info.id for info in old.jobs.list(task="old")] == [job.id]
    assert [(task.name, task.complete) for task in old.stats.tasks()] == [("new", 1)]


def test_a_key_is_one_key_under_both_names(versions):
    _, new, before, after = versions()
    first = before.using(key="a").enqueue(1)
    assert after.using(key="a").enqueue(2) == after.find("a") == first
    worker = HandWorker(new)
    second = after.using(key="b").enqueue(1)
    assert before.using(key="b").enqueue(2) == before.find("b") == second
    assert after.using(key="a", replace=True).enqueue(3) == first
    worker.exchange()
    follow_up = after.using(key="a", replace=True).enqueue(4)
    assert list(worker.exchange(complete=[first.id, second.id])) == [follow_up.id]
    worker.fail(follow_up.id)
    assert before.find("a") is after.find("a") is None
    follow_up.retry()
    assert before.cancel("a") and follow_up.info().status == "cancelled"


def test_a_limit_is_one_limit_under_both_names(versions):
    old, new, before, after = versions(limit=Limit(concurrency=1))
    first, _ = before.enqueue(), HandWorker(old)
    second, worker = after.enqueue(), HandWorker(new)
    assert list(worker.exchange()) == [first.id]
    assert list(worker.exchange(complete=[first.id])) == [second.id]


def test_the_jobs_of_two_merged_tasks_share_the_limit(make_app, clock):
    old, new, limit = make_app(), make_app(), Limit(rate="1/m")
    jobs = [old.task(name=name, limit=limit)(lambda: 1).enqueue() for name in ("a", "b")]
    new.task(name="c", aliases=["a", "b"], limit=limit)(lambda: 1)
    for done in (1, 2):
        new.worker().run(until_idle=True)
        assert sum(job.info().status == "complete" for job in jobs) == done
        clock.advance("2m")


def test_an_alias_that_is_dropped_no_longer_holds(versions, make_app):
    _, new, _, _ = versions()
    HandWorker(new, age=60).leave()
    (newer := make_app()).task(name="new")(lambda: 1)
    HandWorker(newer)
    assert newer.enqueue("old").info().task == "old"
