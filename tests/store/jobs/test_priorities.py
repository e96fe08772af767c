import random
import threading

import pytest

from duetime import current
from support.waiting import wait_until


@pytest.fixture
def order():
    return []


@pytest.fixture
def note(app, order):
    @app.task
    async def note(label):
        order.append(label)
        if label == "high" and current().attempt == 1:
            raise RuntimeError

    return note


def test_high_goes_next_with_its_retry_and_low_does_not_starve(app, note, order):
    app.enqueue_many(note.bind(n) for n in range(1000))
    note.using(priority=10).enqueue("high")
    note.using(priority=-10).enqueue("low")
    app.worker(concurrency=1).run(until_idle=True)
    assert order[:2] == ["high", "high"]
    assert order.index("low") == 16
    assert [label for label in order if isinstance(label, int)] == list(range(1000))


def test_equal_priorities_go_in_due_order(app, note, order, clock):
    delays = random.Random(2).choices(range(1, 50), k=600)
    for n, delay in enumerate(delays):
        note.using(delay=delay).enqueue([delay, n])
    clock.advance("1m")
    note.enqueue([60, 0])  # for now, and so behind the overdue ones
    app.worker(concurrency=3).run(until_idle=True)
    assert order == sorted(order)
    assert len(order) == 601


def test_a_due_job_of_high_priority_passes_a_large_overdue_backlog(app, note, order, clock):
    app.enqueue_many(note.using(delay=1).bind(n) for n in range(3000))
    app.enqueue_many(note.using(delay=2, priority=1).bind("urgent") for _ in range(10))
    clock.advance("3s")
    app.worker(concurrency=10).run(until_idle=True)
    assert order[:10] == ["urgent"] * 10


def test_queues_of_equal_priority_take_turns(app, note, order):
    app.enqueue_many(note.using(queue=queue).bind(queue) for queue in "abc" for _ in range(10))
    app.worker(concurrency=1).run(until_idle=True)
    assert "".join(order) == "abc" * 10


def test_no_level_starves_among_many(app, note, order):
    levels = range(-100, 100, 4)
    app.enqueue_many(note.using(priority=100).bind(100) for _ in range(900))
    app.enqueue_many(note.using(priority=level).bind(level) for level in levels for _ in range(2))
    app.worker(concurrency=1).run(until_idle=True)
    assert set(order[: 16 * len(levels)]) == {100, *levels}


def test_passed_over_jobs_hold_a_sixteenth_of_the_slots_at_most(app, working):
    holding, may_end = [], threading.Event()

    @app.task(priority=-1)
    def slow():
        holding.append(1)
        may_end.wait(30)

    @app.task
    async def quick() -> int:
        return len(holding)

    app.enqueue_many(slow.bind() for _ in range(40))
    jobs = app.enqueue_many(quick.bind() for _ in range(3000))
    with working(app, concurrency=32):
        assert jobs[2900].result(30) == 2
        may_end.set()
        wait_until(lambda: len(holding) == 40)


def test_a_worker_serves_only_the_queues_it_names(app, note, order):
    for queue in ("a", "b", "x{y}z", "a:b"):
        note.using(queue=queue).enqueue(queue)
    app.worker(queues=["a", "x{y}z"]).run(until_idle=True)
    assert sorted(order) == ["a", "x{y}z"]
    assert {q.name: q.ready for q in app.queues.list() if q.ready} == {"b": 1, "a:b": 1}


def test_queues_that_come_due_together_take_turns_from_the_start(app, note, order, clock):
    app.enqueue_many(
        note.using(queue=queue, delay=1).bind(queue) for queue in "ab" for _ in range(3)
    )
    clock.advance("1s")
    app.worker(concurrency=1).run(until_idle=True)
    assert "".join(order) == "ababab"
