"""Namespaces that are large in one way each, and what users and workers then do in them.

Each is a generator. It takes an app and a size, builds the namespace, yields, and then acts.
The tests count the commands of each script, and `make bench` times the longest.
"""

from datetime import UTC, datetime, timedelta

from duetime import Limit
from duetime._store import exchange
from duetime._store.clock import set_clock
from duetime._store.exchange import Outcome
from support.by_hand import HandWorker

# What a real worker claims and reports in one exchange, at most.
CLAIM, FAILURES_OR_RUNS = 250, 100
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
PROBLEM = ("ValueError", "planned", "")


def _task(app, name="t", **options):
    return app.task(name=name, **options)(lambda tenant=None: None)


def _set_clock(app, moment):
    app._core.store.run(set_clock(round(moment.timestamp() * 1000)))


def claim_all(worker):
    while worker.exchange(CLAIM):
        pass


def drain(worker, verb=None):
    """Completes every job, or reports `verb` on it. Returns how many there were."""
    count = 0
    while worker.held or worker.exchange(CLAIM):
        runs = (record.extras and record.extras.run for record in worker.held.values())
        is_costly = verb or any(run and run.group_id for run in runs)
        ids = list(worker.held)[: FAILURES_OR_RUNS if is_costly else CLAIM]
        outcomes = [Outcome(each, verb, PROBLEM if verb == "fail" else None) for each in ids]
        worker.exchange(CLAIM - len(worker.held) + len(ids), *([(), outcomes] if verb else [ids]))
        count += len(ids)
    return count


def an_unknown_task_in_many_queues(app, size):
    task, worker = _task(app), HandWorker(app)
    app.enqueue_many({"task": "unknown", "queue": str(n)} for n in range(size))
    assert drain(worker, "park") == size
    yield
    for _ in range(20):
        job = task.enqueue()
        assert list(worker.exchange(complete=list(worker.held))) == [job.id]


