"""Health, deadlines, and the reasons why a rule does not run."""

import shutil
import sys
from pathlib import Path

import pytest
import tzdata

from duetime import Conflict, InvalidInput, Run, Snooze
from duetime.testing import harness
from support.pipeline import short, span, utc
from support.processes import DUETIME
from support.waiting import wait_until


@pytest.fixture
def alert(app):
    return app.task(name="alert")(lambda run: None)


def alerts(lab):
    return [short(record.extras.late_run.as_run().window_start) for record in lab.jobs]


def health(lab, rule_id="r"):
    info = lab.get(rule_id).info()
    assert rule_id in [each.id for each in lab.app.rules.list(health=info.health)]
    return info.health


def test_a_run_that_hangs_shows_in_the_totals_unasked_and_calls_on_late_once(lab, app, alert):
    lab.rule("r", every="1h", deadline="90m", on_late=alert)
    lab.hanging.add(("r", "01-04 00:00"))
    lab.at("01-04 00:00")
    lab.work_until("01-04 02:00")
    assert (alerts(lab), app.stats.totals().late_rules) == ([], 0)
    lab.work_until("01-04 13:00", step="30m")
    totals = app.stats.totals()
    assert (totals.late_rules, totals.rules_with_gaps, alerts(lab)) == (1, 1, ["01-04 00:00"])
    assert (health(lab), "has not ended" in lab.get("r").info().reason) == ("late", True)

    lab.hanging = {("r", "01-04 15:00")}
    lab.work_until("01-04 15:00", step="30m")
    assert (health(lab), len(alerts(lab))) == ("gaps", 1)
    lab.work_until("01-04 20:00", step="30m")
    assert alerts(lab) == ["01-04 00:00", "01-04 15:00"]


def test_so_does_one_that_snoozes_and_on_late_gets_its_run(app):
    late = []

    @app.task
    def page(run: Run) -> None:
        late.append(run)

    @app.rule(every="1h", id="r", deadline="2h", on_late=page)
    def sleepy() -> None:
        raise Snooze("10m")

    with harness(app, now=utc("01-04 00:00")) as t:
        t.advance("13h")
        assert late == [Run(utc("01-04 00:00"), utc("01-04 01:00"), "r")]
        assert t.enqueued(page)[0].args == late
        assert (app.stats.totals().late_rules, app.stats.totals().rules_with_gaps) == (1, 1)


@pytest.mark.parametrize("cause", ["no worker", "failures", "no input", "a pause"])
def test_one_outage_makes_one_call_whatever_its_cause(lab, alert, cause):
    after = ["nothing"] if cause == "no input" else []
    lab.rule("r", cron="0 * * * *", deadline="20m", on_late=alert, after=after, catch_up="all")
    lab.at("01-04 00:00")
    if cause == "failures":
        lab.failing = {("r", f"01-04 {hour:02}:00") for hour in range(12)}
    if cause == "a pause":
        lab.get("r").pause()
    lab.work_until("01-04 12:30", step="750m" if cause == "no worker" else "30m")
    assert alerts(lab) == ["01-04 00:00"]
    assert health(lab) == {"no worker": "ok", "failures": "failing"}.get(cause, "late")


def test_a_rule_that_is_late_each_day_and_then_succeeds_calls_each_day(lab, alert):
    lab.rule("r", every="1d", deadline="1h", on_late=alert)
    lab.at("01-04 00:00")
    for day in (4, 5):
        lab.hanging = {("r", f"01-0{day} 00:00")}
        lab.at(f"01-0{day + 1} 00:00")
        lab.at(f"01-0{day + 1} 01:00")
        lab.hanging = set()
        lab.work()
    assert (alerts(lab), health(lab)) == (["01-04 00:00", "01-05 00:00"], "ok")


def test_without_a_deadline_a_rule_is_late_at_the_next_windows_time_even_with_no_worker(lab, app):
    lab.rule("r", cron="0 6 * * mon-fri", delay="5m")
    lab.at("01-07 12:00")
    for time, late in (("01-11 06:04", 0), ("01-11 06:05", 1)):
        lab.clock.set(utc(time))
        assert (app.stats.totals().late_rules, health(lab) == "late") == (late, late)
    assert lab.get("r").info().reason == "no worker has fired it"


def test_a_rule_that_goes_on_lacking_its_input_is_late(lab, app):
    lab.rule("load", every="1h", live=False)
    lab.rule("r", every="1h", after="load")
    lab.at("01-04 00:00")
    for time, expected in (("01:00", "gaps"), ("02:00", "late")):
        lab.at(f"01-04 {time}")
        assert (health(lab), "input from rule 'load'" in lab.get("r").info().reason) == (
            expected,
            True,
        )
    lab.backfill({"rule_id": "load", "start": utc("01-04 01:00")})
    assert health(lab) == "gaps"


