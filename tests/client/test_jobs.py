import asyncio
import contextvars
import functools
import sys
import threading
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from duetime import Conflict, InvalidInput, JobFailed, NotFound, current
from support.waiting import wait_for_status, wait_until


def test_async_and_plain_tasks_return_their_results(app):
    @app.task
    async def add(a: int, b: int) -> int:
        return a + b

    @app.task
    def thread_name() -> str:
        return threading.current_thread().name

    jobs = [add.enqueue(1, b=2), thread_name.enqueue(), add.bind(3, 4).enqueue()]
    with pytest.raises(TimeoutError):
        jobs[0].result(timeout=0)
    app.worker().run(until_idle=True)
    assert [job.result(timeout=0) for job in jobs] == [3, "duetime-job", 7]


def test_async_twins_and_a_worker_in_the_background(app):
    @app.task(name="add")
    async def add(a: int, b: int) -> int:
        return a + b

    async def main():
        async with app.worker():
            jobs = [
                await add.aenqueue(1, 1),
                await add.using(delay="10ms").bind(1, 2).aenqueue(),
                await app.aenqueue("add", args=[2], kwargs={"b": 2}),
                *await app.aenqueue_many([add.bind(2, 3)]),
            ]
            assert [await job.aresult(timeout=30) for job in jobs] == [2, 3, 4, 5]
            assert (await (await app.jobs.aget(jobs[0].id)).ainfo()).status == "complete"
            assert len([worker async for worker in app.workers.alist()]) == 1
        assert await app.workers.alist() == []

    asyncio.run(main())


def test_info_follows_a_job_through_its_life(app, working, clock):
    may_end = threading.Event()
    task = app.task(name="t", queue="rides", priority=5)(lambda a, b: may_end.wait(30))
    job = task.using(delay="5s", meta={"trace": "abc"}).enqueue(1, b="x")
    due = clock.now + timedelta(seconds=5)

    info = job.info()
    assert (info.id, info.task, info.queue, info.priority) == (job.id, "t", "rides", 5)
    assert (info.args, info.kwargs, info.meta) == ([1], {"b": "x"}, {"trace": "abc"})
    assert (info.status, info.attempts, info.due_at, info.started_at) == ("scheduled", 0, due, None)

    clock.advance("6s")
    assert job.info().status == "ready"
    with working(app):
        info = wait_for_status(job, "running")
        assert (info.attempts, info.started_at, info.finished_at) == (1, clock.now, None)
        started = clock.now
        clock.advance("1s")
        may_end.set()
        info = wait_for_status(job, "complete")
    assert (info.attempts, info.started_at, info.finished_at) == (1, started, clock.now)
    assert (info.due_at, info.errors) == (due, [])


def test_a_task_sees_its_context_and_the_lifespan_state(make_app, clock):
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append("open")
        yield {"pool": 7}
        events.append("close")

    app = make_app(lifespan=lifespan)

    def look():
        job = current()
        events.append("job")
        return [job.job_id, job.task, job.attempt, job.due_at, job.meta, job.state, job.cancelled]

    async def look_async():
        return look()

    for task in (app.task(look), app.task(look_async)):
        job = task.using(meta={"k": "v"}).enqueue()
        app.worker().run(until_idle=True)
        assert job.result(0) == [job.id, task.name, 1, clock.now, {"k": "v"}, {"pool": 7}, False]
    assert events == ["open", "job", "close"] * 2


def test_context_variables_do_not_pass_from_job_to_job(app):
    tenant = contextvars.ContextVar("tenant", default=None)

    def swap(name):
        before = tenant.get()
        tenant.set(name)
        return before

    async def swap_async(name):
        return swap(name)

    tasks = [app.task(swap), app.task(swap_async)]
    jobs = app.enqueue_many(task.bind(str(n)) for task in tasks for n in range(5))
    app.worker(concurrency=1).run(until_idle=True)
    assert [job.result(0) for job in jobs] == [None] * 10


def test_an_async_def_behind_a_plain_decorator_is_awaited(app):
    async def whoami() -> str:
        return current().job_id

    job = app.task(functools.wraps(whoami)(lambda: whoami())).enqueue()
    app.worker().run(until_idle=True)
    assert job.result(0) == job.id


@pytest.mark.parametrize("concurrency", [1, 7, 100])
def test_a_worker_fills_its_slots_and_no_more(app, working, concurrency):
    running, may_end = [], threading.Event()

    @app.task
    def hold():
        running.append(1)
        may_end.wait(30)

    app.enqueue_many(hold.bind() for _ in range(concurrency + 5))
    with working(app, concurrency=concurrency):
        wait_until(lambda: len(running) == concurrency)
        [queue] = app.queues.list()
        assert (queue.running, queue.ready) == (concurrency, 5)
        may_end.set()
        wait_until(lambda: len(running) == concurrency + 5)