def replacing_beside_many_workers(app, size):
    task = _task(app).using(replace=True, key=0)
    for _ in range(size // 25):
        HandWorker(app)
    calls = [task.using(key=n).bind() for n in range(1000)]
    jobs = app.enqueue_many(calls)
    yield
    assert app.enqueue_many(calls) == jobs
    assert len(app.workers.list()) == size // 25


def many_queues(app, size):
    task = _task(app)
    jobs = app.enqueue_many(
        task.using(queue=str(n), delay=n % 2 * 3600).bind() for n in range(size)
    )
    yield
    queues = app.queues.list()
    assert [sum(q.ready for q in queues), sum(q.scheduled for q in queues)] == [size // 2] * 2
    assert sorted(info.id for info in app.jobs.list()) == [job.id for job in jobs]
    assert not app.jobs.list(status="waiting").page().items
    assert drain(HandWorker(app)) == size // 2


def many_lanes_in_one_queue(app, size):
    worker = HandWorker(app)
    app.enqueue_many({"task": f"unknown-{n}"} for n in range(size))
    drain(worker, "park")
    yield
    app.queues.pause("default")
    app.queues.resume("default")
    assert app.queues.clear("default") == size


def one_limit_over_many_queues(app, size):
    task = _task(app, limit=Limit(concurrency=10))
    worker = HandWorker(app)
    app.enqueue_many(task.using(queue=str(n % (size // 10))).bind() for n in range(size))
    yield
    assert drain(worker) == size


def a_dead_process_with_many_jobs(app, size):
    app.enqueue_many([_task(app).bind()] * size)
    worker = HandWorker(app)
    claim_all(worker)
    yield
    assert len(list(app.jobs.list(status="running"))) == app.workers.list()[0].running == size
    assert app._core.store.run(exchange.resync(worker.id, 10**6, list(worker.held))) == []
    worker.leave(crashed=True)
    assert app.queues.list()[0].ready == size


def a_worker_with_many_rules(app, size):
    for n in range(size):
        app.rule(id=str(n), name=str(n), every="1d")(lambda: None)
    yield
    HandWorker(app).leave()
    assert len(list(app.rules.list())) == size


def a_backfill_of_many_rules(app, size):
    task, worker = _task(app), HandWorker(app)
    for n in range(size):
        app.rules.put(str(n), task=task, every="1h", live=False, after=["0"] if n else [])
    span = {"start": LONG_AGO, "end": LONG_AGO + timedelta(hours=1)}
    requests = [span | {"rule_id": n} for n in reversed(range(size))]
    yield
    group = app.backfills.start(requests, "synchronized")
    drain(worker, "fail")
    while group.info().status == "paused":  # after each thousand failures
        group.resume()
        worker.exchange()
    assert [entry.status for each in group.schedules().values() for entry in each] == [
        "failed"
    ] * size
    group.retry()
    worker.exchange(0, complete=list(worker.exchange()))
    group.pause()
    assert drain(worker) == 0
    group.resume()
    assert (drain(worker), group.info().status) == (size - 1, "complete")
    group = app.backfills.start(requests)
    worker.exchange(0, complete=list(worker.exchange()))
    group.cancel()
    assert drain(worker) == 0


def retrying_many_runs_of_one_rule(app, size):
    size, task, worker = size * 4 // 5, _task(app), HandWorker(app)
    _set_clock(app, LONG_AGO)
    rule = app.rules.put("r", task=task, every="1m", catch_up="all")
    _set_clock(app, LONG_AGO + timedelta(minutes=size))
    assert drain(worker, "fail") == size
    yield
    assert app.jobs.retry() == size
    app.rules.put("r", task=task, every="1m", queue="moved")
    assert [q.waiting + q.ready for q in app.queues.list() if q.name == "moved"] == [size]
    for minutes in range(size + 1, size + 6):
        _set_clock(app, LONG_AGO + timedelta(minutes=minutes))
        for _ in range(3):
            worker.exchange(complete=list(worker.held))
    assert {gap.reason for gap in rule.gaps()} == {"failed"}, "a live window was missed"
    rule.delete()


def a_rerun_that_many_rules_and_scattered_windows_have_read(app, size):
    task, worker, day = _task(app), HandWorker(app), timedelta(days=1)
    load = app.rules.put("load", task=task, every="1d", live=False)
    load.mark_done(LONG_AGO, LONG_AGO + day)
    for n in range(size // 5):
        reader = app.rules.put(str(n), task=task, every="1s", live=False, after="load", tags="all")
        for second in range(0, 2 if n else size, 2):
            reader.mark_done(*(LONG_AGO + day + timedelta(seconds=second + s) for s in (0, 1)))
    yield
    app.backfills.start([{"rule_id": "load", "start": LONG_AGO}])
    assert drain(worker) == 1
    assert len(list(app.rules.list(tag="all", health="gaps"))) == size // 5
    app.rules.get("0").update(start=LONG_AGO)
    worker.exchange()
    assert len(app.rules.get("0").gaps()) == size + 1


def many_parents_and_many_children(app, size):
    task, worker = _task(app), HandWorker(app)
    parents = app.enqueue_many([task.bind()] * size)
    yield
    middle = task.using(after=parents).enqueue()
    app.enqueue_many([task.using(after=middle).bind()] * size)
    assert drain(worker) == 2 * size + 1


def many_jobs_that_expire(app, size):
    worker = HandWorker(app)
    _set_clock(app, LONG_AGO)
    task = _task(app, expires="1s", on_failure=_task(app, "alert"))
    app.enqueue_many(task.using(key=n).bind() for n in range(size))
    _set_clock(app, LONG_AGO + timedelta(minutes=1))
    yield
    drain(HandWorker(app))
    assert (worker.exchange(), app.stats.totals().queues[0].outcomes["expired"]) == ({}, size)


SCENES = [
    an_unknown_task_in_many_queues,
    replacing_beside_many_workers,
    many_queues,
    many_lanes_in_one_queue,
    one_limit_over_many_queues,
    a_dead_process_with_many_jobs,
    a_worker_with_many_rules,
    a_backfill_of_many_rules,
    retrying_many_runs_of_one_rule,
    a_rerun_that_many_rules_and_scattered_windows_have_read,
    many_parents_and_many_children,
    many_jobs_that_expire,
]
