"""A Lua error in one piece of work is reported, and harms no other."""

import re

import pytest

from duetime import DuetimeError, Limit
from support.by_hand import HandWorker
from support.sabotage import planted


def raising(path, before, condition):
    """Has the Lua raise just before this text, where the condition holds."""
    return planted((path, before, f'if {condition} then error("planted") end {before}'))


def faults_of(app):
    return [check.detail for check in app.doctor() if check.name == "faults"]


def completed_runs(app, rule_id):
    return len(list(app.jobs.list(rule_id=rule_id, status="complete")))


def test_an_agenda_item_that_raises_is_set_aside_and_harms_nothing_else(app, clock, caplog):
    limited = app.task(name="limited", limit=Limit(concurrency=1))(lambda: None)
    for rule_id in ("a", "bad", "c"):
        app.rules.put(rule_id, task=limited, every="1m", catch_up="all")
    first, second, delayed = (
        limited.enqueue(),
        limited.enqueue(),
        limited.using(delay="1m").enqueue(),
    )
    worker = HandWorker(app)
    assert list(worker.exchange()) == [first.id]

    with raising("rules/firing.lua", "local due = is_belated", 'rule.id == "bad"'):
        # The one exchange frees a permit, admits a job and fires three rules.
        clock.advance("1m")
        claims = worker.exchange(complete=[first.id])
        runs = [run.id for each in ("a", "c") for run in app.jobs.list(rule_id=each)]
        assert sorted(claims) == sorted([second.id, *runs])
        worker.leave()
        for _ in range(2):
            app.worker().run(until_idle=True)
            clock.advance("1m")
        assert {job.info().status for job in (first, second, delayed)} == {"complete"}
        assert [completed_runs(app, each) for each in ("a", "bad", "c")] == [2, 0, 2]
        assert re.search(r"set work aside.*rule bad: rules/firing.lua:\d+: planted", caplog.text)
        assert re.search(r"1 set aside.*rule bad: rules/firing.lua:\d+", *faults_of(app))

    app.worker().run(until_idle=True)
    assert [completed_runs(app, each) for each in ("a", "bad", "c")] == [3, 3, 3]
    assert faults_of(app) == []


def test_it_is_tried_again_ever_less_often(app, clock):
    app.rules.put("bad", task="t", every="1m")
    worker, waits = HandWorker(app), []
    with raising("rules/firing.lua", "local due = is_belated", "true"):
        clock.advance("1m")
        for _ in range(12):
            worker.exchange()
            waits.append(worker.wait_us // 10**6)
            clock.advance(waits[-1])
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]
    assert len(worker.exchange()) == 1


@pytest.mark.parametrize(
    ("path", "before", "condition"),
    [
        (
            "flow/limits.lua",
            "local room, is_by_rate = buckets.room(tx, bucket)",
            'key == "task:bad\\t"',
        ),
        ("workers/starting.lua", "local needs_only_a_slot =", 'job.task == "bad"'),
        ("flow/unique.lua", "local field, key_ttl =", 'job.task == "bad"'),
        (
            "flow/dependencies.lua",
            'if status == "complete" or child',
            'child.task == "bad"',
        ),
        (
            "flow/order.lua",
            'if location.has_blocker(job, "order") then location.r',
            'job.task == "bad"',
        ),
        (
            "rules/barrier.lua",
            "local head, backfill = group.head, groups.backfill(tx, group, position)\n  if not ru",
            'job.task == "bad"',
        ),
    ],
    ids=["admission", "claim", "freeing a key", "telling children", "a turn", "a group's barrier"],
)
def test_work_that_raises_is_done_once_it_no_longer_does(app, clock, path, before, condition):
    def start_work(name):
        task = app.task(name=name, limit=Limit(concurrency=1), ordered_by="n")(lambda n=0: None)
        app.rules.put(name, task=task, every="1h", live=False)
        group = app.backfills.start({"rule_id": name, "start": "2020-01-01T00:00Z"})
        parent = task.using(key="k").enqueue()
        child = task.using(after=parent).enqueue()
        return lambda: (group.info().status, child.info().status, task.find("k"))

    done = ("complete", "complete", None)
    with raising(path, before, condition):
        bad, good = start_work("bad"), start_work("good")
        worker = HandWorker(app)
        for _ in range(8):
            worker.exchange(complete=list(worker.held))
        assert (good(), len(faults_of(app))) == (done, 1)
        assert bad() != done or "unique" in path
    worker.leave()
    for _ in range(2):
        clock.advance("20m")
        app.worker().run(until_idle=True)
    assert (bad(), faults_of(app)) == (done, [])


def test_a_job_that_cannot_be_recovered_holds_up_no_other_of_its_worker(app, clock):
    jobs = [app.enqueue(name) for name in ("good", "bad", "good")]
    victim, worker = HandWorker(app), HandWorker(app)
    victim.exchange()
    with raising(
        "workers/recovery.lua", "job.started = job.history.claimed_at", 'job.task == "bad"'
    ):
        victim.leave(crashed=True)
        assert list(worker.exchange()) == [jobs[0].id, jobs[2].id]
    clock.advance("20m")
    assert (list(worker.exchange()), faults_of(app)) == ([jobs[1].id], [])


def test_a_command_that_raises_halfway_saves_what_it_has_done(app, stored):
    limited = app.task(name="t", limit=Limit(concurrency=1))(lambda: None)
    calls = [limited.bind(), limited.bind(), limited.using(key="bad").bind()]
    with raising("flow/unique.lua", "if kept_until and not terms", "true"):
        with pytest.raises(DuetimeError, match="in part"):
            app.enqueue_many(calls)
        stored.audit()
    app.worker().run(until_idle=True)
    assert [info.status for info in app.jobs.list()] == ["complete"] * 2
