"""Send jobs through a seeded mix of faults, and check each promise."""

import argparse
import sys
import tempfile
from pathlib import Path

from chaos.run import run

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=1_000_000, help="at least so many")
parser.add_argument("--faults", type=int, default=200, help="at least so many")
parser.add_argument("--seconds", type=float, default=900, help="at most so long")
parser.add_argument("--rate", type=int, default=8000, help="jobs a second, about")
parser.add_argument("--sabotage", choices=["fencing", "barrier"], default="")

with tempfile.TemporaryDirectory() as folder:
    result = run(Path(folder), **vars(parser.parse_args()))
print(f"{result.accepted:,} jobs accepted, and {result.repeated:,} of them repeated")
print(f"{result.refusals} calls refused; the slowest took {result.slowest_call:.1f} s")
print(
    f"{result.faults.total()} faults:",
    ", ".join(f"{n} {name}" for name, n in result.faults.most_common()),
)
for promise, problems in result.problems.items():
    print(f"BROKEN: {promise} ({len(problems):,})", *problems[:5], sep="\n  ")
sys.exit(1 if result.problems else print("Every promise held."))
