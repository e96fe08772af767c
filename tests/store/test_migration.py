"""A large store of format 1 is converted on first use, in steps that any client can take up.

data/large-format-1.json.gz was written by the release of that format. It has hundreds of each:
claims of one worker, retrying jobs, retried runs of one rule, lanes of an unknown task, buckets,
backfills of one group, and children that are still being told of their cancelled parent.
"""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from msgspec.msgpack import decode

from duetime import DuetimeError, Limit
from duetime._store.store import Store
from support import dump
from support.by_hand import HandWorker
from support.large import drain
from support.pipeline import Pipeline, short, utc
from support.waiting import wait_until

pytestmark = pytest.mark.own_server

COPIES = 30_000


@pytest.fixture
def namespace():
    return dump.NAMESPACE


@pytest.fixture
def facts(server, stored):
    """Loads the store, with many more retrying jobs. Returns what the old release said of it."""
    client, key = server.client, stored.prefix
    facts = dump.load(client, dump.DATA / "large-format-1.json.gz")
    original, copies = facts["retrying"], [f"{n:014x}" for n in range(COPIES)]
    for name in ("jobs", "states"):
        client.hset(key + name, mapping=dict.fromkeys(copies, client.hget(key + name, original)))
    due = client.zscore(key + "due:0:default", original)
    client.zadd(key + "due:0:default", dict.fromkeys(copies, due))
    client.sadd(key + "retrying:0:default", *copies)
    facts["queues"]["default"][0] += COPIES
    return facts


def check_that_it_is_whole(app, stored, facts, request):
    queues = {q.name: [q.scheduled, q.ready, q.waiting, q.running] for q in app.queues.list()}
    assert queues == facts["queues"]
    stored.audit()

    app.task(name="t")(lambda tenant=None: None)
    app.task(name="unknown")(lambda: None)
    app.task(name="limited", limit=Limit(concurrency=1, per="tenant"))(lambda tenant: None)
    stored.end_lease(*stored.members("leases"))
    request.getfixturevalue("clock").set("2027-01-04T10:01Z")
    drain(HandWorker(app))
    assert not any(q.scheduled + q.ready + q.waiting + q.running for q in app.queues.list())
    assert app.backfills.get(facts["group"]).info().status == "complete"
    assert app.rules.get("retried").gaps() == []


def migration_of(stored):
    summary = stored.client.hget(stored.prefix + "meta", "summary")
    return summary and decode(summary).get("migration")


def test_it_is_converted_in_short_steps(app, server, stored, facts, request, monkeypatch):
    counts, perform = [], Store._perform

    def perform_and_count(store, step):
        before = server.client.info("stats")["total_commands_processed"]
        reply = perform(store, step)
        counts.append(server.client.info("stats")["total_commands_processed"] - before)
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_perform", perform_and_count)
        assert app.jobs.get(facts["complete"]).result(0) is None
    assert len(counts) > 100 and max(counts) < 4000
    check_that_it_is_whole(app, stored, facts, request)


# It stops itself after so many requests, so that the test can kill it there.
HALTING_CLIENT = """
import itertools, os, signal, sys
from duetime import App
from duetime._store.store import Store

numbers, perform = itertools.count(), Store._perform
def perform_or_halt(store, step):
    if next(numbers) == int(sys.argv[1]):
        print("halted", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
    return perform(store, step)
Store._perform = perform_or_halt
App().queues.list()
"""


@pytest.mark.own_server("--appendonly", "yes", "--appendfsync", "no")
def test_it_goes_on_after_the_client_and_the_server_are_killed(
    app, server, stored, facts, request, spawn
):
    steps = []
    for requests in (7, 60, 60):
        client = spawn(sys.executable, "-c", HALTING_CLIENT, str(requests))
        client.wait_for_output("halted").signal(signal.SIGKILL)
        server.kill()
        assert server.start()
        steps.append(wait_until(lambda: migration_of(stored))["step"])
    assert steps[0] < steps[-1]
    assert server.client.hget(stored.prefix + "meta", "format") == b"2"
    check_that_it_is_whole(app, stored, facts, request)


@contextmanager
def an_older_worker_at_work(stored):
    """Of all that such a worker does, this is what shows that it is there."""
    stopping = threading.Event()

    def do_upkeep():
        seconds, micros = stored.client.time()
        stored.client.hset(stored.prefix + "meta", "tended_at", seconds * 1000 + micros // 1000)

    def work():
        while not stopping.wait(0.02):
            do_upkeep()

    do_upkeep()
    with ThreadPoolExecutor() as pool:
        pool.submit(work)
        try:
            yield
        finally:
            stopping.set()


@pytest.mark.parametrize("ending", ["they stop", "a new worker starts"])
def test_a_client_converts_nothing_while_older_workers_run(app, server, stored, caplog, ending):
    dump.load(server.client, dump.DATA / "format-1.json")
    with an_older_worker_at_work(stored):
        with pytest.raises(DuetimeError, match="Workers of an older duetime are running"):
            app.queues.list()
        checks = {check.name: check.status for check in app.doctor()}
        assert (checks["permissions"], checks["format"]) == ("ok", "warning")
        assert server.client.hget(stored.prefix + "meta", "format") == b"1"
        if ending == "a new worker starts":
            HandWorker(app)
    assert app.queues.list()
    assert caplog.text.count("has been converted") == 1


def test_coverage_is_the_live_span_less_its_gaps_and_what_kept_groups_completed(
    app, server, stored, request
):
    """The release ran `load` live from 00:20 to 07:00, and made four groups."""
    groups = dump.load(server.client, dump.DATA / "coverage-format-1.json")
    load, names = app.rules.get("load"), {group_id: name for name, group_id in groups.items()}
    assert [(short(w.start), w.status, names.get(w.group_id)) for w in load.coverage()] == [
        ("01-01 00:00", "complete", "failed"),
        ("01-01 01:00", "failed", None),
        ("01-01 02:00", "complete", "failed"),
        ("01-01 03:00", "not_run", None),
        ("01-01 05:00", "complete", "failed"),
        ("01-01 06:00", "not_run", None),
        ("01-02 02:00", "complete", "cancelled"),
        ("01-02 04:00", "not_run", None),
        ("01-04 00:00", "complete", None),
        ("01-04 01:00", "failed", None),
        ("01-04 02:00", "complete", None),
        ("01-04 03:00", "complete", "refilled"),
        ("01-04 04:00", "missed", None),
        ("01-04 05:00", "complete", None),
        ("01-04 06:00", "running", None),
    ]
    assert [info.id for info in app.backfills.list(rule_id="top")] == [groups["open"]]

    # The open group was accepted without its input, and goes on without it.
    lab = Pipeline(app, request.getfixturevalue("clock"))
    lab.rule("load", cron="0 * * * *", tz="Asia/Tokyo")
    lab.rule("top", every="2h", after="load", live=False)
    stored.end_lease(*stored.members("leases"))
    lab.at("01-04 07:01")
    assert [w.status for w in lab.get("top").windows(None, utc("01-03 06:00"))] == ["complete"] * 3
    assert load.coverage()[-1].status == "complete"


def test_a_suspect_that_held_a_permit_while_it_waited_gives_it_back(app, server, stored):
    ids = dump.load(server.client, dump.DATA / "suspects-format-1.json")
    app.task(name="limited", limit=Limit(concurrency=1))(lambda: 1)
    app.task(name="plain")(lambda: 1)
    assert app.queues.list()[0].running == 0
    stored.audit()
    app.worker().run(until_idle=True)
    assert [app.jobs.get(job_id).result(0) for job_id in ids.values()] == [1, 1, 1]
