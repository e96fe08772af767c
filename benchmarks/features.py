"""What is measured of duetime alone: its features, and how it bears scale."""

import os
import statistics
import subprocess
import time
from datetime import UTC, datetime, timedelta

from benchmarks.cell import Cell, Stalled, open_cell, wait_for
from benchmarks.coverage import coverage
from benchmarks.longest import longest_script
from benchmarks.measures import (
    Figures,
    delayed,
    drain,
    enqueue,
    immediate,
    lateness,
    percentile,
    retry,
)
from benchmarks.peers import DEFAULT, DUETIME, WIDE
from benchmarks.replication import replication
from benchmarks.scale import inputs, tenfold
from benchmarks.web import http_bulk, pages
from duetime import App, Limit
from duetime._store.clock import set_clock

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def _put_rules(app: App, count: int, task: str = "nothing", live: bool = False) -> None:
    known = app._core.registry.tasks.get(task) or app.task(name=task)(lambda: None)
    for number in range(count):
        app.rules.put(str(number), task=known, every="1m", live=live)


def _requests(rules: int, windows: int) -> list[dict]:
    end = LONG_AGO + timedelta(minutes=windows)
    return [{"rule_id": number, "start": LONG_AGO, "end": end} for number in range(rules)]


def _start_idle_worker(cell: Cell) -> None:
    cell.start_worker(1)
    cell.produce("load", count=0, warm=True)


def _cpu_seconds(cell: Cell) -> tuple[float, float]:
    """Of the server and of the worker."""
    pids = [
        cell.worker.pid,
        *map(
            int,
            subprocess.run(
                ["pgrep", "-P", str(cell.worker.pid)], capture_output=True
            ).stdout.split(),
        ),
    ]
    nanoseconds = 0
    for pid in pids:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/schedstat") as counters:
                nanoseconds += int(counters.read().split()[0])
    return cell.server_counters()["cpu"], nanoseconds / 1e9


def clients() -> Figures:
    figures = {}
    for name, settings, plan in [
        ("serial_sync", DEFAULT | {"feature": "sync_client"}, {"mode": "serial"}),
        ("together", DEFAULT, {"mode": "together", "coroutines": 100}),
    ]:
        with open_cell(DUETIME, settings) as cell:
            figures[name] = cell.produce(seconds=1.5, **plan)["rate"]
    return figures


def slow_network() -> Figures:
    slow = {"slow_network": True}
    figures = {"drain_wide": drain(DUETIME, WIDE | slow)["drain_async"]}
    for measure in (drain, enqueue, lateness, immediate, retry):
        figures |= measure(DUETIME, DEFAULT | slow)
    with open_cell(DUETIME, DEFAULT | slow) as cell:
        figures["together"] = cell.produce("together", seconds=1.5, coroutines=100)["rate"]
    return {f"slow_{name}": value for name, value in figures.items()}


def drains() -> Figures:
    """The best of three, in turns, since these ratios are close to 1."""
    figures: Figures = {}
    for _ in range(3):
        for feature in (
            *("plain", "no_statistics", "supervised", "key"),
            *("limit", "timeout", "order", "two_limits"),
        ):
            rate = drain(DUETIME, WIDE | {"feature": feature})["drain_async"]
            figures[f"with_{feature}"] = max(rate, figures.get(f"with_{feature}", 0))
    return figures


def backfills() -> Figures:
    figures = {}
    for mode, rules, windows in [("synchronized", 100, 500), ("serial", 2, 5000)]:
        with open_cell(DUETIME, WIDE) as cell:
            _start_idle_worker(cell)
            _put_rules(app := App(cell.url), rules)
            info = app.backfills.start(_requests(rules, windows), mode).join(60)
            figures["serial_backfill" if mode == "serial" else mode] = (
                rules * windows / (info.finished_at - info.created_at).total_seconds()
            )
    return figures


def backfill_start() -> Figures:
    figures = {}
    for size, windows in [("small", 10), ("large", 10_000_000)]:
        with open_cell(DUETIME, DEFAULT) as cell:
            _put_rules(app := App(cell.url), 201)
            requests, seconds = _requests(201, windows), []
            app.backfills.start(requests.pop())
            before = cell.server_counters()["memory"]
            for request in requests:
                began = time.perf_counter()
                app.backfills.start(request)
                seconds.append(time.perf_counter() - began)
            figures[f"start_{size}_ms"] = statistics.median(seconds) * 1000
            figures[f"start_{size}_bytes"] = (cell.server_counters()["memory"] - before) / 200
    return figures


def _completed(app: App) -> int:
    return sum(queue.outcomes["complete"] for queue in app.stats.totals().queues)


