"""Find the days when New York stayed at home, by backfilling two rules in lockstep.
Then correct one day, and run again only what had read it.

    duetime dev taxi:app --processes 2 -- python taxi.py

nyc_taxi.csv counts taxi passengers per half hour. It comes from the Numenta Anomaly Benchmark,
which aggregated records of the NYC Taxi and Limousine Commission: see nyc_taxi.LICENSE.txt.
"""

import csv
import sqlite3
import statistics
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path

from duetime import App, Group, Run, Upstream

app = App()

START, END = date(2014, 7, 1), date(2015, 2, 1)
LATE_DAY = date(2014, 10, 15)  # we pretend that the second half of its records comes late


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


@app.rule(every="1d", id="total", start=START, end=END)
def total_day(run: Run) -> None:
    day, end = str(run.window_start.date()), run.window_end
    if sql("SELECT day FROM incomplete WHERE day = ?", day):
        end -= timedelta(hours=12)
    total = sum(count for at, count in passengers() if run.window_start <= at < end)
    sql("REPLACE INTO totals VALUES (?, ?)", day, total)


@app.rule(every="1d", id="flag", start=START, end=END, after=Upstream("total", back="4w"))
def flag_quiet_day(run: Run) -> None:
    """Reads what `total_day` wrote, for this day and for the four weeks before."""
    day = run.window_start.date()
    weekdays = [str(day - timedelta(weeks=back)) for back in range(5)]
    totals = dict(sql("SELECT day, value FROM totals WHERE day IN (?, ?, ?, ?, ?)", *weekdays))
    today = totals.pop(str(day))
    is_quiet = len(totals) == 4 and today < 0.75 * statistics.median(totals.values())
    sql("REPLACE INTO flags VALUES (?, ?)", str(day), is_quiet)


def count_runs(group: Group) -> int:
    info = group.join(timeout="5m")
    if info.status != "complete":
        raise SystemExit(f"The backfill is {info.status}: {info.reason}")
    return sum(backfill.total for backfill in info.backfills)


def quiet_days() -> list[str]:
    return [day for (day,) in sql("SELECT day FROM flags WHERE value ORDER BY day")]


def main() -> None:
    for table in ("totals", "flags", "incomplete"):
        sql(f"DROP TABLE IF EXISTS {table}")
        sql(f"CREATE TABLE {table} (day TEXT PRIMARY KEY, value INTEGER)")
    sql("INSERT INTO incomplete (day) VALUES (?)", str(LATE_DAY))

    history = [{"rule_id": each, "start": START, "end": END} for each in ("total", "flag")]
    runs = count_runs(app.backfills.start(history, mode="serial"))
    print(f"{runs} runs find {len(quiet_days())} quiet days, but one day lacked half its records.")

    sql("DELETE FROM incomplete")
    correction = {"rule_id": "total", "start": LATE_DAY}
    runs = count_runs(app.backfills.start([correction], downstream=True))
    print(f"{runs} runs correct it: that day's total, and each flag that had read it.")

    [(days, total)] = sql("SELECT count(*), sum(value) FROM totals")
    print(f"Backfilled {days} days with {total:,} passengers. Unusually quiet days:")
    print(*quiet_days(), sep="\n")


if __name__ == "__main__":
    main()
