"""How much memory a process takes, and how much there is left."""

import resource
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT


def available_memory(root: Path = Path("/")) -> int:
    """Of the machine or, if that is less, of this container or service (cgroup v2)."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # there is no such limit
        name = (root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        group = root / "sys/fs/cgroup" / name
        limit, used = (int((group / f"memory.{each}").read_text()) for each in ("max", "current"))
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return min(available, limit - used + int(counts["inactive_file"]))
    return available
