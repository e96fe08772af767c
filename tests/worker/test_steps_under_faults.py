"""Steps and signals with real workers, and with the faults that those meet."""

import asyncio
import os
import random
import signal
import threading

import pytest

from duetime import Retention, current
from duetime._store import membership
from duetime._store.exchange import Outcome
from duetime._store.stored import Wait
from support.by_hand import HandWorker, step_of
from support.waiting import wait_for_status, wait_until


def steps_of(job):
    return [step.name for step in job.info().steps]


def test_a_workflow_outlives_its_worker_and_goes_on_in_a_process(app, supervised, ledger):
    job = app.enqueue("sample.workflow")
    supervised()
    wait_until(lambda: ledger.labels("step") == ["first", "gated"])
    os.kill(app.workers.list()[0].pid, signal.SIGKILL)
    wait_until(lambda: len(ledger.labels("step")) == 3)
    ledger.open_gate()
    wait_for_status(job, "waiting")
    job.signal("go", 7)
    assert (job.result(30), ledger.labels("step")) == (7, ["first", "gated", "gated"])


@pytest.mark.parametrize("is_async", [False, True])
def test_steps_in_a_job_process(app, working, is_async):
    def plain() -> list:
        return [current().step("pid", os.getpid), current().receive("go")]

    async def coroutine() -> list:
        return [await current().astep("pid", os.getpid), await current().areceive("go")]

    job = app.task(coroutine if is_async else plain, process=True).enqueue()
    with working(app):
        wait_for_status(job, "waiting")
        job.signal("go", 7)
        pid, value = job.result(30)
    assert (pid != os.getpid(), value, steps_of(job)) == (True, 7, ["pid", "go"])


def test_only_the_worker_that_holds_a_job_stores_its_step_or_wait(app, stored, clock):
    job, stale, fresh = app.enqueue("t"), HandWorker(app), HandWorker(app)
    stale.exchange()
    stale.exchange(0, outcomes=[Outcome(job.id, "release")])
    fresh.exchange()
    wait = Outcome(job.id, "wait", wait=Wait("receive", "go", 0))
    stale.exchange(outcomes=[wait], steps=[step_of(job.id, "stale")])
    fresh.loses_next_reply = True
    fresh.exchange(steps=[step_of(job.id, "fresh")])
    assert (job.info().status, steps_of(job)) == ("running", ["fresh"])


def test_a_job_whose_worker_was_given_up_does_not_go_on_past_its_step(app, stored, working):
    began, may_end, went_on = threading.Event(), threading.Event(), []

    @app.task
    def flow():
        current().step("slow", lambda: began.set() or may_end.wait(30))
        went_on.append(current().attempt)

    with working(app, lease="1h"):
        job = flow.enqueue()
        began.wait(30)
        app._core.store.run(membership.leave(app.workers.list()[0].id, (), ("WorkerLost", "", "")))
        may_end.set()
        job.result(30)
    assert went_on == [2]


def test_a_signal_whose_reply_is_lost_is_received_once(make_app, proxy, working):
    app, sender = make_app(), make_app(proxy.url)

    @app.task
    async def collect() -> list:
        return [await current().areceive("n"), await current().areceive("n")]

    job = sender.jobs.get(collect.enqueue().id)
    proxy.lose_reply_to(b"signal")
    assert job.signal("n", 1) and job.signal("n", 2)
    with working(app):
        assert job.result(30) == [1, 2]


def test_signals_that_race_with_waits_and_timeouts_come_exactly_once(app, working):
    @app.task
    async def collect() -> list[int]:
        got = []
        while len(got) < 10:
            try:
                got.append(await current().areceive("n", timeout="3ms"))
            except TimeoutError:
                await current().asleep("breath", "20ms")
        return got

    async def send(job, dice):
        for number in range(10):
            await asyncio.sleep(dice.uniform(0, 0.025))
            assert await job.asignal("n", number)

    async def send_to_all(jobs):
        await asyncio.gather(*(send(job, random.Random(job.id)) for job in jobs))

    with working(app), working(app):
        jobs = app.enqueue_many([collect.bind()] * 20)
        asyncio.run(send_to_all(jobs))
        assert [job.result(30) for job in jobs] == [list(range(10))] * 20


def test_after_lost_writes_a_job_goes_on_from_what_the_server_has(app, stored, working):
    reached, may_go_on = threading.Event(), threading.Event()

    @app.task
    def flow() -> list:
        first = current().receive("n")
        reached.set()
        may_go_on.wait(30)
        return [first, current().receive("n")]

    job = flow.enqueue()
    assert job.signal("n", 1) and job.signal("n", 2)
    app.queues.pause("default")
    with working(app):
        snapshot = stored.snapshot()
        app.queues.resume("default")
        reached.wait(30)
        stored.roll_back(snapshot)
        may_go_on.set()
        app.queues.resume("default")
        assert job.result(30) == [1, 2]


def test_a_result_that_new_code_cannot_read_waits_for_code_that_can(make_app):
    def declare(app, annotation):
        def make():
            return 1

        make.__annotations__ = {"return": annotation}
        make.__code__ = make.__code__.replace(co_name=annotation.__name__)
        return app.task(name="t")(lambda: [current().step("a", make), current().receive("go")])

    old, new = make_app(), make_app()
    job, _ = declare(old, int).enqueue(), declare(new, str)
    old.worker().run(until_idle=True)
    job.signal("go")
    new.worker().run(until_idle=True)
    assert "version of its task" in job.info().waiting_for
    old.worker().run(until_idle=True)
    assert job.result(0) == [1, None]


def test_steps_count_for_retention_and_are_trimmed_with_their_job(make_app, stored, clock):
    app = make_app(retention=Retention(bytes=50_000))
    task = app.task(name="t")(lambda: len(current().step("a", bytes, 20_000)))
    app.enqueue_many([task.bind()] * 5)[-1].signal("unread")
    app.worker(concurrency=1).run(until_idle=True)
    assert len(stored.members("step-bytes")) == 2
    clock.advance("2h")
    app.worker().run(until_idle=True)
    assert not [name for name in stored.names() if name.startswith(("step", "signals"))]
