"""Two versions of an app's code, side by side."""

from dataclasses import dataclass
from typing import TypedDict

import msgspec
import pydantic
import pytest

from duetime import JobFailed, Limit, NotFound, Retention
from support.by_hand import HandWorker


def version(make_app, concurrency, handler, limit_name=None, **options):
    app = make_app(**options)
    app.task(name=handler)(lambda job_id: None)
    limit = Limit(concurrency=concurrency, name=limit_name)
    app.task(name="t", limit=limit, on_failure=handler)(lambda: None)
    return app


@pytest.mark.parametrize("limit_name", [None, "shared"])
def test_an_old_process_that_restarts_during_a_deploy_changes_nothing(make_app, limit_name):
    old_app, new_app = (version(make_app, *each, limit_name) for each in ((20, "old"), (2, "new")))
    old, new = HandWorker(old_app, age=60), HandWorker(new_app)
    old.leave(crashed=True)
    restarted = HandWorker(old_app, age=60)
    old_app.enqueue_many([{"task": "t"}] * 30)
    assert len(restarted.exchange()) == 2
    restarted.leave()
    claims = new.exchange()
    assert len(claims) == 2
    assert "new" in [record.task for record in new.fail(next(iter(claims))).values()]


def test_after_a_rollback_the_old_declarations_hold_again(make_app):
    old_app, new_app = version(make_app, 20, "old"), version(make_app, 2, "new")
    old = HandWorker(old_app, age=60)
    HandWorker(new_app).leave()
    new_app.enqueue_many([{"task": "t"}] * 30)
    claims = old.exchange()
    assert len(claims) == 20
    assert "old" in [record.task for record in old.fail(next(iter(claims))).values()]


def test_the_longest_retention_holds_until_its_worker_has_been_gone_for_ten_minutes(
    app, make_app, clock
):
    worker, job = HandWorker(app, age=60), app.enqueue("t")
    worker.exchange()
    worker.fail(job.id)
    brief_app = make_app(retention=Retention(failed="1s", bytes=0))
    for is_alone in (False, True):
        brief = HandWorker(brief_app)
        clock.advance("1m")
        brief.exchange()
        assert job.info().status == "failed"
        (worker if is_alone else brief).leave()
    for is_restarted in (True, False):
        brief.exchange()
        clock.advance("9m")
        brief.exchange()
        assert job.info().status == "failed"
        if is_restarted:
            HandWorker(app).leave()
    for _ in range(2):
        clock.advance("1m")
        brief.exchange()
    with pytest.raises(NotFound):
        job.info()


def declare_mail(make_app):
    def old(to: str) -> str:
        return to

    def new(to: str, lang: str = "en") -> str:
        return to + lang

    apps = make_app(), make_app()
    return *apps, *(app.task(name="mail")(each) for app, each in zip(apps, (old, new), strict=True))


def test_a_job_with_a_new_parameter_waits_for_a_worker_that_it_fits(make_app, caplog):
    old_app, new_app, _, mail = declare_mail(make_app)
    fits, jobs = mail.enqueue("a"), new_app.enqueue_many([mail.bind("a", lang="de")] * 100)
    old_app.worker().run(until_idle=True)
    info = jobs[0].info()
    assert (fits.result(0), info.status, info.attempts, info.errors) == ("a", "waiting", 0, [])
    assert "version of its task" in info.waiting_for and "'lang'" in caplog.text
    new_app.worker().run(until_idle=True)
    assert {(job.result(0), job.info().attempts) for job in jobs} == {("ade", 1)}


def test_after_an_hour_it_fails_and_one_by_name_fails_at_once(make_app, clock):
    old_app, _, _, mail = declare_mail(make_app)
    checked, by_name = mail.enqueue("a", lang="de"), old_app.enqueue("mail", ["a"], {"lang": "de"})
    for pause, status in ((0, "waiting"), ("59m", "waiting"), ("1m", "failed")):
        clock.advance(pause)
        old_app.worker().run(until_idle=True)
        assert (checked.info().status, by_name.info().status) == (status, "failed")
    with pytest.raises(JobFailed, match=r"UnusableArguments: .*'lang'"):
        checked.result(0)


