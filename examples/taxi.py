"""Find the days when New York stayed at home, by backfilling two rules in lockstep.

    duetime dev taxi:app --processes 2 -- python taxi.py

nyc_taxi.csv counts taxi passengers per half hour. It comes from the Numenta Anomaly Benchmark,
which aggregated records of the NYC Taxi and Limousine Commission: see nyc_taxi.LICENSE.txt.
"""

import csv
import sqlite3
import statistics
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from duetime import App, Run

app = App()


@cache
def passengers() -> list[tuple[datetime, int]]:
    with Path(__file__).with_name("nyc_taxi.csv").open(newline="") as file:
        return [
            (datetime.fromisoformat(row["timestamp"]).replace(tzinfo=UTC), int(row["value"]))
            for row in csv.DictReader(file)
        ]


def sql(statement: str, *values: object) -> list[tuple]:
    with closing(sqlite3.connect("taxi.db")) as database, database:
        return database.execute(statement, values).fetchall()


@app.rule(every="1d", id="total")
def total_day(run: Run) -> None:
    total = sum(count for at, count in passengers() if run.window_start <= at < run.window_end)
    sql("REPLACE INTO days (day, total) VALUES (?, ?)", str(run.window_start.date()), total)


@app.rule(every="1d", id="flag")
def flag_quiet_day(run: Run) -> None:
    """Reads what `total_day` wrote, for this day and for the four weeks before."""
    day = run.window_start.date()
    weekdays = [str(day - timedelta(weeks=back)) for back in range(5)]
    totals = dict(sql("SELECT day, total FROM days WHERE day IN (?, ?, ?, ?, ?)", *weekdays))
    today = totals.pop(str(day))
    if len(totals) == 4 and today < 0.75 * statistics.median(totals.values()):
        sql("UPDATE days SET is_quiet = 1 WHERE day = ?", str(day))


def main() -> None:
    sql("DROP TABLE IF EXISTS days")
    sql("CREATE TABLE days (day TEXT PRIMARY KEY, total INTEGER, is_quiet INTEGER DEFAULT 0)")

    span = {"start": "2014-07-01", "end": "2015-02-01"}
    group = app.backfills.start(
        [{"rule_id": "total", **span}, {"rule_id": "flag", **span}], mode="serial"
    )
    info = group.join(timeout="5m")
    if info.status != "complete":
        raise SystemExit(f"The backfill is {info.status}: {info.reason}")

    [(days, total)] = sql("SELECT count(*), sum(total) FROM days")
    print(f"Backfilled {days} days with {total:,} passengers. Unusually quiet days:")
    for (day,) in sql("SELECT day FROM days WHERE is_quiet ORDER BY day"):
        print(day)


if __name__ == "__main__":
    main()