def test_enqueue_many_runs_each_job_once_in_order(app):
    seen = []

    @app.task
    async def note(n: int) -> None:
        seen.append(n)

    jobs = app.enqueue_many(note.bind(n) for n in range(12_345))
    app.worker(concurrency=1000).run(until_idle=True)
    assert seen == list(range(12_345))
    assert len({job.id for job in jobs}) == 12_345
    assert jobs[-1].info().args == [12_344]
    assert app.enqueue_many([]) == []


def test_one_bad_call_in_enqueue_many_stores_nothing(app, stored):
    @app.task
    def note(n: int): ...

    with pytest.raises(InvalidInput, match="'n'"):
        app.enqueue_many(note.bind(n) for n in [*range(2500), "x"])
    with pytest.raises(InvalidInput, match="bind"):
        app.enqueue_many([note.bind(1), note])
    assert stored.names() == set()


def test_namespaces_see_nothing_of_each_other(app, make_app, namespace):
    other = make_app(namespace=f"{namespace}-other")
    other.task(name="t")(lambda: "other")
    job = app.task(name="t")(lambda: "ours").enqueue()
    other.worker().run(until_idle=True)
    assert job.info().status == "ready"
    with pytest.raises(NotFound):
        other.jobs.get(job.id)


def test_a_task_may_not_wait_for_unfinished_work(app):
    @app.task(retries=0)
    def wait(job_id: str):
        return app.jobs.get(job_id).result(timeout=10)

    done = app.task(name="seven")(lambda: 7).enqueue()
    later = app.enqueue("seven", delay="1h")
    fine, stuck = wait.enqueue(done.id), wait.enqueue(later.id)
    app.worker(concurrency=1).run(until_idle=True)
    assert fine.result(0) == 7
    with pytest.raises(JobFailed, match=r"deadlock.*after"):
        stuck.result(0)


def test_a_job_of_an_unknown_task_waits_for_a_worker_that_knows_it(make_app):
    old, new = make_app(), make_app()
    known = old.task(name="a")(lambda: "a")
    unknown = new.task(name="b")(lambda: "b")
    waiting = new.enqueue_many(unknown.bind() for _ in range(300))
    behind = known.enqueue()

    old.worker().run(until_idle=True)
    assert behind.result(0) == "a"
    info = waiting[0].info()
    assert (info.status, info.attempts, info.started_at) == ("waiting", 0, None)
    assert "worker" in info.waiting_for
    assert old.queues.list()[0].waiting == 300

    new.worker().run(until_idle=True)
    assert {(job.result(0), job.info().attempts) for job in waiting} == {("b", 1)}


@pytest.mark.parametrize("delay", [0, "1h"])
def test_a_cancelled_job_never_runs_until_it_is_retried(app, delay):
    runs = []
    note = app.task(name="note")(lambda n: runs.append(n))
    job, other = note.using(delay=delay).enqueue("cancelled"), note.enqueue("other")
    assert (job.cancel(), job.cancel()) == (True, False)
    assert app.queues.list()[0].ready == 1
    with pytest.raises(JobFailed, match="cancelled"):
        job.result(0)

    job.retry()
    job.cancel()
    job.retry()
    with pytest.raises(Conflict, match="not ended"):
        job.retry()
    app.worker(concurrency=1).run(until_idle=True)
    assert runs == ["other", "cancelled"]
    assert not other.cancel()
    with pytest.raises(Conflict, match="complete"):
        job.retry()


def test_cancel_stops_a_running_job(app, working):
    @app.task
    async def forever():
        await asyncio.Event().wait()

    @app.task
    def polite():
        wait_until(lambda: current().cancelled)

    with working(app):
        for job in (forever.enqueue(), polite.enqueue()):
            wait_for_status(job, "running")
            assert job.cancel()
            assert wait_for_status(job, "cancelled").attempts == 1


def test_coroutines_that_enqueue_together_each_get_their_own_job(app):
    task = app.task(name="t")(lambda n: n)

    async def main():
        keyed = task.using(key="k")
        calls = [
            asyncio.create_task((keyed if n > 2000 else task).aenqueue(n)) for n in range(2003)
        ]
        lost = asyncio.create_task(task.using(after="0" * 14).aenqueue(0))
        await asyncio.sleep(0)
        calls.pop(5).cancel()
        with pytest.raises(NotFound):
            await lost
        return await asyncio.gather(*calls)

    jobs = asyncio.run(main())
    app.worker().run(until_idle=True)
    assert [job.result(0) for job in jobs] == [*range(5), *range(6, 2002), 2001]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_a_loop_that_starts_tasks_eagerly(app):
    @app.task
    async def double(n: int) -> int:
        return 2 * n

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with app.worker():
            jobs = await asyncio.gather(*map(double.aenqueue, range(3)))
            return [await job.aresult(30) for job in jobs]

    assert asyncio.run(main()) == [0, 2, 4]
