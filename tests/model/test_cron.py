import random
from datetime import datetime, timedelta
from itertools import islice

import pytest
from cronsim import CronSim

from duetime import App, InvalidInput
from duetime._model.cron import cron_of
from duetime._model.instants import instant_millis
from duetime._model.zones import zone_named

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
        ({"cron": "61 * * * *"}, "minute '61'. Give 0 to 59"),
        ({"cron": "0 0 * * frday"}, "day-of-week 'frday'. Give 0 to 7, sun to sat"),
        ({"cron": "0 0 15W * *"}, "day-of-month '15w'. Give 1 to 31, L or LW"),
        ({"cron": "*/90 * * * *"}, 'every="90m"'),
        ({"cron": "0 */36 * * *"}, "longer than its hour field"),
        ({"cron": "0 0 1,*/45 * *"}, "longer than its day-of-month field"),
        ({"cron": "@daily", "skip": ["25.12.2027"]}, "not a date"),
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


def firings(expression, first, days, tz="UTC"):
    zone = zone_named(tz)
    start, end = (
        datetime.fromisoformat(first).replace(tzinfo=zone) + timedelta(n) for n in (0, days)
    )
    bounds = (instant_millis(each, "bound") - 1 for each in (start, end))
    return [
        datetime.fromtimestamp(at / 1000, zone)
        for at in cron_of(expression, tz).firings_between(*bounds)
    ]


@pytest.mark.parametrize(
    ("line", "plainly"),
    [
        ("0 0 * * ?", "0 0 * * *"),
        ("0 9 ? * MON-FRI", "0 9 * * 1-5"),
        ("0 8 * * FRI-MON", "0 8 * * 5,6,0,1"),
        ("0 8 * * 6-0", "0 8 * * 6,0"),
        ("0 8 * * 7-2", "0 8 * * 0-2"),
        ("0 8 * * fri-tue/2", "0 8 * * 5,0,2"),
        ("05 22-5 * * *", "5 22,23,0-5 * * *"),
        ("0 22-5/3 * * *", "0 22,1,4 * * *"),
        ("0 0 1 NOV-FEB *", "0 0 1 11,12,1,2 *"),
        ("@quarterly", "0 0 1 1,4,7,10 *"),
        ("*/60 */24 * * *", "0 0 * * *"),
    ],
)
def test_lines_of_other_schedulers_are_read(line, plainly):
    App().rule(cron=line)(lambda: 1)
    assert firings(line, "2024-01-01", 400) == firings(plainly, "2024-01-01", 400)


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ("L * *", [31]),
        ("LW * *", [29]),
        ("* * 4L", [28]),
        ("* * tue#2", [12]),
        ("13 * fri", [1, 8, 13, 15, 22, 29]),
        ("*/2 * fri", [1, 15, 29]),
    ],
)
def test_the_days_that_the_manual_explains(days, expected):
    assert [at.day for at in firings(f"0 0 {days}", "2027-01-01", 31)] == expected


@pytest.mark.parametrize(
    ("tz", "cron", "day", "times"),
    [
        ("Australia/Lord_Howe", "0 */6 * * *", "2023-10-01", "00:00 06:00 12:00 18:00"),
        ("Australia/Lord_Howe", "0 */6 * * *", "2023-04-02", "00:00 06:00 12:00 18:00"),
        ("Australia/Lord_Howe", "*/30 9 * * *", "2023-10-01", "09:00 09:30"),
        ("Australia/Lord_Howe", "0 2 * * *", "2023-10-01", "02:30"),
        ("America/Santiago", "@daily", "2023-09-03", "01:00"),
        ("America/Havana", "30 0 * * *", "2023-11-05", "00:30"),
        ("America/Nuuk", "30 23 * * *", "2024-03-31", "00:00 23:30"),
        ("Pacific/Apia", "0 12 * * *", "2011-12-31", "00:00 12:00"),
    ],
)
def test_odd_clock_changes(tz, cron, day, times):
    assert " ".join(at.strftime("%H:%M") for at in firings(cron, day, 1, tz)) == times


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
        start = datetime(2026, dice.choice([3, 9, 10]), 1, 12, tzinfo=zone_named(tz))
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
