import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from duetime import InvalidInput
from duetime._model.durations import duration_millis, format_duration
from duetime._model.instants import format_instant, instant_millis, to_datetime


@pytest.mark.parametrize(
    ("given", "millis"),
    [
        ("250ms", 250),
        ("30s", 30_000),
        ("5m", 300_000),
        ("12h", 43_200_000),
        ("1d", 86_400_000),
        ("1w", 604_800_000),
        ("1h30m", 5_400_000),
        (" 1h 30m ", 5_400_000),
        ("1.5s", 1500),
        ("2", 2000),
        (0.1, 100),
        (0.0001, 1),
        (3, 3000),
        (timedelta(microseconds=1500), 2),
        ("-30d", -2_592_000_000),
    ],
)
def test_durations(given, millis):
    assert duration_millis(given, "delay", None) == millis


@pytest.mark.parametrize(
    "given",
    [
        "soon",
        "",
        "5M",
        "1h30",
        "nan",
        "1e9",
        True,
        None,
        [],
        float("nan"),
        float("inf"),
        "1" * 5000,
    ],
)
def test_what_is_no_duration_is_refused_by_name(given):
    with pytest.raises(InvalidInput, match=r"^delay: "):
        duration_millis(given, "delay")


@pytest.mark.parametrize("given", ["400000d", 10**5000, timedelta.max], ids=type)
def test_durations_past_a_thousand_years_are_refused(given):
    with pytest.raises(InvalidInput, match="1,000 years"):
        duration_millis(given, "delay")


def test_formatted_durations_read_back():
    dice = random.Random(1)
    for _ in range(500):
        millis = dice.randrange(10 ** dice.randrange(1, 13))
        assert duration_millis(format_duration(millis), "x") == millis


@pytest.mark.parametrize(
    "given",
    [
        "2026-02-24T18:23:00.000Z",
        "2026-02-24T18:23Z",
        "2026-02-24t18:23:00z",
        "2026-02-24 19:23+01:00",
        "20260224T192300+0100",
        "2026-02-24T18:22:59.999001Z",
        datetime(2026, 2, 24, 19, 23, tzinfo=ZoneInfo("Europe/Warsaw")),
    ],
)
def test_instants(given):
    assert format_instant(to_datetime(instant_millis(given, "at"))) == "2026-02-24T18:23:00.000Z"


@pytest.mark.parametrize(
    "given", ["tomorrow", "2026-02-30T00:00Z", 1_700_000_000, datetime.max.replace(tzinfo=UTC)]
)
def test_what_is_no_instant_is_refused_by_name(given):
    with pytest.raises(InvalidInput, match=r"^at: "):
        instant_millis(given, "at")
