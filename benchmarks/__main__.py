"""Measure duetime beside other queues: one worker process, and a fresh server every time."""

import argparse
import resource
import shutil
import sys

from benchmarks.cell import Stalled
from benchmarks.measures import MEASURES, settings_for
from benchmarks.peers import PEERS
from benchmarks.report import Results, figures_table, keep_best, show, targets_table

_OPEN_FILES = 8192  # some peers open a connection for each slot


def main() -> None:
    names = [peer.name for peer in PEERS]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=names, default=names)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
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
        for peer in peers:
            for settings in settings_for(peer, measure):
                try:
                    figures = MEASURES[measure](peer, settings)
                    outcome = ", ".join(f"{name} {show(value)}" for name, value in figures.items())
                except Stalled as error:
                    figures, outcome = {}, f"{measure} stalled: {error}"
                keep_best(results[peer.name], figures)
                print(f"{peer.name} {settings}: {outcome}", file=sys.stderr)
    print(f"\n{figures_table(results)}\n\n{targets_table(results)}")


main()
