"""Measure duetime beside other queues: one worker process, and a fresh server every time."""

import argparse
import resource
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import chart
from benchmarks.features import FEATURES
from benchmarks.measures import MEASURES, Figures, settings_for
from benchmarks.peers import DUETIME, PEERS, Peer
from benchmarks.report import Results, figures_table, keep_best, show, targets_table

_OPEN_FILES = 8192  # some peers open a connection for each slot


def _runs(measure: str, peers: list[Peer]) -> Iterator[tuple[Peer, str, Callable[[], Figures]]]:
    for peer in peers:
        if measure in MEASURES:
            for settings in settings_for(peer, measure):
                yield peer, f" {settings}", partial(MEASURES[measure], peer, settings)
        elif peer is DUETIME:
            yield peer, "", FEATURES[measure]


def main() -> None:
    names = [peer.name for peer in PEERS]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--measures", nargs="+", choices=[*MEASURES, *FEATURES], default=[*MEASURES, *FEATURES]
    )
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
        for peer, label, run in _runs(measure, peers):
            try:
                figures = run()
                outcome = ", ".join(f"{name} {show(value)}" for name, value in figures.items())
            except Exception as error:  # one broken cell does not end a long run
                figures, outcome = {}, f"{measure} failed: {error!r}"
            keep_best(results[peer.name], figures)
            print(f"{peer.name}{label}: {outcome}", file=sys.stderr)
    print(f"\n{figures_table(results)}\n\n{targets_table(results)}")
    if len(peers) == len(PEERS) and set(chart.PANELS) <= set(chosen.measures):
        chart.draw(results)


main()
