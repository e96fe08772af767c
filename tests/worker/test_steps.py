"""Tasks as workflows: steps, sleeps and signals, under the harness's clock."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from duetime import App, Conflict, DuetimeError, InvalidInput, JobFailed, Limit, NotFound, current

START = datetime(2027, 1, 4, tzinfo=UTC)


def after(seconds):
    return START + timedelta(seconds=seconds)


@pytest.fixture
def app():
    return App()


@pytest.fixture
def t(app, duetime_harness):
    return duetime_harness(app, now=START)


@pytest.fixture
def calls():
    return []


@pytest.fixture(params=["async", "def"])
def search(request, app, calls):
    def offer(ride, batch):
        calls.append(batch)

    async def in_a_coroutine(ride: int) -> int | None:
        job = current()
        for batch in range(3):
            await job.astep("offer", offer, ride, batch=batch)
            try:
                return await job.areceive("accepted", timeout="5s")
            except TimeoutError:
                await job.asleep("pause", "1s")
        return None

    def in_a_thread(ride: int) -> int | None:
        job = current()
        for batch in range(3):
            job.step("offer", offer, ride, batch=batch)
            try:
                return job.receive("accepted", timeout="5s")
            except TimeoutError:
                job.sleep("pause", "1s")
        return None

    function = in_a_coroutine if request.param == "async" else in_a_thread
    return app.task(function, name="search", timeout="3s", retries=0)


def test_a_search_goes_on_from_where_it_was(app, t, search, calls):
    job = search.using(key="ride-7").enqueue(7)
    t.advance("5.5s")
    assert (job.info().status, job.info().waiting_for) == (
        "waiting",
        "the end of its sleep 'pause'",
    )
    t.advance("2.5s")
    info = job.info()
    assert (info.waiting_for, app.queues.list()[0].waiting) == ("the signal 'accepted'", 1)
    assert [(s.name, s.started_at, s.finished_at, s.outcome, s.ends_at) for s in info.steps] == [
        ("offer", START, START, "done", None),
        ("accepted", START, after(5), "timeout", None),
        ("pause", after(5), after(6), "done", None),
        ("offer", after(6), after(6), "done", None),
        ("accepted", after(6), None, None, after(11)),
    ]
    assert search.signal("ride-7", "accepted", 42)
    t.drain()
    assert (job.result(0), job.info().attempts, calls) == (42, 1, [0, 1])
    assert not (job.signal("accepted") or asyncio.run(search.asignal("ride-7", "accepted")))


def test_a_search_that_nobody_accepts_or_that_is_cancelled(t, search, calls):
    job, cancelled = search.enqueue(1), search.using(key=2).enqueue(2)
    t.advance("1s")
    assert search.cancel(2) and not cancelled.signal("accepted")
    t.advance("1m")
    assert (job.result(0), job.info().finished_at, calls) == (None, after(18), [0, 0, 1, 2])
    assert cancelled.info().status == "cancelled"


def test_signals_from_before_the_wait_come_once_and_in_order(app, t):
    @app.task
    def collect() -> list:
        job = current()
        return [job.receive(name, timeout=0) for name in ("paid", "other", "paid", "paid")]

    job = collect.enqueue()
    for name, value in [
        ("paid", Decimal(1)),
        ("paid", {"on": date.min}),
        ("other", None),
        ("paid", 3),
    ]:
        assert asyncio.run(job.asignal(name, value))
    t.drain()
    assert job.result(0) == [Decimal(1), None, {"on": date.min}, 3]


def test_a_signal_after_a_timeout_goes_to_the_next_receive(app, t, search):
    job = search.enqueue(1)
    t.advance("5s")
    job.signal("accepted", 9)
    t.drain()
    assert job.info().status == "waiting" and job.run_now()
    t.drain()
    assert (job.result(0), job.info().finished_at) == (9, after(5))


@dataclass
class Receipt:
    total: Decimal


def test_a_steps_result_is_typed_and_the_same_in_every_run(app, t):
    seen = []

    async def charge() -> Receipt:
        return Receipt(Decimal("9.90"))

    @app.task
    async def order():
        job = current()
        seen.append([await job.astep("charge", charge), await job.astep("pair", lambda: (1, 2))])
        await job.asleep("later", 1)

    order.enqueue()
    t.advance(1)
    assert seen == [[Receipt(Decimal("9.90")), [1, 2]]] * 2


def test_a_retry_runs_only_the_step_that_failed(app, t, calls):
    def act(name, fails):
        calls.append(name)
        return 1 / (calls.count(name) > fails)

    @app.task(retries=1)
    def flow():
        job = current()
        job.step("first", act, "first", 0)
        job.step("second", act, "second", 2)
        job.step("tidy", act, "tidy", 0)

    job = flow.enqueue()
    t.advance("1m")
    job.retry()
    t.drain()
    assert (job.info().status, Counter(calls)) == ("complete", {"first": 1, "second": 3, "tidy": 1})


@pytest.mark.parametrize("how", ["gather", "group"])
def test_steps_beside_a_wait_finish_and_run_once(app, t, calls, how):
    async def slow(name):
        calls.append(name)
        await asyncio.sleep(0.02)

    async def branch(name):
        await current().astep(f"{name} 1", slow, f"{name} 1")
        await current().astep(f"{name} 2", slow, f"{name} 2")

    @app.task
    async def both():
        parts = [branch("a"), branch("b"), current().asleep("pause", "1m")]
        if how == "gather":
            return len(await asyncio.gather(*parts))
        async with asyncio.TaskGroup() as group:
            return len([group.create_task(part) for part in parts])

    job = both.enqueue()
    t.advance("1m")
    assert (job.result(0), sorted(calls)) == (3, ["a 1", "a 2", "b 1", "b 2"])


def test_a_wait_holds_its_line_and_its_key_but_no_permit(app, t):
    options = {"limit": Limit(concurrency=1), "ordered_by": "line"}
    task = app.task(name="t", **options)(lambda line, label=0: [label, current().receive("go")])
    first, behind, other = task.using(key="k").enqueue("a"), task.enqueue("a"), task.enqueue("b")
    t.drain()
    follow_up = task.using(key="k", replace=True).enqueue("c", 1)
    assert [job.info().waiting_for for job in (behind, other, follow_up)] == [
        "an earlier job in its line",
        "the signal 'go'",
        "the running job with its key",
    ]
    for job, value in ((first, 1), (follow_up, 2)):
        assert app.signal("t", "k", "go", value)
        t.drain()
        assert job.result(0) == [value - 1, value]


def test_a_rule_can_sleep_and_a_wait_gives_up(app, t):
    app.rule(name="r", every="1h")(lambda: current().sleep("pause", "10m"))
    job = app.task(name="t", give_up_after="1m")(lambda: current().receive("never", "1d")).enqueue()
    t.advance("70m")
    assert [(info.status, info.finished_at) for info in t.enqueued("r")] == [
        ("complete", after(4200))
    ]
    assert job.info().errors[0].type == "GaveUp"


def test_large_steps_come_apart_from_the_claim_and_go_with_the_job(app, t):
    @app.task
    def large() -> int:
        parts = [current().step("part", bytes, 100_000) for _ in range(3)]
        current().sleep("pause", 1)
        return sum(map(len, parts))

    job = large.enqueue()
    t.advance(1)
    assert (job.result(0), len(t.enqueued()[0].steps)) == (300_000, 4)
    job.delete()
    with pytest.raises(NotFound):
        job.signal("late")


def swallow():
    try:  # noqa: SIM105
        current().receive("paid")
    except BaseException:
        pass


def swallow_and_step():
    swallow()
    current().step("release", print)


async def block():
    current().step("a", print)


async def forget_await():
    current().asleep("pause", 1)


async def forget_await_in_a_condition():
    if current().areceive("paid"):
        raise AssertionError


async def share_a_name():
    async def branch(item):
        await current().astep("charge", asyncio.sleep, 0, item)

    await asyncio.gather(branch("ada"), branch("bob"))


async def wait_twice():
    await asyncio.gather(current().areceive("a"), current().areceive("b"))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (swallow, "went on past its wait for 'paid'"),
        (swallow_and_step, "went on past its wait for 'paid'"),
        (block, "would block the event loop"),
        (forget_await, "lacks its `await`"),
        (forget_await_in_a_condition, "lacks its `await`"),
        (share_a_name, "tasks or threads of the job call 'charge'"),
        (wait_twice, "waits for 'a' and 'b' at once"),
        (lambda: current().step("a", block), "Step 'a' is async"),
        (lambda: current().step("a", print()), "takes a function and its arguments"),
        (lambda: current().step("a", lambda: current().sleep("b", 1)), "inside step 'a'"),
        (lambda: current().step("a", object), "result of step 'a' cannot be stored"),
        (lambda: [current().step("a", bytes, 2**22) for _ in "ab"], "8 MiB in all"),
        (lambda: [current().step("a", int) for _ in range(1001)], "1,000 steps and waits"),
    ],
)
def test_a_misuse_fails_the_job_at_once_and_says_why(app, t, function, message):
    job = app.task(function, name="t").enqueue()
    t.drain()
    with pytest.raises(JobFailed, match=message) as failure:
        job.result(0)
    assert failure.value.info.attempts == 1


def test_a_step_outside_a_job_or_after_it_is_refused(app, t):
    with pytest.raises(DuetimeError, match="only inside a task"):
        swallow_and_step()
    kept = []
    app.task(name="t")(lambda: kept.append(current())).enqueue()
    t.drain()
    with pytest.raises(DuetimeError, match="has ended"):
        kept[0].step("late", print)


def test_signals_have_their_limits(app, t):
    job = app.enqueue("t")
    for value, message in ((bytes(70_000), "64 KiB"), (Receipt(Decimal(1)), "no annotation")):
        with pytest.raises(InvalidInput, match=message):
            job.signal("a", value)
    assert all(job.signal("a", bytes(65_000)) for _ in range(16))
    with pytest.raises(Conflict, match="has not received"):
        job.signal("b", bytes(65_000))
