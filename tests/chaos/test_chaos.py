import subprocess
import sys
from pathlib import Path

import pytest

from chaos.checker import LEAST
from chaos.run import run
from chaos.sabotages import SABOTAGES
from support.sabotage import planted

SHORT_MIX = """lose_reply kill_process cut_connections step_clock poison_process fill_server
    fail_over kill_container flush_scripts freeze_server deploy kill_server"""


def test_the_promises_hold_through_a_short_mix_of_faults(tmp_path):
    only = SHORT_MIX.split()
    result = run(tmp_path, seed=1, faults=len(only), seconds=60, rate=400, only=only)
    assert result.problems == {}
    assert result.faults.keys() == set(only)


def test_each_check_has_a_sabotage_that_applies():
    assert sorted(each.check for each in SABOTAGES.values()) == sorted(LEAST)
    for each in SABOTAGES.values():
        with planted(*each.changes):
            pass


@pytest.mark.parametrize("name", ["fencing", "barrier"])
def test_the_checker_catches_a_promise_that_is_broken_on_purpose(name):
    """In a process of its own, since the creator is sabotaged too."""
    command = [sys.executable, "-m", "chaos", "--sabotage", name]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.startswith(f"{name}: caught"), done.stdout + done.stderr
