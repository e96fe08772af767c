import pytest

from duetime import Conflict, InvalidInput, JobFailed, NotFound, current
from duetime._store import enqueue
from support.by_hand import HandWorker


@pytest.fixture
def order():
    return []


@pytest.fixture
def note(app, order):
    @app.task(retries=0)
    async def note(label=None):
        if label == "bad":
            raise ValueError
        order.append(label)

    return note


def test_a_chain_runs_in_order_whatever_its_priorities(app, note, order):
    job = note.enqueue(0)
    for n in range(1, 300):
        job = note.using(after=job, priority=n % 100).enqueue(n)
    assert (job.info().status, job.info().waiting_for) == ("waiting", "another job")
    app.worker().run(until_idle=True)
    assert order == list(range(300))
    assert note.using(after=[job, job.id]).enqueue().info().status == "ready"


@pytest.mark.large
def test_tens_of_thousands_of_parents(app, note, order):
    parents = app.enqueue_many([note.bind()] * 25_000)
    note.using(after=parents, priority=1).enqueue("last")
    app.worker(concurrency=1000).run(until_idle=True)
    assert (len(order), order[-1]) == (25_001, "last")


def test_many_children_and_their_own_delay(app, note, order, clock):
    parent = note.enqueue("parent")
    app.enqueue_many([note.using(after=parent).bind("child")] * 2000)
    delayed = note.using(after=parent, delay="1m").enqueue()
    app.worker().run(until_idle=True)
    assert (order, delayed.info().status) == (["parent"] + ["child"] * 2000, "scheduled")


def test_a_parent_that_does_not_complete_cancels_all_below_it(app, note, order):
    bad, slow = note.enqueue("bad"), note.using(delay="1h").enqueue()
    child = last = note.using(after=[slow, bad], key="k").enqueue()
    for _ in range(1500):
        last = note.using(after=last).enqueue()
    app.worker().run(until_idle=True)
    too_late = note.using(after=bad).enqueue()
    for job in (child, too_late):
        with pytest.raises(JobFailed, match=f"cancelled.*{bad.id}.*failed"):
            job.result(0)
    assert (last.info().status, order, note.find("k")) == ("cancelled", [], None)


@pytest.mark.parametrize("others", [0, 2500])
def test_a_parent_that_is_gone_is_not_found_and_nothing_is_stored(app, note, others):
    parents, gone = app.enqueue_many([note.bind()] * others), note.enqueue()
    gone.cancel()
    gone.delete()
    with pytest.raises(NotFound, match=f"after: .*{gone.id}"):
        note.using(after=[*parents, gone], key="k").enqueue()
    assert (len(list(app.jobs.list())), note.find("k")) == (others, None)
    with pytest.raises(InvalidInput, match="after"):
        note.using(after=[note])


def test_a_job_whose_client_died_while_sending_its_parents_is_removed(
    app, note, clock, monkeypatch
):
    parents = app.enqueue_many([note.using(delay="1h").bind()] * 1001)
    monkeypatch.setattr(enqueue, "_add_parents", lambda *_: iter(()))
    orphan = note.using(after=parents).enqueue()
    clock.advance("1m")
    HandWorker(app).exchange()
    with pytest.raises(NotFound):
        orphan.info()


def test_on_failure_gets_the_id_of_a_job_that_fails_for_good_or_expires(make_app, clock):
    told = []
    app = make_app(defaults={"on_failure": "report", "backoff": 0})

    @app.task(name="report", queue="alerts")
    def report(job_id: str):
        told.append(app.jobs.get(job_id).info().status)
        raise RuntimeError  # it does not report itself

    fail = app.task(name="fail", on_failure=report)(lambda: 1 / 0)
    fail.enqueue()
    fail.enqueue().cancel()
    make_app().enqueue("fail", expires="1s")
    app.task(name="fine")(lambda: 1).enqueue()
    clock.advance("2s")
    app.worker().run(until_idle=True)
    assert sorted(told) == ["expired"] * 4 + ["failed"] * 4

    app.task(name="typo", on_failure="reprot")(lambda: 1)
    with pytest.raises(InvalidInput, match="reprot"):
        app.worker().run()


