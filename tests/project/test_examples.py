import re
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(cli, name, *options):
    program = [sys.executable, EXAMPLES / f"{name}.py"]
    done = cli("dev", f"{name}:app", *options, "--", *program, env={"PYTHONPATH": str(EXAMPLES)})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_taxi_flags_the_holidays_and_the_blizzard(cli):
    first, second, summary, *days = run_example(cli, "taxi", "--processes", "2").splitlines()
    assert first.startswith("430 runs find 9 quiet days") and second.startswith("30 runs correct")
    assert "215 days with 156,219,716 passengers" in summary
    assert days == [
        *("2014-11-27", "2014-11-28", "2014-12-25", "2014-12-26", "2014-12-27"),
        *("2015-01-02", "2015-01-26", "2015-01-27"),
    ]


def test_rides_ends_every_search_and_reports_its_times(cli):
    counts, *times = run_example(cli, "rides").splitlines()
    ends = re.fullmatch(
        r"1,000 searches: (\d+) rides, (\d+) with no driver, (\d+) cancelled", counts
    )
    assert sum(map(int, ends.groups())) == 1000 and min(map(int, ends.groups())) > 0
    for line, title in zip(times, ("Lateness of offers", "Signal to resumed job"), strict=True):
        assert re.fullmatch(rf"{title}: p50 [\d.]+ ms, p99 [\d.]+ ms, max [\d.]+ ms", line)