def firing_cost() -> Figures:
    """Processor time in server and worker for each firing. The clock steps by minutes."""
    figures = {}
    for rules, minutes in [(1000, 5), (100_000, 2)]:
        with open_cell(DUETIME, DEFAULT) as cell:
            app = App(cell.url)
            app._core.store.run(set_clock(0))
            _put_rules(app, rules, live=True)
            _start_idle_worker(cell)
            before = sum(_cpu_seconds(cell))
            for minute in range(1, minutes + 1):
                app._core.store.run(set_clock(minute * 60_000))
                while _completed(app) < rules * minute:
                    time.sleep(0.25)
            figures[f"firing_us_{rules}"] = (
                (sum(_cpu_seconds(cell)) - before) / rules / minutes * 1e6
            )
    return figures


def live_rules() -> Figures:
    """100,000 rules of a minute, for three minutes of the real clock."""
    with open_cell(DUETIME, DEFAULT) as cell:
        _start_idle_worker(cell)
        _put_rules(app := App(cell.url), 100_000, live=True)
        time.sleep(60 - time.time() % 60 + 120)
        if not wait_for(lambda: len(app.rules.get("99999").info().recent_runs) >= 3, 60):
            raise Stalled("the rules fell behind")
        return {"rules_with_gaps": sum(bool(rule.gap_count) for rule in app.rules.list())}


def _fill(cell: Cell, count: int, name: str, **options) -> None:
    app = App(cell.url)
    task = app.task(name=name, limit=Limit(rate="1/h") if name == "held" else None)(lambda: None)
    for _ in range(count // 100_000):
        app.enqueue_many([task.using(**options).bind()] * 100_000)


def _fill_line(cell: Cell) -> None:
    """Its first job is not due, so it holds up the others."""
    app = App(cell.url)
    task = app.task(name="lined", ordered_by="tag")(lambda tag: None)
    task.using(delay="1d").enqueue("one")
    for _ in range(10):
        app.enqueue_many([task.bind("one")] * 100_000)


def _fill_waits(cell: Cell) -> None:
    """A worker of its own takes each job to its wait."""
    _fill(cell, 1_000_000, "waits")
    cell.start_worker(1)
    app = App(cell.url)
    if not wait_for(lambda: app.queues.list()[0].waiting == 1_000_000, 300):
        raise Stalled("not every job came to its wait")
    cell.worker.terminate()
    cell.worker.wait()


def _start_slow_backfill(cell: Cell) -> None:
    _put_rules(app := App(cell.url), 100, "slow")
    app.backfills.start(_requests(100, 100_000))


def _start_computing(cell: Cell) -> None:
    """Eight jobs at once, for longer than the measure takes."""
    limit = Limit(concurrency=8)
    App(cell.url).enqueue_many([{"task": "compute", "args": [0, ""], "limit": limit}] * 1000)


def lateness_under_load() -> Figures:
    loads = {
        "alone": lambda cell: None,
        "backfill": _start_slow_backfill,
        "held": lambda cell: _fill(cell, 1_000_000, "held"),
        "waiting": lambda cell: _fill(cell, 5_000_000, "nothing", delay="1d"),
        "receiving": _fill_waits,
        "in_line": _fill_line,
    }
    delays = {name: delayed(DUETIME, DEFAULT, 3000, 6, 1.5, load) for name, load in loads.items()}
    with_pool = DEFAULT | {"pool": "prefork"}
    delays["computing"] = delayed(DUETIME, with_pool, 3000, 6, 3, _start_computing)
    delays["busy"] = delayed(DUETIME, DEFAULT, 120_000, 6, 3)
    return {f"lateness_{name}": percentile(each, 0.99) for name, each in delays.items()}


def idle() -> Figures:
    seconds = 10
    with open_cell(DUETIME, DEFAULT | {"feature": "supervised"}) as cell:
        _start_idle_worker(cell)
        time.sleep(4)  # every script has been loaded by then
        cpu, calls = _cpu_seconds(cell)[1], cell.server_counters()["calls"]
        time.sleep(seconds)
        calls = cell.server_counters()["calls"] - calls - 1
        return {
            "idle_calls": calls / seconds,
            "idle_percent": (_cpu_seconds(cell)[1] - cpu) / seconds * 100,
        }


FEATURES = {
    each.__name__: each
    for each in (
        clients,
        slow_network,
        replication,
        drains,
        backfills,
        backfill_start,
        coverage,
        firing_cost,
        live_rules,
        lateness_under_load,
        idle,
        tenfold,
        longest_script,
        inputs,
        pages,
        http_bulk,
    )
}
