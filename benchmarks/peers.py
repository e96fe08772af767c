"""The queues that are measured: their pinned packages, their settings, and installing them."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
INSIDE = ROOT / "benchmarks" / "inside"
HOMES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "duetime" / "peers"
PYTHON = "3.13"
FOR_EVERY_PYTHON_PEER = ["hiredis==3.5.0", "uvloop==0.24.0"]
REDIS_PY = "redis==8.2.1"
DEFAULT: Settings = {"concurrency": 100}
WIDE: Settings = {"concurrency": 1000}
POLLING_FAST: Settings = DEFAULT | {"poll_ms": 5}
IN_THREADS: Settings = DEFAULT | {"kind": "sync"}
WORKFLOWS: list[Settings] = [{"concurrency": 300}, {"concurrency": 300, "kind": "sync"}]


@dataclass(frozen=True)
class Peer:
    """`drain` and `timely` list the settings to try; the best result of each measure counts.

    `workflows` lists those for steps and signals, and a peer with no `drain` has only these.
    `timely` is for the measures of latency, and `waiting` for those whose jobs wait on I/O.
    `kind` is the queue's native sort of task, and `lead` the seconds that it needs to schedule
    3,000 jobs.
    """

    name: str
    title: str
    packages: list[str]
    backlog: int
    drain: list[Settings]
    timely: list[Settings] = field(default_factory=lambda: [DEFAULT])
    waiting: Settings = field(default_factory=dict)
    workflows: list[Settings] = field(default_factory=list)
    kind: str = "async"
    lead: float = 1.5
    is_node: bool = False
    acknowledges_first: bool = False
    is_on_postgres: bool = False

    @property
    def home(self) -> Path:
        return HOMES / self.name

    @property
    def command(self) -> list[str]:
        if self.is_node:
            return ["node", str(INSIDE / f"{self.name}.cjs")]
        return [str(self.home / "bin" / "python"), str(INSIDE / "main.py")]

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"NODE_PATH": str(self.home / "node_modules")}

    def install(self) -> None:
        if self.is_node:
            steps = [["npm", "install", "--silent", "--prefix", str(self.home), *self.packages]]
        else:
            packages = [*self.packages, *FOR_EVERY_PYTHON_PEER]
            steps = [
                ["uv", "venv", "--quiet", "--clear", "--python", PYTHON, str(self.home)],
                ["uv", "pip", "install", "--quiet", "--python", self.command[0], *packages],
            ]
        stamp = self.home / "installed.json"
        if self is DUETIME or not stamp.exists() or stamp.read_text() != json.dumps(steps):
            for step in steps:
                subprocess.run(step, check=True)
            stamp.write_text(json.dumps(steps))


DUETIME = Peer(
    "duetime",
    "duetime",
    ["--editable", str(ROOT), "--constraints", str(ROOT / "requirements-dev.txt")],
    backlog=200_000,
    drain=[DEFAULT, WIDE, IN_THREADS],
    workflows=WORKFLOWS,
)
BULLMQ = Peer(
    "bullmq",
    "BullMQ 6.9 (Node)",
    ["bullmq@6.9.0", "ioredis@6.2.0"],
    backlog=60_000,
    drain=[DEFAULT, WIDE],
    is_node=True,
)
PEERS = [
    DUETIME,
    BULLMQ,
    Peer(
        "mayu",
        "mayu 0.2",
        ["mayu==0.2.5"],
        backlog=100_000,
        drain=[{"concurrency": 1}, {"concurrency": 4}],
        timely=[{"concurrency": 4}],
        # Prefetching would let it hold more jobs than the others, which have 32 or 100 slots.
        waiting={"prefetch": 1},
        kind="sync",
    ),
    Peer(
        "blitzq",
        "BlitzQ 1.1",
        ["blitzq==1.1.0", REDIS_PY],
        backlog=60_000,
        drain=[DEFAULT, WIDE, IN_THREADS],
        timely=[DEFAULT, POLLING_FAST],
    ),
    Peer(
        "ardiq",
        "ArdiQ 1.2",
        ["ardiq==1.2.0"],
        backlog=30_000,
        drain=[DEFAULT, WIDE, IN_THREADS],
        timely=[DEFAULT, POLLING_FAST],
    ),
    Peer(
        "taskiq",
        "Taskiq 0.13",
        ["taskiq==0.13.0", "taskiq-redis==1.2.4", REDIS_PY],
        backlog=15_000,
        drain=[DEFAULT, WIDE, IN_THREADS],
        timely=[DEFAULT | {"scheduler_s": 1}],  # by default its scheduler looks once a minute
        lead=3,
    ),
    Peer(
        "huey",
        "Huey 3.6",
        ["huey==3.6.1", REDIS_PY],
        backlog=10_000,
        drain=[{"concurrency": 1}, {"concurrency": 4}],
        timely=[{"concurrency": 4}],  # its scheduler's interval cannot go below 1 s
        kind="sync",
        acknowledges_first=True,
    ),
    Peer(
        "celery",
        "Celery 5.7",
        ["celery[redis]==5.7.0", "kombu==5.7.0", REDIS_PY],
        backlog=4000,
        drain=[{"pool": "solo", "concurrency": 1}, {"pool": "threads", "concurrency": 8}],
        # Delayed jobs wait in the worker's memory, so its prefetch must have no limit.
        timely=[{"pool": "solo", "concurrency": 1, "prefetch": 0}],
        waiting={"pool": "threads", "prefetch": 4},
        kind="sync",
        lead=3.5,
    ),
    Peer(
        "dbos",
        "DBOS 3.9 (PostgreSQL)",
        ["dbos==3.9.0"],
        backlog=6000,
        drain=[],
        workflows=WORKFLOWS,
        is_on_postgres=True,
    ),
]
QUEUES = [peer for peer in PEERS if peer.drain]