def test_a_rule_is_failing_until_a_run_succeeds_and_has_gaps_until_they_are_filled(lab, app):
    lab.rule("r", every="1h")
    lab.failing.add(("r", "01-04 00:00"))
    lab.at("01-04 00:00")
    lab.at("01-04 01:00")
    assert (health(lab), app.stats.totals().failing_rules) == ("failing", 1)
    assert lab.get("r").info().reason == "its last run failed: ValueError: no"
    lab.at("01-04 02:00")
    assert (health(lab), app.stats.totals().failing_rules) == ("gaps", 0)
    lab.failing.clear()
    lab.backfill(span("r", "01-04", "01-04"))
    assert (health(lab), lab.get("r").info().reason) == ("ok", None)


def test_a_misspelt_task_is_a_reason(lab, app, make_app):
    lab.rule("refresh", every="1h")
    lab.work()
    app.rules.put("r", task="refersh", every="1h")
    assert "its task 'refersh'. Did you mean 'refresh'" in lab.get("r").info().reason
    lab.get("r").update(task="refresh")
    assert make_app().rules.get("r").info().reason is None
    lab.get("r").update(deadline="1h", on_late="pgae")
    assert "its on_late, 'pgae'" in lab.get("r").info().reason
    lab.get("r").update(after="laod", start="2027-01-01")
    assert "'laod', and there is no such rule" in lab.get("r").info().reason
    with pytest.raises(Conflict, match="no such rule"):
        app.backfills.fill_gaps(["r"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_late": "alert"}, "goes with a deadline"),
        ({"deadline": "5m", "delay": "10m"}, "longer than delay"),
        ({"deadline": "5m", "on_late": "alret"}, "no task of this app"),
        ({"deadline": "5m", "on_late": "by_id"}, "must take the window's Run"),
        ({"start": "2027-01-02", "end": "2027-01-01"}, "after start"),
        ({"skip": ["2027-01-01"]}, "skip goes with cron"),
        ({"tags": [""]}, "tags"),
        ({"after": [{"rule_id": "a", "bak": "1d"}]}, "Did you mean 'back'"),
        ({"after": ["a", {"rule_id": "a", "back": "1d"}]}, "twice"),
    ],
)
def test_bad_options_are_refused_where_they_are_declared(app, alert, options, message):
    @app.task(name="by_id")
    def by_id(job_id: str) -> None: ...

    with pytest.raises(InvalidInput, match=message):
        app.rule(every="1h", **options)(lambda: None)


def test_a_zone_that_a_worker_lacks_stops_that_rule_alone(
    app, spawn, supervised, environment, tmp_path
):
    older = tmp_path / "older" / "tzdata"
    shutil.copytree(Path(tzdata.__file__).parent, older, ignore=shutil.ignore_patterns("America"))
    (older / "zones").write_text("Europe/Berlin\n")
    lacking = {"PYTHONPATH": f"{older.parent}:{environment['PYTHONPATH']}"}
    rule = app.rules.put("chile", task="sample.nothing", cron="* * * * *", tz="America/Coyhaique")
    worker = supervised(env=lacking)
    wait_until(lambda: "America/Coyhaique" in (rule.info().reason or ""))
    assert app.enqueue("sample.nothing").result(30) is None
    for command in ("rule list", "rule pause chile", "rule resume chile", "backfill fill-gaps"):
        assert spawn(*DUETIME, *command.split(), env=lacking).wait() == 0
    assert "Traceback" not in worker.output

    supervised()
    worker.kill()
    wait_until(lambda: "Coyhaique" not in (rule.info().reason or ""))


def test_a_hosts_own_zone_files_do_not_move_a_window(spawn, tmp_path):
    (tmp_path / "America").mkdir()
    denver = Path(tzdata.__file__).parent / "zoneinfo" / "America" / "Denver"
    shutil.copy(denver, tmp_path / "America" / "Vancouver")
    code = (
        "import duetime; app = duetime.App();"
        "app.rule(id='r', name='r', cron='@daily', tz='America/Vancouver')(lambda: None);"
        "print(app.backfills.plan({'rule_id': 'r', 'start': '2024-01-01'})['r'][0].run_at)"
    )
    host = spawn(sys.executable, "-c", code, env={"PYTHONTZPATH": str(tmp_path)})
    host.wait_for_output("2024-01-02 08:00:00")