def test_a_retried_job_waits_for_its_parents_again(app, note, order):
    parent = note.enqueue("parent")
    child, crowded = (
        note.using(after=parent, priority=1).enqueue("child"),
        note.using(after=[parent, *app.enqueue_many([note.bind()] * 700)], priority=1).enqueue(
            "crowded"
        ),
    )
    parent.cancel()
    with pytest.raises(Conflict, match="Retry that one first"):
        child.retry()
    parent.retry()
    child.retry()
    child.cancel()
    child.retry()
    crowded.retry()
    app.worker(concurrency=1).run(until_idle=True)
    assert [label for label in order if label] == ["parent", "child", "crowded"]
    assert order[-1] == "crowded"


def test_a_parent_is_not_retried_while_its_children_are_still_being_cancelled(app, note):
    parent = note.enqueue()
    app.enqueue_many([note.using(after=parent).bind()] * 2000)
    parent.cancel()
    with pytest.raises(Conflict, match="still being cancelled"):
        parent.retry()


def test_a_link_from_before_a_retry_does_not_start_a_job_early(app, note):
    done, slow = note.enqueue(), note.using(delay="1h").enqueue()
    *_, last = app.enqueue_many([note.using(after=[done, slow]).bind()] * 700)
    worker = HandWorker(app)
    worker.exchange()
    worker.exchange_once(complete=[done.id])  # it cannot tell all 700 at once
    last.cancel()
    last.retry()
    assert (worker.exchange(), last.info().status) == ({}, "waiting")


def test_a_retried_job_does_not_need_the_parents_that_had_completed(app, note):
    done, failing = note.enqueue(), note.enqueue()
    child, worker = note.using(after=[done, failing]).enqueue(), HandWorker(app)
    worker.exchange()
    worker.exchange(complete=[done.id])
    worker.fail(failing.id)
    done.delete()
    failing.retry()
    child.retry()
    assert list(worker.exchange(complete=list(worker.exchange()))) == [child.id]


def test_a_merge_reads_its_parents_in_order_however_they_have_ended(app, note):
    @app.task
    async def merge() -> list[str]:
        return [(await parent.ainfo()).status async for parent in current().parents]

    ids = app.task(name="ids")(lambda: [parent.id for parent in current().parents])
    early = note.enqueue()
    early.cancel()
    parents = [note.enqueue("bad"), early, note.enqueue()]
    merged, alone = merge.using(after=parents, when="ended").enqueue(), merge.enqueue()
    many = app.enqueue_many([note.bind()] * 1001)[::-1]
    listed = ids.using(after=many).enqueue()
    app.worker().run(until_idle=True)
    assert (merged.result(0), alone.result(0)) == (["failed", "cancelled", "complete"], [])
    assert listed.result(0) == [job.id for job in many]
    with pytest.raises(InvalidInput, match="Did you mean 'ended'"):
        merge.using(after=parents, when="end")


@pytest.mark.parametrize(("count", "bad"), [(50, 7), (600, 0)])
def test_a_merge_that_one_bad_chunk_has_cancelled_is_reported_and_retried(app, count, bad):
    broken, told = {bad}, []
    chunk = app.task(name="chunk", retries=0)(lambda n: n // (n not in broken))
    app.task(name="alert")(lambda job_id: told.append((job_id, list(current().parents))))
    merge = app.task(name="merge", on_failure="alert")(
        lambda: sum(parent.result() for parent in current().parents)
    )
    chunks = app.enqueue_many(map(chunk.bind, range(count)))
    merged = merge.using(after=chunks).enqueue()
    app.worker().run(until_idle=True)
    assert (merged.info().status, told) == ("cancelled", [(merged.id, [])])
    broken.clear()
    chunks[bad].retry()
    merged.retry()
    app.worker().run(until_idle=True)
    assert merged.result(0) == sum(range(count))


def test_a_job_is_not_retried_without_a_parent_that_failed_and_was_deleted(app, note):
    first, second = note.enqueue("bad"), note.using(delay="1h").enqueue()
    child = note.using(after=[first, *app.enqueue_many([note.bind()] * 30), second]).enqueue(
        "child"
    )
    first.cancel()
    second.cancel()
    second.delete()
    first.retry()
    child.retry()
    assert (child.info().status, second.id in child.info().errors[-1].message) == (
        "cancelled",
        True,
    )
    with pytest.raises(Conflict, match="is gone"):
        child.retry()
