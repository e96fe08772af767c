"""What is measured of every queue. Each function returns named figures."""

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.cell import Stalled, open_cell
from benchmarks.peers import Peer, Settings

Figures = dict[str, float]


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


def drain(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        cell.produce("load", count=peer.backlog)
        cell.start_worker(peer.backlog)
        starts = cell.samples(30)["starts"].values()
    return {f"drain_{cell.kind}": (len(starts) - 1) / (max(starts) - min(starts))}


def _delayed(peer: Peer, settings: Settings, count: int, spread: float, lead: float) -> list[float]:
    for _ in range(2):
        lead += random.random()  # no fixed phase against a peer's poll
        with open_cell(peer, settings) as cell:
            cell.start_worker(count)
            made = cell.produce("load", count=count, warm=True, lead=lead, spread=spread)
            if made["elapsed"] < lead - 0.3:
                samples = cell.samples(made["times"][-1] - time.time() + 10)
                return _delays_ms(samples, made["times"].__getitem__)
        lead = made["elapsed"] * 1.3 + 1
    raise Stalled("could not schedule every job before the first was due")


def lateness(peer: Peer, settings: Settings) -> Figures:
    delays = _delayed(peer, settings, count=3000, spread=6, lead=peer.lead)
    return {"lateness": percentile(delays, 0.99), "early": sum(delay < 0 for delay in delays)}


def burst(peer: Peer, settings: Settings) -> Figures:
    return {"burst": max(_delayed(peer, settings, count=10_000, spread=0, lead=peer.lead * 2))}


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


def memory(peer: Peer, settings: Settings) -> Figures:
    with open_cell(peer, settings) as cell:
        before = cell.server_counters()["memory"]
        cell.produce("load", count=20_000, lead=3600, spread=60)
        time.sleep(0.3)  # the server frees the producer's buffers
        return {"memory": (cell.server_counters()["memory"] - before) / 20_000}


MEASURES = {
    each.__name__: each for each in (enqueue, drain, lateness, burst, immediate, retry, memory)
}


def settings_for(peer: Peer, measure: str) -> list[Settings]:
    return peer.drain if measure == "drain" else peer.timely
