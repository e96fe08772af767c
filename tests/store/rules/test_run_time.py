"""Rules that are made, changed and found at run time."""

from datetime import date, timedelta
from uuid import UUID

import pytest

from duetime import Conflict, InvalidInput, Run, Upstream
from support.pipeline import utc


def test_update_changes_the_options_given_and_keeps_the_rest(app, clock):
    @app.task(name="check")
    def check(run: Run, tenant: UUID) -> None: ...

    rule = app.rules.put(
        "r",
        task="check",
        params={"tenant": str(UUID(int=7))},
        cron="@daily",
        tz="Europe/Berlin",
        skip=["2027-12-25"],
        after=[Upstream("load", back="6d", overlap=False)],
        start="2027-01-01",
        deadline="2h",
        on_late="elsewhere",
        tags=["b", "a"],
        queue="slow",
    )
    before = rule.info()
    assert (before.skip, before.tags, before.start) == (
        [date(2027, 12, 25)],
        ["a", "b"],
        utc("01-01 00:00") - timedelta(hours=1),
    )
    assert before.upstream == [Upstream("load", timedelta(days=6), overlap=False)]
    rule.update(priority=1)
    assert rule.info() == before

    rule.update(every="1h", deadline=None, after=None, params={"tenant": UUID(int=8)})
    info = rule.info()
    assert (info.interval, info.cron, info.skip, info.on_late) == ("1h", None, [], None)
    assert (info.after, info.queue, info.params) == ([], "slow", {"tenant": UUID(int=8)})
    for bad in ({"evry": "1h"}, {"params": {"tenant": 8}}, {"after": "r"}, {"tz": "Asia/Tokyo"}):
        with pytest.raises(InvalidInput):
            rule.update(**bad)
    assert rule.info() == info


def test_two_updates_at_once_both_take_effect(app, make_app, monkeypatch):
    rule = app.rules.put("r", task="t", every="1h")
    changed, others = rule._definer.changed, iter([{"tags": ["other"]}])

    def racing(*arguments):
        for options in others:
            make_app().rules.get("r").update(**options)
        return changed(*arguments)

    monkeypatch.setattr(rule._definer, "changed", racing)
    rule.update(delay="1m")
    assert (rule.info().tags, rule.info().delay) == (["other"], timedelta(minutes=1))


def test_rules_are_listed_paused_resumed_and_deleted_by_tag_or_prefix(lab, app):
    def ids(**filters):
        return [info.id for info in app.rules.list(**filters)]

    lab.rule("in-code", every="1h", tags="eu")
    lab.work()
    for rule_id, tags in {"t-1": ["eu", "gold"], "t-2": ["eu"], "t-3": [], "u": ["gold"]}.items():
        app.rules.put(rule_id, task="in-code", every="1h", tags=tags)
    assert (ids(tag="gold"), ids(tag="eu", prefix="t-")) == (["t-1", "u"], ["t-1", "t-2"])
    assert app.rules.pause(tag="gold") == 2
    assert [info.id for info in app.rules.list() if info.paused] == ["t-1", "u"]
    assert app.rules.resume(prefix="t-") == 3

    with pytest.raises(Conflict, match="'in-code'"):
        app.rules.delete(tag="eu")
    lab.get("t-2").update(tags=[])
    assert (app.rules.delete(tag="eu", prefix="t-"), ids()) == (1, ["in-code", "t-2", "t-3", "u"])
    for change in (app.rules.pause, app.rules.delete):
        with pytest.raises(InvalidInput, match="tag or the prefix"):
            change(prefix="")
    with pytest.raises(InvalidInput, match="health"):
        app.rules.list(health="bad")


@pytest.mark.large
def test_the_few_unwell_rules_among_many_are_on_the_first_page(lab, app):
    lab.work()
    for number in range(1100):
        start = "2027-01-01" if number in (3, 1099) else None
        app.rules.put(f"r{number:04}", task="t", every="1d", start=start)
    page = app.rules.list(health="gaps").page(size=1)
    rest = app.rules.list(health="gaps").page(page.cursor)
    assert [info.id for info in (*page.items, *rest.items)] == ["r0003", "r1099"]


def test_a_rules_own_first_parameter_does_not_get_the_run(app):
    got = []

    def annotated(dry_run: bool = False) -> None:
        got.append(dry_run)

    def bare(days=30):
        got.append(days)

    def optional(window: "Run | None" = None) -> None:
        got.append(type(window))

    def named(run=None):
        got.append(type(run))

    def required(region: str) -> None: ...

    for function in (annotated, bare, optional, named):
        app.rule(every="1d", id=function.__name__, live=False)(function)
        app.rules.get(function.__name__).run_now()
        app.worker().run(until_idle=True)
    assert got == [False, 30, Run, Run]
    with pytest.raises(InvalidInput, match="region"):
        app.rule(every="1d")(required)
