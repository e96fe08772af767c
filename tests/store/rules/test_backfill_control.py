from datetime import UTC, datetime, timedelta

import pytest

from duetime import Conflict, InvalidInput
from support.by_hand import HandWorker

DAY = datetime(2020, 1, 1, tzinfo=UTC)


def hour(number):
    return DAY + timedelta(hours=number)


def span(start, end, rule_id=None):
    return {"start": hour(start), "end": hour(end)} | ({"rule_id": rule_id} if rule_id else {})


def hours(claims):
    """The claims as "rule hour"."""
    runs = [record.extras.run.as_run() for record in claims.values()]
    return [f"{run.rule_id} {(run.window_end - DAY) // timedelta(hours=1)}" for run in runs]


def statuses(group, rule_id="a"):
    return "".join(entry.status[:2] + " " for entry in group.schedule(rule_id)).strip()


def run_out(worker):
    order = hours(worker.held)
    while claims := worker.exchange(complete=list(worker.held)):
        order += hours(claims)
    return order


@pytest.fixture
def worker(app):
    for rule_id, options in {
        "a": {"every": "1h"},
        "b": {"cron": "0 */2 * * *"},
        "c": {"every": "2h", "after": "a"},
    }.items():
        app.rule(id=rule_id, name=rule_id, live=False, **options)(lambda: None)
    return HandWorker(app)


def test_plan_starts_nothing_and_align_moves_the_start(app, worker):
    app.rules.put("free", task="a", every="1h", live=False)
    request = [span(0.5, 2, "free"), span(0.5, 2, "a"), span(1, 4.5, "b")]
    plan = app.backfills.plan(request)
    assert [entry.run_at for entry in plan["free"]] == [hour(1.5), hour(2.5)]
    assert [entry.run_at for entry in plan["a"]] == [hour(1), hour(2)]  # "c" runs after it
    assert [(entry.run_at, entry.interval) for entry in plan["b"]] == [
        (hour(n), "0 */2 * * *") for n in (2, 4, 6)
    ]
    assert [entry.run_at for entry in app.backfills.plan(request, align=True)["free"]] == [
        hour(1),
        hour(2),
    ]
    assert list(app.backfills.list()) == []


@pytest.mark.parametrize(
    ("reverse", "expected"), [(False, [1, 2, 6, 11, 12]), (True, [12, 11, 6, 2, 1])]
)
def test_ranges_in_either_direction(app, worker, reverse, expected):
    ranges = [span(10, 12), span(0, 2), span(5, 6)]
    group = app.backfills.start([{"rule_id": "a", "ranges": ranges}], reverse=reverse)
    worker.exchange(complete=list(worker.exchange()))
    assert statuses(group) == ("pe pe pe ru co" if reverse else "co ru pe pe pe")
    assert run_out(worker) == [f"a {n}" for n in expected[1:]]
    assert statuses(group) == "co co co co co"


def test_concurrency(app, worker):
    group = app.backfills.start([span(0, 14, "b")], concurrency=3, reverse=True)
    assert hours(worker.exchange()) == ["b 14", "b 12", "b 10"]
    assert hours(worker.exchange(complete=list(worker.held)[1:2])) == ["b 8"]
    assert statuses(group, "b") == "pe pe pe ru ru co ru"
    assert group.schedule("b").counts(2, 6) == {
        "pending": 1,
        "running": 2,
        "complete": 1,
        "failed": 0,
        "cancelled": 0,
    }


@pytest.mark.parametrize(
    ("request_", "options", "message"),
    [
        (span(0, 1), {"upstream": "run"}, "upstream"),
        ({"ranges": [span(0, 1)], **span(0, 1)}, {}, "either ranges"),
        ({"ranges": []}, {}, "ranges"),
        ({"ranges": [{"start": DAY, "stop": DAY}]}, {}, "'stop' is not a field"),
        ({"ranges": [span(0, 1)] * 10_001}, {}, "10,000 ranges"),
        (span(0, 1), {"mode": "serial", "reverse": True}, "independent"),
        (span(0, 1), {"concurrency": 0}, "concurrency"),
        (span(0, 1), {"on_error": "stop"}, "on_error"),
        (span(0, 1), {"revers": True}, "Did you mean"),
    ],
)
def test_bad_requests(app, worker, request_, options, message):
    with pytest.raises(InvalidInput, match=message):
        app.backfills.start([{"rule_id": "a", **request_}], **options)


def test_cron_and_interval_rules_mix_and_after_beats_the_requests_order(app, worker):
    app.backfills.start([span(0, 4, rule_id) for rule_id in "cba"], mode="serial")
    assert run_out(worker) == ["a 1", "b 2", "a 2", "c 2", "a 3", "b 4", "a 4", "c 4"]


