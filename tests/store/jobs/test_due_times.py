import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from duetime import InvalidInput, JobFailed, Limit, current
from duetime._worker import exchange
from support.by_hand import HandWorker
from support.waiting import wait_for_status, wait_until


def test_a_job_starts_at_its_millisecond_and_not_before(app, clock):
    job = app.task(name="t")(lambda: 1).using(at=clock.now + timedelta(microseconds=4001)).enqueue()
    clock.advance("4ms")
    app.worker().run(until_idle=True)
    assert job.info().status == "scheduled"
    clock.advance("1ms")
    app.worker().run(until_idle=True)
    assert job.info().started_at == job.info().due_at == clock.now


def test_no_job_starts_early_on_the_real_clock(app, working):
    @app.task
    async def lateness(not_before: float) -> float:
        return time.time() - max(not_before, current().due_at.timestamp())

    with working(app):
        jobs = [lateness.using(delay=n / 997).enqueue(time.time() + n / 997) for n in range(200)]
        assert min(job.result(30) for job in jobs) >= 0


def test_wakeups_reach_an_idle_worker_without_the_poll(app, working, monkeypatch):
    monkeypatch.setattr(exchange, "POLL_SECONDS", 3600)
    task = app.task(name="t")(lambda: 1)
    app.rule(every="1d", id="r", name="r")(lambda: 1)
    task.using(delay="1h").enqueue()
    with working(app, queues=["default"]):
        for delay in (0, "20ms", 0, "20ms"):
            assert task.using(delay=delay).enqueue().result(30) == 1
        group = app.backfills.start([{"rule_id": "r", "start": "2020-01-01", "end": "2020-01-09"}])
        assert group.join(30).status == "complete"


def test_a_delayed_job_with_a_limit_wakes_a_worker_of_its_queue(app, working, monkeypatch):
    monkeypatch.setattr(exchange, "POLL_SECONDS", 3600)
    task = app.task(name="t", limit=Limit(concurrency=5))(lambda: 1)
    HandWorker(app, queues=["other"])  # its lease ends last, and it never listens
    with working(app):
        assert [task.using(delay="20ms").enqueue().result(30) for _ in range(3)] == [1] * 3


def test_a_worker_that_fills_up_passes_the_wakeup_on(app, working, monkeypatch):
    monkeypatch.setattr(exchange, "POLL_SECONDS", 3600)
    together = threading.Barrier(3)
    meet = app.task(name="meet", retries=0)(lambda: together.wait(30))
    with working(app, concurrency=1), working(app, concurrency=1), working(app, concurrency=1):
        for delay in (0, "20ms"):
            jobs = app.enqueue_many(meet.using(delay=delay).bind() for _ in range(3))
            assert sorted(job.result(30) for job in jobs) == [0, 1, 2]


