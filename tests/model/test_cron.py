import random
from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from duetime import App, InvalidInput
from duetime._model.cron import cron_of
from duetime._model.instants import instant_millis

CASES = [
    (
        "30 2 * * *",
        "America/Chicago",
        "2027-03-13T00:00",
        ["03-13T08:30", "03-14T08:00", "03-15T07:30"],
    ),
    (
        "0 0 * * *",
        "America/Santiago",
        "2027-09-04T00:00",
        ["09-04T04:00", "09-05T04:00", "09-06T03:00"],
    ),
    (
        "15 2 * * *",
        "Australia/Lord_Howe",
        "2027-10-01T00:00",
        ["10-01T15:45", "10-02T15:30", "10-03T15:15"],
    ),
    (
        "20 2 * * *",
        "Europe/Paris",
        "2027-10-30T00:00",
        ["10-30T00:20", "10-31T00:20", "11-01T01:20"],
    ),
    (
        "0 17 * * *",
        "America/New_York",
        "2027-11-06T00:00",
        ["11-06T21:00", "11-07T22:00", "11-08T22:00"],
    ),
    (
        "30 * * * *",
        "Europe/Paris",
        "2027-10-31T00:00",
        ["10-31T00:30", "10-31T01:30", "10-31T02:30"],
    ),
    ("0 0 * * 0", "UTC", "2027-01-02T00:00", ["01-03T00:00"]),
    ("0 0 * * 7", "UTC", "2027-01-02T00:00", ["01-03T00:00"]),
    ("0 0 * * sun", "UTC", "2027-01-02T00:00", ["01-03T00:00"]),
    ("0 0 * * sat-sun", "UTC", "2027-01-02T00:00", ["01-03T00:00", "01-09T00:00"]),
    ("@weekly", "UTC", "2027-01-02T00:00", ["01-03T00:00", "01-10T00:00"]),
    (
        "0 0 13 * 5",
        "UTC",
        "2027-04-01T00:00",
        [f"04-{day:02}T00:00" for day in (2, 9, 13, 16, 23, 30)],
    ),
]


@pytest.mark.parametrize(("cron", "tz", "since", "firings"), CASES)
def test_live_runs_and_backfills_fall_on_the_same_firings(app, clock, cron, tz, since, firings):
    expected, runs = [datetime.fromisoformat(f"2027-{at}Z") for at in firings], []
    app.rule(cron=cron, tz=tz, id="r")(lambda run: runs.append(run))
    clock.set(f"{since}Z")
    app.worker().run(until_idle=True)
    for count, at in enumerate(expected):
        assert app.rules.get("r").info().next_run_at == at
        for moment, seen in ((at - timedelta(milliseconds=1), count), (at, count + 1)):
            clock.set(moment)
            app.worker().run(until_idle=True)
            assert [run.window_end for run in runs] == expected[:seen]
    assert [run.window_start for run in runs[1:]] == expected[:-1]
    assert app.rules.get("r").gaps() == []

    live, runs[:] = list(runs), []
    group = app.backfills.start([{"rule_id": "r", "start": f"{since}Z", "end": expected[-1]}])
    app.worker().run(until_idle=True)
    assert [entry.run_at for entry in group.schedule("r")] == expected
    assert [(r.window_start, r.window_end) for r in runs] == [
        (r.window_start, r.window_end) for r in live
    ]


def test_a_restart_inside_the_repeated_hour_runs_nothing_twice(app, clock):
    runs = []
    app.rule(cron="20 2 * * *", tz="Europe/Paris", id="r")(lambda run: runs.append(run))
    for moment in ("00:10", "00:20", "01:10", "01:20", "01:30"):
        clock.set(f"2027-10-31T{moment}Z")
        app.worker().run(until_idle=True)
    assert [run.window_end.isoformat() for run in runs] == ["2027-10-31T02:20:00+02:00"]


def test_a_run_carries_local_offsets_and_a_bare_date_is_local_midnight(app, clock):
    runs = []
    app.rule(cron="@daily", tz="Europe/Berlin", id="r")(lambda run: runs.append(run))
    app.backfills.start([{"rule_id": "r", "start": "2026-03-29", "end": "2026-03-30"}])
    app.worker().run(until_idle=True)
    [run] = runs
    assert run.window_start.isoformat() == "2026-03-29T00:00:00+01:00"
    assert run.window_end - run.window_start == timedelta(hours=23)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "0 0 30 2 *"}, "never due"),
        ({"cron": "0 0 * * * *"}, "five fields"),
        ({"cron": "@reboot"}, "five fields"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "@daily", "tz": "Mars/Olympus"}, "not a time zone"),
        ({"cron": "@daily", "tz": "../etc"}, "not a time zone"),
        ({"cron": "@daily", "every": "1d"}, "either every"),
        ({}, "either every"),
        ({"every": "1d", "tz": "Europe/Berlin"}, "@daily"),
        ({"every": "1m", "jitter": "2m"}, "jitter"),
        ({"cron": "* * * * *", "jitter": "2m"}, "jitter"),
        ({"every": "1m", "catch_up": "none"}, "catch_up"),
        ({"every": "1m", "overlap": "no"}, "True or False"),
        ({"evry": "1m"}, "Did you mean 'every'"),
    ],
)
def test_bad_schedules_are_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        App().rule(**options)(lambda: 1)


def test_working_by_the_day_agrees_with_cronsim():
    dice = random.Random(3)
    zones = [
        "UTC",
        "Europe/Berlin",
        "America/Santiago",
        "America/Nuuk",
        "Asia/Kathmandu",
        "America/Havana",
    ]
    for _ in range(60):
        fields = [
            ["0", "30", "5,35"],
            ["0", "2", "23", "1-3", "*/6"],
            ["*", "1", "L"],
            ["*", "3,10"],
            ["*", "*", "0", "1-5"],
        ]
        expression, tz = " ".join(map(dice.choice, fields)), dice.choice(zones)
        start = datetime(2026, dice.choice([3, 9, 10]), 1, 12, tzinfo=ZoneInfo(tz))
        expected = sorted(
            {round(at.timestamp() * 1000) for at in islice(CronSim(expression, start), 60)}
        )
        cron = cron_of(expression, tz)
        found = cron.firings_between(instant_millis(start, "start"), expected[-1])
        assert list(found) == expected, (expression, tz)
        assert (cron.floor(expected[2] - 1), cron.next(expected[1])) == (expected[1], expected[2])


def test_a_million_cron_windows_at_most(app):
    app.rule(cron="* * * * *", id="r")(lambda: 1)
    assert (
        len(app.backfills.plan({"rule_id": "r", "start": "2020-01-01", "end": "2021-01-01"})["r"])
        == 527_040
    )
    with pytest.raises(InvalidInput, match="million"):
        app.backfills.plan({"rule_id": "r", "start": "2000-01-01", "end": "2021-01-01"})
    with pytest.raises(InvalidInput, match="500 years"):
        app.backfills.plan({"rule_id": "r", "start": "0223-01-01", "end": "2021-01-01"})


@pytest.mark.parametrize("schedule", [{"cron": "@yearly"}, {"every": "10w"}])
def test_a_window_cannot_begin_before_the_calendar(app, schedule):
    app.rule(id="r", **schedule)(lambda: 1)
    with pytest.raises(InvalidInput, match="before the year 1"):
        app.backfills.start({"rule_id": "r", "start": "0001-01-02"}, align=True)