@pytest.mark.parametrize("mode", ["independent", "synchronized"])
def test_a_failed_upstream_window_fails_what_runs_after_it_and_retry_runs_both(app, worker, mode):
    group = app.backfills.start([span(0, 4, "c"), span(0, 4, "a")], mode=mode)
    worker.fail(*worker.exchange())
    assert run_out(worker) == ["a 2", "a 3", "a 4", "c 4"]
    assert (group.info().status, statuses(group, "c")) == ("failed", "fa co")
    assert "after rule 'a'" in group.schedule("c")[0].error
    group.retry()
    assert statuses(group) == "pe co co co"
    assert run_out(worker) == ["a 1", "c 2"]
    assert group.info().status == "complete"


@pytest.mark.parametrize("fault", ["fails", "crashes", "is cancelled"])
def test_a_group_never_hangs_on_its_second_window(app, worker, fault):
    group = app.backfills.start([span(0, 5, "a")], mode="synchronized", on_error="pause")
    [second] = worker.exchange(1, complete=list(worker.exchange(1)))
    if fault == "crashes":
        worker.leave(crashed=True)
        worker = HandWorker(app)
    else:
        if fault == "is cancelled":
            app.jobs.get(second).cancel()
        assert worker.fail(second) == {}
        info = group.info()
        assert (info.status, statuses(group)) == (
            "paused",
            f"co {'fa' if fault == 'fails' else 'ca'} pe pe pe",
        )
        assert "rule 'a'" in info.reason
        group.retry()
    assert run_out(worker) == ["a 2", "a 3", "a 4", "a 5"]
    assert group.info().status == "complete"


def test_resume_goes_on_without_the_failed_entry(app, worker):
    group = app.backfills.start([span(0, 3, "a")], mode="serial")
    worker.fail(*worker.exchange())
    group.resume()
    assert (run_out(worker), group.info().status) == (["a 2", "a 3"], "failed")
    with pytest.raises(Conflict, match="Retry"):
        group.resume()


def test_a_paused_group_starts_no_run_not_even_a_queued_one(app, worker):
    group = app.backfills.start([span(0, 4, "a")], concurrency=2)
    worker.exchange(1)
    group.pause()
    assert run_out(worker) == ["a 1"]
    assert (group.join(0).status, statuses(group)) == ("paused", "co pe pe pe")
    group.resume()
    assert sorted(run_out(worker)) == ["a 2", "a 3", "a 4"]


def test_cancel_ends_the_group_and_its_runs(app, worker):
    group = app.backfills.start([span(0, 5, "a")], concurrency=2)
    [running] = worker.exchange(1, complete=list(worker.exchange(1)))
    group.cancel()
    assert (worker.exchange(), worker.cancels) == ({}, [running])
    worker.exchange(complete=[running])
    info = group.info()
    assert (info.status, statuses(group), info.backfills[0].counts["cancelled"]) == (
        "cancelled",
        "co ca ca ca ca",
        4,
    )
    group.cancel()
    with pytest.raises(Conflict, match="cancelled"):
        group.retry()


def test_overlapping_backfills_conflict_and_leave_the_live_rule_alone(app, clock):
    app.rule(every="1h", id="a")(lambda: None)
    worker = HandWorker(app)
    next_run = app.rules.get("a").info().next_run_at
    first = app.backfills.start([{"rule_id": "a", "ranges": [span(0, 4), span(8, 9)]}])
    with pytest.raises(Conflict, match=first.id):
        app.backfills.start([span(2, 6, "a")])
    between = app.backfills.start([span(4, 8, "a")])
    worker.leave()
    with pytest.raises(Conflict, match="Cancel it first"):
        app.rules.get("a").delete()
    assert len(run_out(HandWorker(app))) == 9
    last = app.backfills.start([span(2, 6, "a")])
    assert [info.id for info in app.backfills.list()] == [last.id, between.id, first.id]
    page = app.backfills.list().page(size=2)
    assert [info.id for info in app.backfills.list().page(page.cursor).items] == [first.id]
    assert app.rules.get("a").info().next_run_at == next_run


def test_retrying_an_ended_group_conflicts_with_a_newer_one(app, worker):
    group = app.backfills.start([span(0, 1, "a")])
    worker.fail(*worker.exchange())
    newer = app.backfills.start([span(0, 1, "a")])
    with pytest.raises(Conflict, match=newer.id):
        group.retry()


def test_a_backfill_keeps_its_windows_and_uses_the_current_params(app):
    seen = []
    note = app.task(name="note")(lambda run, n: seen.append((run.window_end, n)))
    app.rules.put("r", task=note, every="1h", live=False, params={"n": 1})
    app.backfills.start([span(0, 2, "r")])
    app.rules.put("r", task=note, every="1d", live=False, params={"n": 2})
    app.worker().run(until_idle=True)
    assert seen == [(hour(1), 2), (hour(2), 2)]