def test_the_poll_backs_a_lost_wakeup(app, working, monkeypatch):
    monkeypatch.setattr(exchange.WakeupListener, "arm", lambda self: None)
    task = app.task(name="t")(lambda: 1)
    with working(app):
        assert [task.enqueue().result(30) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("skew", [120, -120])
def test_only_the_servers_clock_counts(app, spawn, server, ledger, skew):
    def skewed(seconds, code):
        shift = f"import time; real = time.time; time.time = lambda: real() + {seconds}"
        return spawn(sys.executable, "-c", f"{shift}\nimport sample\n{code}")

    skewed(-skew, "sample.app.worker(lease=1).run()")
    wait_until(app.workers.list)
    before = server.now()
    creator = skewed(skew, "print(sample.mark.using(delay='1.5s').enqueue('x').id)")
    assert creator.wait() == 0
    job, after = app.jobs.get(creator.output.strip()), server.now()
    info = wait_for_status(job, "complete")
    assert before + 1.5 <= info.due_at.timestamp() <= after + 1.501
    [start] = ledger.entries("start")
    assert start.at >= info.due_at.timestamp()
    assert info.errors == []


def test_a_naive_time_is_refused_with_the_fix(app, stored, clock):
    task = app.task(name="t")(lambda: 1)
    app.rule(every="1h", id="r")(lambda: 1)
    before = stored.sizes()
    for naive in (datetime(2026, 2, 24, 19, 23), "2026-02-24 19:23"):
        with pytest.raises(InvalidInput, match=r"no time zone.*2026-02-24T19:23:00Z.*tzinfo"):
            task.using(at=naive).enqueue()
        with pytest.raises(InvalidInput, match=r"start: .*no time zone"):
            app.backfills.start([{"rule_id": "r", "start": naive}])
    assert stored.sizes() == before

    zoned = datetime(2026, 2, 24, 19, 23, tzinfo=ZoneInfo("Europe/Warsaw"))
    in_utc = datetime(2026, 2, 24, 18, 23, tzinfo=UTC)
    assert (
        app.backfills.start([{"rule_id": "r", "start": zoned}]).info().backfills[0].start == in_utc
    )
    clock.set("2026-01-01T00:00Z")
    assert task.using(at=zoned).enqueue().info().due_at == in_utc


def test_the_past_means_now_and_nonsense_is_refused(app, clock):
    runs = []
    note = app.task(name="note")(lambda n: runs.append(n))
    past = [{"delay": 0}, {"delay": timedelta(days=-30)}, {"at": "1970-01-01T00:00Z"}]
    jobs = [note.using(**when).enqueue(n) for n, when in enumerate(past)]
    for delay in (float("nan"), float("inf"), "soon"):
        with pytest.raises(InvalidInput, match="delay"):
            note.using(delay=delay).enqueue(9)
    with pytest.raises(InvalidInput, match="not both"):
        note.using(delay=1, at=clock.now)
    app.worker(concurrency=1).run(until_idle=True)
    assert runs == [0, 1, 2]
    assert {job.info().due_at for job in jobs} == {clock.now}


def test_a_job_that_has_not_started_in_time_expires(app, clock):
    task = app.task(name="t", expires="20s")(lambda: 1)
    late = app.enqueue_many(task.using(delay="5s").bind() for _ in range(500))
    in_time = task.using(delay="6s").enqueue()
    exempt = task.using(expires=None).enqueue()
    clock.advance("25001ms")
    app.worker().run(until_idle=True)
    assert (in_time.result(0), exempt.result(0)) == (1, 1)
    assert {(job.info().status, job.info().attempts) for job in late} == {("expired", 0)}
    with pytest.raises(JobFailed, match="expired"):
        late[0].result(0)


def test_a_job_expires_while_no_slot_is_free(app, working):
    may_end = threading.Event()
    hold = app.task(name="hold")(lambda: may_end.wait(30))
    with working(app, concurrency=1):
        wait_for_status(hold.enqueue(), "running")
        assert wait_for_status(hold.using(expires="50ms").enqueue(), "expired").started_at is None
        may_end.set()


def test_expiry_does_not_touch_a_job_that_has_started(app, clock):
    @app.task(expires="1s")
    def slow_and_flaky():
        clock.advance("1m")
        if current().attempt == 1:
            raise RuntimeError

    job = slow_and_flaky.enqueue()
    app.worker().run(until_idle=True)
    assert job.info().status == "complete"


def test_a_producer_moves_due_jobs_and_runs_none(app, stored):
    job = app.task(name="t")(lambda: 1).using(delay="20ms").enqueue()
    producer = app.producer()
    thread = threading.Thread(target=producer.run)
    thread.start()
    wait_until(lambda: stored.members("ready:0:default") == [job.id])
    producer.stop()
    thread.join()
    assert (stored.members("due:0:default"), job.info().status) == ([], "ready")


def test_one_worker_is_told_the_due_time_and_the_others_back_it_up(app, server, stored):
    workers = [HandWorker(app) for _ in range(3)]
    due = app.enqueue("t", delay="1h").info().due_at.timestamp()
    told = []
    for worker in (*workers, workers[0]):
        server.client.hset(
            stored.prefix + "meta", "skew", round((due - 0.45 - server.now()) * 1000)
        )
        worker.exchange(0)
        told.append(round((worker.now_us + worker.wait_us) / 1000 - due * 1000))
    assert told == [0, 4, 16, 0]
