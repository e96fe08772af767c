"""Measure duetime beside other queues: one worker process, and a fresh server every time."""

import argparse
import resource
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import chart
from benchmarks.features import FEATURES
from benchmarks.measures import MEASURES, Figures, settings_for
from benchmarks.peers import DUETIME, PEERS, Peer
from benchmarks.report import Results, figures_tables, keep_best, show, targets_table

_OPEN_FILES = 8192  # some peers open a connection for each slot


def _runs(measure: str, peers: list[Peer]) -> Iterator[tuple[Peer, str, Callable[[], Figures]]]:
    for peer in peers:
        if measure in MEASURES:
            for settings in settings_for(peer, measure):
                yield peer, f" {settings}", partial(MEASURES[measure], peer, settings)
        elif peer is DUETIME:
            yield peer, "", FEATURES[measure]


def _measure(measure: str, peers: list[Peer], rounds: int, results: Results) -> None:
    """The peers take turns, so that a slow minute of the machine hits them all."""
    seen: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for peer, label, run in _runs(measure, peers):
            try:
                figures = run()
                outcome = ", ".join(f"{name} {show(value)}" for name, value in figures.items())
            except Exception as error:  # one broken cell does not end a long run
                figures, outcome = {}, f"{measure} failed: {error!r}"
            print(f"{peer.name}{label}: {outcome}", file=sys.stderr)
            for name, value in figures.items():
                seen[peer.name, label][name].append(value)
    for (peer_name, _), values in seen.items():
        summary = {
            name: (sum if name == "early" else statistics.median)(each)
            for name, each in values.items()
        }
        keep_best(results[peer_name], summary)


def main() -> None:
    names = [peer.name for peer in PEERS]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--measures", nargs="+", choices=[*MEASURES, *FEATURES], default=[*MEASURES, *FEATURES]
    )
    parser.add_argument("--rounds", type=int, default=3, help="of each measure with peers")
    chosen = parser.parse_args()
    peers = [peer for peer in PEERS if peer.name in chosen.peers]
    if any(peer.is_node for peer in peers) and not shutil.which("npm"):
        parser.error("BullMQ needs Node and npm. Install them, or leave it out with --peers.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))

    for peer in peers:
        peer.install()
    results: Results = {peer.name: {} for peer in peers}
    for measure in chosen.measures:
        is_repeated = measure in MEASURES and measure not in ("memory", "recovery")
        _measure(measure, peers, chosen.rounds if is_repeated else 1, results)
    print(f"\n{figures_tables(results)}\n\n{targets_table(results)}")
    if len(peers) == len(PEERS) and set(chart.PANELS) <= set(chosen.measures):
        chart.draw(results)


main()
