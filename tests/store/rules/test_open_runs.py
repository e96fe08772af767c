"""A rule's unfinished runs: their turns, and what a change of the rule does to them."""

from datetime import timedelta

from duetime._store.commands import Answer, Command
from duetime._store.library import Access
from support.by_hand import HandWorker


def test_manual_runs_alternate_with_live_runs_that_are_always_due(app, clock):
    rule = app.rules.put("r", task="t", every="1m")
    worker = HandWorker(app)
    clock.advance("61s")
    worker.exchange()
    manual, are_manual = {rule.run_now().id for _ in range(3)}, []
    for _ in range(6):
        clock.advance("61s")
        are_manual += [each in manual for each in worker.exchange(complete=list(worker.held))]
    assert are_manual == [True, False] * 3


def test_no_run_starts_with_the_task_that_a_deploy_has_replaced(make_app):
    def release(name):
        app = make_app()
        for n in range(100):
            app.rule(id=f"r{n}", name=f"{name}.{n}", every="1m", live=False)(lambda: None)
        return app

    old = release("old")
    HandWorker(old).leave()
    span = {"start": "2020-01-01T00:00Z", "end": "2020-01-01T00:10Z"}
    old.backfills.start([{"rule_id": f"r{n}"} | span for n in range(100)], concurrency=10)
    HandWorker(old).exchange(0)

    claims = HandWorker(release("new")).exchange(1000)
    assert [record.task[:3] for record in claims.values()] == ["new"] * 1000


def test_a_delete_that_is_broken_off_shows_what_it_cancelled_as_a_gap(app, clock):
    rule = app.rules.put("r", task="t", every="1m", catch_up="all", overlap=True)
    clock.advance("300m")
    HandWorker(app).exchange(0)
    first_call = Command("change_rule", Access.WRITE, Answer)({"rule_id": "r", "change": "delete"})
    assert app._core.store.run(first_call).must_repeat

    cancelled = len(list(app.jobs.list(status="cancelled")))
    missing = sum((gap.end - gap.start for gap in rule.gaps()), timedelta())
    assert cancelled > 0 and missing == timedelta(minutes=cancelled)
    rule.delete()
    assert {info.status for info in app.jobs.list()} == {"cancelled"}