def test_each_version_runs_its_own_jobs_after_a_parameter_is_renamed(make_app, working):
    old_app, new_app = make_app(), make_app()
    old = old_app.task(name="t")(lambda *, to: "old")
    new = new_app.task(name="t")(lambda *, address: "new")
    with working(old_app), working(new_app):
        jobs = [job for _ in range(20) for job in (old.enqueue(to=1), new.enqueue(address=1))]
        assert [job.result(30) for job in jobs] == ["old", "new"] * 20


def test_a_job_that_fits_no_worker_hides_no_other_from_one_that_it_fits(make_app):
    functions = (lambda: 1, lambda a=0: 2, lambda a=0, b=0: 3)
    apps = [make_app() for _ in functions]
    _, second, third = (app.task(name="t")(each) for app, each in zip(apps, functions, strict=True))
    newest, jobs = third.enqueue(a=1, b=1), [second.enqueue(a=1) for _ in range(40)]
    for app in apps[:2]:
        app.worker(concurrency=2).run(until_idle=True)
    assert ({job.result(0) for job in jobs}, newest.info().status) == ({2}, "waiting")


def test_the_hour_ends_with_no_worker_that_could_still_take_it(make_app, clock):
    old_app, new_app, _, mail = declare_mail(make_app)
    job = mail.enqueue("a", lang="de")
    old_app.worker().run(until_idle=True)
    busy = HandWorker(new_app)
    clock.advance("61m")
    busy.exchange(free=0)
    assert job.info().status == "waiting"
    busy.leave()
    clock.advance("10m")
    HandWorker(make_app()).exchange()
    assert job.info().status == "failed"


@dataclass(frozen=True)
class Line:
    item: int


@dataclass(frozen=True)
class NewLine(Line):
    is_gift: bool


class Row(msgspec.Struct, array_like=True):
    item: int


class NewRow(Row):
    is_gift: bool


@pytest.mark.parametrize(
    ("old", "new", "value", "status"),
    [
        (frozenset[Line], frozenset[NewLine], frozenset([NewLine(1, True)]), "waiting"),
        (set[Line], set[Line], {Line(1), Line(2)}, "complete"),
        (Row, NewRow, NewRow(1, True), "waiting"),
        (Row, Row, Row(1), "complete"),
        (dict[Line, int], dict[Line, int], {Line(1): 2}, "complete"),
    ],
)
def test_records_in_sets_arrays_and_keys(make_app, old, new, value, status):
    def declare(annotation):
        def take(value: annotation) -> None: ...

        return (app := make_app()), app.task(name="take")(take)

    job = declare(new)[1].enqueue(value)
    declare(old)[0].worker().run(until_idle=True)
    assert job.info().status == status


def records_of(base, is_dataclass=False):
    class Old(base):
        order: int

    class New(base):
        order: int
        dry_run: bool

    return (dataclass(Old), dataclass(New)) if is_dataclass else (Old, New)


@pytest.mark.parametrize(
    "versions",
    [records_of(object, True), *map(records_of, (msgspec.Struct, pydantic.BaseModel, TypedDict))],
    ids=["dataclass", "Struct", "pydantic", "TypedDict"],
)
def test_no_field_is_dropped_silently(make_app, versions):
    def declare(record):
        def refund(requests: dict[int, list[record]]) -> None: ...

        return (app := make_app()), app.task(name="refund")(refund)

    (old_app, old), (new_app, new) = map(declare, versions)
    fits = old.enqueue({1: [versions[0](order=1)]})
    newer = new.enqueue(requests={1: [versions[1](order=1, dry_run=True)]})
    by_name = old_app.enqueue("refund", [{1: [{"order": 1, "dry_run": True}]}])
    old_app.worker().run(until_idle=True)
    assert (fits.info().status, newer.info().status) == ("complete", "waiting")
    if not hasattr(versions[0], "model_validate"):
        assert "would lose the field 'dry_run'" in by_name.info().errors[0].message
    new_app.worker().run(until_idle=True)
    assert newer.info().status == "complete"
