"""Run every kind of job for a while, and show whether memory stays flat."""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import count

from benchmarks.cell import open_cell, start_process
from benchmarks.peers import DEFAULT, DUETIME, ROOT
from duetime import App, Limit, Retention, Run, current

app = App(retention=Retention(finished="30s", failed="30s"))
GROWTH_ALLOWED = 1.05


@app.task(timeout="10s", backoff="50ms", retries=1)
async def work(number: int, padding: str = "") -> int:
    current().progress(1, 2)
    if number % 100 == 0 or (number % 20 == 0 and current().attempt == 1):
        raise RuntimeError(number)
    return number


@app.task(limit=Limit(concurrency=5, rate="500/s", per="tenant"))
def limited(tenant: int) -> None: ...


@app.rule(every="200ms", id="tick")
async def tick(run: Run) -> None: ...


@app.rule(cron="* * * * *", id="minutely", after="tick")
def minutely(run: Run) -> None: ...


def enqueue_round(client: App, number: int) -> None:
    base = number * 100
    calls = [
        *(
            {"task": work.name, "args": [base + n], "delay": n / 50, "priority": n % 5}
            for n in range(80)
        ),
        *({"task": work.name, "args": [1], "key": base + n, "key_ttl": "5s"} for n in range(8)),
        *({"task": limited.name, "args": [number + n]} for n in range(10)),
        {"task": work.name, "args": [1, "x" * 20_000], "queue": f"queue-{number}"},
    ]
    client.enqueue(work.name, [1], after=client.enqueue_many(calls)[:5])


def resident_mib(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=int, default=15, choices=range(4, 1441), metavar="N")
    minutes = parser.parse_args().minutes
    with open_cell(DUETIME, DEFAULT) as cell, ExitStack() as stack:
        # `work` is named by its module, so the worker and this process import it alike.
        command = [
            sys.executable,
            "-m",
            "duetime",
            "worker",
            "benchmarks.soak:app",
            "--url",
            cell.url,
        ]
        supervisor = start_process(stack, command, cwd=ROOT, stderr=subprocess.DEVNULL)
        client, rounds, began, rows = App(cell.url), count(), time.monotonic(), []
        while not client.workers.list():
            time.sleep(0.1)
        start = datetime(2000, 1, 1, tzinfo=UTC)
        print("Minute  Server, MiB  Worker, MiB  Supervisor, MiB")
        for minute in range(1, minutes + 1):
            request = {
                "rule_id": "minutely",
                "start": start + timedelta(days=minute),
                "end": start + timedelta(days=minute + 1),
            }
            client.backfills.start(request, mode="serial")
            while (elapsed := time.monotonic() - began) < minute * 60:
                enqueue_round(client, number := next(rounds))
                time.sleep(max(0, number / 20 - elapsed))  # 2,000 jobs a second
            [worker] = client.workers.list()
            rows.append(
                (
                    cell.server_counters()["memory"] / 2**20,
                    resident_mib(worker.pid),
                    resident_mib(supervisor.pid),
                )
            )
            print("{:6}  {:11.1f}  {:11.1f}  {:15.1f}".format(minute, *rows[-1]), flush=True)
    is_flat = all(
        last <= settled * GROWTH_ALLOWED for settled, last in zip(rows[2], rows[-1], strict=True)
    )
    print(
        f"{next(rounds) * 100:,} jobs. From minute 3, memory {'is flat' if is_flat else 'GROWS'}."
    )
    sys.exit(not is_flat)


if __name__ == "__main__":
    main()
