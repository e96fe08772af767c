"""The longest that one script holds the server, in namespaces that are large in some way."""

import sys

from benchmarks.cell import open_cell
from benchmarks.measures import Figures
from benchmarks.peers import DEFAULT, DUETIME
from duetime import App
from support.large import SCENES

_SIZE = 10_000
_LOGGED_FROM_US = 200


def _longest_ms(scene) -> float:
    with open_cell(DUETIME, DEFAULT) as cell:
        acts = scene(App(cell.url), _SIZE)
        next(acts)
        cell.client.config_set("slowlog-log-slower-than", _LOGGED_FROM_US)
        cell.client.config_set("slowlog-max-len", 100_000)
        cell.client.slowlog_reset()
        next(acts, None)
        logged = cell.client.execute_command("SLOWLOG", "GET", -1)
    micros, words = max(((e[2], e[3]) for e in logged), default=(_LOGGED_FROM_US, []))
    head = b"".join(words[5:6])  # it begins with the command's name, packed
    name = head[1 : 1 + (head[0] & 31)].decode() if head else "none was logged"
    print(f"  {scene.__name__}: {micros / 1000:.1f} ms ({name})", file=sys.stderr)
    return micros / 1000


def longest_script() -> Figures:
    """The lesser of two runs counts, since the machine may stall any one script."""
    return {"longest_script": max(min(_longest_ms(each), _longest_ms(each)) for each in SCENES)}
