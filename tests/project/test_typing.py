import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "typing_cases/calls.py"
CHECKERS = {
    "mypy": ["--strict", "--cache-dir", CASES.parents[2] / ".mypy_cache/cases"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_wrong_calls_are_errors_and_results_are_typed(checker):
    done = subprocess.run(
        [sys.executable, "-m", checker, *CHECKERS[checker], CASES],
        env=os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # or it looks for a newer version
        capture_output=True,
        text=True,
    )
    reported = {int(line) for line in re.findall(r"calls\.py:(\d+):.* error:", done.stdout)}
    lines = enumerate(CASES.read_text().splitlines(), 1)
    expected = {number for number, line in lines if line.endswith("  # error")}
    assert reported == expected, done.stdout + done.stderr
