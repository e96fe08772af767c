"""Send jobs through a seeded mix of faults, and check each promise."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from chaos.run import run, run_sabotage
from chaos.sabotages import SABOTAGES

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=1_000_000, help="at least so many")
parser.add_argument("--faults", type=int, default=200, help="at least so many")
parser.add_argument("--seconds", type=float, default=900, help="at most so long")
parser.add_argument("--rate", type=int, default=8000, help="jobs a second, about")
parser.add_argument(
    "--sabotage", choices=[*SABOTAGES, "each"], help="break a promise, and see its check notice"
)
options = vars(parser.parse_args())

if (name := options.pop("sabotage")) == "each":
    commands = ([sys.executable, "-m", "chaos", "--sabotage", each] for each in SABOTAGES)
    sys.exit(max(subprocess.run(command).returncode for command in commands))
with tempfile.TemporaryDirectory() as folder:
    if name:
        found = run_sabotage(Path(folder), name)
        print(f"{name}: {f'caught, as {found[0]}' if found else 'NOT CAUGHT'}")
        sys.exit(not found)
    result = run(Path(folder), **options)
print(f"{result.accepted:,} jobs accepted, and {result.repeated:,} of them repeated")
print(f"{result.refusals} calls refused; the slowest took {result.slowest_call:.1f} s")
for title, counts in (("faults", result.faults), ("observations", result.seen)):
    each = ", ".join(f"{n:,} {name}" for name, n in counts.most_common())
    print(f"{counts.total():,} {title}: {each}")
for promise, problems in result.problems.items():
    print(f"BROKEN: {promise} ({len(problems):,})", *problems[:5], sep="\n  ")
sys.exit(1 if result.problems else print("Every promise held."))
