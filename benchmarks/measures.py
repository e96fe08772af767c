"""What is measured of every queue. Each function returns named figures."""

import math
import os
import random
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cell import Cell, Stalled, open_cell, wait_for
from benchmarks.inside.probe import COMPUTING_SECONDS, STEPS
from benchmarks.peers import DEFAULT, DUETIME, Peer, Settings

Figures = dict[str, float]

STEADY_RATES = (300, 1000, 2000)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(len(values) * share) - 1]


def _delays_ms(samples: dict[str, Any], reference: Callable[[int], float]) -> list[float]:
    return [(start - reference(int(n))) * 1000 for n, start in samples["starts"].items()]


def enqueue(peer: Peer, settings: Settings) -> Figures:
    figures = {}
    for mode in ("serial", "bulk"):
        with open_cell(peer, settings) as cell:
            if rate := cell.produce(mode, seconds=1.5)["rate"]:
                figures[mode] = rate
    return figures


def start_rate(samples: dict[str, Any]) -> float:
    starts = samples["starts"].values()
    return (len(starts) - 1) / (max(starts) - min(starts))


def drain(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        cell.produce("load", count=peer.backlog)
        cell.start_worker(peer.backlog)
        return {f"drain_{cell.kind}": start_rate(cell.samples(30))}


def _has_lines(path: Path, count: int) -> bool:
    return path.read_bytes().count(b"\n") == count


def processes(peer: Peer, settings: Settings) -> Figures:
    """Jobs in two processes of a pool: no-ops a second, and the cores that computing ones use."""
    figures = {}
    for task, count in (("apart", 6000), ("compute", 100)):
        with open_cell(peer, settings) as cell:
            path = cell.folder / "starts"
            path.touch()
            cell.produce("load", count=count, task=task)
            cell.start_worker(count)
            if not wait_for(partial(_has_lines, path, count), 60):
                raise Stalled("not every job started")
            starts = dict(enumerate(map(float, path.read_text().split())))
            figures[task] = start_rate({"starts": starts})
    return {"processes": figures["apart"], "cores": figures["compute"] * COMPUTING_SECONDS}


def chain(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        cell.start_worker(1000)
        cell.produce("paced", count=1, rate=1, warm=True, task="chain")
        return {"chain": start_rate(cell.samples(10))}


def _costs(cell: Cell, name: str, count: int, set_going: Callable[[], object]) -> Figures:
    """The microseconds of processor time that a job takes in the server, and with its worker."""
    before = cell.server_counters()["cpu"]
    set_going()
    worker = cell.samples(30)["cpu"]
    time.sleep(0.1)  # for the last jobs to end
    server = cell.server_counters()["cpu"] - before
    return {f"{name}_server": server / count * 1e6, name: (server + worker) / count * 1e6}


def steady(peer: Peer, settings: Settings) -> Figures:
    figures: Figures = {}
    for rate in STEADY_RATES:
        with open_cell(peer, settings) as cell:
            count = 4 * rate
            cell.start_worker(count)
            cell.produce("load", count=0, warm=True)
            send = partial(cell.produce, "paced", count=count, rate=rate, task="io")
            figures |= _costs(cell, f"steady_{rate}", count, send)
    return figures


def busy(peer: Peer, settings: Settings) -> Figures:
    count = 6000
    with open_cell(peer, settings | {"concurrency": 32}) as cell:
        cell.produce("load", count=count, task="io")
        figures = _costs(cell, "busy", count, partial(cell.start_worker, count))
        return figures | {"busy_rate": start_rate(cell.samples(0))}


def recovery(peer: Peer, settings: Settings) -> Figures:
    """The seconds from `kill -9` until a running job starts again, with another worker idle."""
    figures = {}
    for victim in ("process", "worker") if peer is DUETIME else ("worker",):
        with open_cell(peer, settings) as cell:
            holds = cell.folder / "holds"

            def starts(holds=holds) -> list[list[str]]:
                return (
                    [line.split() for line in holds.read_text().splitlines()]
                    if holds.exists()
                    else []
                )

            cell.start_worker(1)
            first_worker = cell.worker
            cell.produce("paced", count=1, rate=1, warm=True, task="hold")
            wait_for(starts, 10)
            cell.start_worker(1)
            time.sleep(2 + 2.5 * random.random())  # any phase of the heartbeat
            killed_at = time.time()
            if victim == "worker":
                first_worker.kill()
            with suppress(ProcessLookupError):
                os.kill(int(starts()[0][1]), signal.SIGKILL)
            if not wait_for(lambda: len(starts()) > 1, 120):
                raise Stalled("the job did not start again")
            figures[f"recovery_{victim}"] = float(starts()[1][0]) - killed_at
    return figures


def delayed(
    peer: Peer,
    settings: Settings,
    count: int,
    spread: float,
    lead: float,
    prepare: Callable[[Cell], object] = lambda cell: None,
) -> list[float]:
    """The lateness in ms of `count` jobs that are due over `spread` seconds."""
    for _ in range(2):
        lead += random.random()  # no fixed phase against a peer's poll
        with open_cell(peer, settings) as cell:
            prepare(cell)
            cell.start_worker(count)
            made = cell.produce("load", count=count, warm=True, lead=lead, spread=spread)
            if made["elapsed"] < lead - 0.3:
                samples = cell.samples(made["times"][-1] - time.time() + 10)
                return _delays_ms(samples, made["times"].__getitem__)
        lead = made["elapsed"] * 1.3 + 1
    raise Stalled("could not schedule every job before the first was due")


def lateness(peer: Peer, settings: Settings) -> Figures:
    delays = delayed(peer, settings, count=3000, spread=6, lead=peer.lead)
    return {
        "lateness_p50": percentile(delays, 0.5),
        "lateness": percentile(delays, 0.99),
        "early": sum(delay < 0 for delay in delays),
    }


def burst(peer: Peer, settings: Settings) -> Figures:
    return {"burst": max(delayed(peer, settings, count=10_000, spread=0, lead=peer.lead * 2))}


def immediate(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        cell.start_worker(600)
        sent = cell.produce("paced", count=600, rate=200, warm=True)["times"]
        return {"immediate": percentile(_delays_ms(cell.samples(8), sent.__getitem__), 0.99)}


def retry(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        cell.start_worker(400)
        cell.produce("paced", count=400, rate=200, warm=True, task="flaky")
        samples = cell.samples(8)
    return {"retry": percentile(_delays_ms(samples, lambda n: samples["raises"][str(n)]), 0.99)}


def steps(peer: Peer, settings: Settings) -> Figures:
    """Steps a second. `backlog` counts them, and not their workflows."""
    with open_cell(peer, settings) as cell:
        if not peer.is_on_postgres:
            cell.produce("load", count=peer.backlog // STEPS, task="steps")
        cell.start_worker(peer.backlog)
        return {f"steps_{cell.kind}": start_rate(cell.samples(60))}


def signals(peer: Peer, settings: Settings) -> Figures:
    """From a signal to the workflow that has waited for it."""
    count = 300
    with open_cell(peer, settings | {"waits": True}) as cell:
        cell.start_worker(count)
        if not peer.is_on_postgres:
            cell.produce("load", count=count, task="receive", warm=True)
        wait_for((cell.folder / "ready").exists, 30)
        time.sleep(3)  # until all of them wait
        sent = cell.produce("paced", count=count, rate=100, task="signal", warm=True)["times"]
        delays = _delays_ms(cell.samples(8), sent.__getitem__)
    return {"signal_p50": percentile(delays, 0.5), "signal": percentile(delays, 0.99)}


def memory(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        before = cell.server_counters()["memory"]
        cell.produce("load", count=20_000, lead=3600, spread=60)
        time.sleep(0.3)  # the server frees the producer's buffers
        return {"memory": (cell.server_counters()["memory"] - before) / 20_000}


MEASURES = {
    each.__name__: each
    for each in (
        *(enqueue, drain, steady, busy, lateness, burst),
        *(immediate, retry, chain, processes, steps, signals, memory, recovery),
    )
}


def settings_for(peer: Peer, measure: str) -> list[Settings]:
    if measure in ("steps", "signals"):
        return peer.workflows
    if not peer.drain:
        return []
    if measure == "recovery":
        return {"duetime": [DEFAULT | {"feature": "supervised"}], "bullmq": [DEFAULT]}.get(
            peer.name, []
        )
    if measure == "processes":
        pool = {"concurrency": 2, "pool": "prefork", "feature": "supervised"}
        return [pool] if peer.name in ("duetime", "celery") else []
    if measure == "chain" and peer.is_node:
        return []
    if measure in ("steady", "busy"):
        return [DEFAULT | peer.waiting]
    if measure in ("enqueue", "memory"):  # no worker runs
        return peer.timely[:1]
    return peer.drain if measure == "drain" else peer.timely
