from decimal import Decimal

import pytest

from support import dump
from support.waiting import wait_until

STATUSES = {
    **{
        name: name
        for name in ("complete", "failed", "running", "scheduled", "expired", "cancelled")
    },
    **dict.fromkeys(("returned", "unknown", "held", "follow-up", "child"), "waiting"),
    "retrying": "scheduled",
    "large result": "complete",
    "limited": "running",
}


@pytest.fixture
def namespace():
    return dump.NAMESPACE


@pytest.mark.own_server
@pytest.mark.parametrize(
    "path", sorted(dump.DATA.glob("format-*.json")), ids=lambda path: path.stem
)
def test_what_was_stored_opens_whole_and_runs_to_its_end(
    app, server, stored, working, request, path
):
    ids, ran = dump.load(server.client, path), []
    app.queues.list()
    stored.audit()
    echo, *_ = dump.declare(app, ran)
    app.task(name="later")(lambda: None)
    group = app.backfills.get(ids.pop("group"))
    jobs = {name: app.jobs.get(job_id) for name, job_id in ids.items()}

    assert {name: job.info().status for name, job in jobs.items()} == STATUSES
    failed = jobs["failed"].info()
    assert (failed.kwargs, failed.errors[0].message) == ({"price": Decimal("0.10")}, "boom")
    assert (len(jobs["large result"].result(0)), jobs["child"].info().meta) == (17_005, {"k": "v"})
    assert echo.using(key="complete").enqueue("again") == jobs["complete"]
    assert [entry.status for entry in group.schedule("tenant")] == [
        "complete",
        "failed",
        "pending",
        "pending",
    ]
    assert [(rule.id, rule.status, rule.gap_count) for rule in app.rules.list()] == [
        *(
            ("daily", "active", 0),
            ("hourly", "active", 0),
            ("paused", "paused", 1),
            ("tenant", "manual", 1),
        )
    ]
    assert app.stats.totals().failed_jobs == 2

    [dead_worker] = stored.members("leases")  # it has an hour's lease, if the dump is that new
    server.client.zadd(stored.prefix + "leases", {dead_worker: 0})
    server.client.hset(f"{stored.prefix}worker:{dead_worker}", "spared", 100)
    app.queues.resume("default")
    group.retry()
    with working(app):
        assert group.join(30).status == "complete"
        for name in ("returned", "unknown", "held", "follow-up", "child", "running", "limited"):
            jobs[name].result(30)
        request.getfixturevalue("clock").set("2027-01-05T00:31Z")
        assert [jobs[name].result(30) for name in ("retrying", "scheduled")] == [
            "retrying",
            "scheduled",
        ]
        wait_until(lambda: ("hourly", "2027-01-05T00:00:00+00:00", 0) in ran)
    assert {("returned", Decimal("0.10")), ("tenant", "2020-02-01T01:00:00+00:00", 7)} <= set(ran)
