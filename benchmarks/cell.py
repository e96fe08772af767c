"""One measurement's world: a fresh server, and a peer's producer and worker processes."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import redis

from benchmarks.peers import Peer, Settings
from benchmarks.postgres import start_postgres
from duetime._store.server_binary import find_server_binary

_PRODUCER_SECONDS = 120


class Stalled(Exception):
    """The queue did not get through the work in the time allowed."""


def wait_for(is_done: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def start_process(stack: ExitStack, command: list[str], **options: Any) -> subprocess.Popen:
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cell:
    def __init__(self, peer: Peer, settings: Settings, stack: ExitStack) -> None:
        self.peer, self.settings, self.stack = peer, settings, stack
        self.kind = settings.get("kind", peer.kind)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.log = stack.enter_context((self.folder / "log").open("wb"))
        self.worker: subprocess.Popen | None = None

        port = free_port()
        if peer.is_on_postgres:
            self.url = start_postgres(stack, port)
            return
        self.url = f"redis://127.0.0.1:{port}/0"
        command = [find_server_binary(), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        server = start_process(stack, command, cwd=self.folder, stdout=subprocess.PIPE)
        if not any(b"Ready to accept" in line for line in server.stdout):
            raise RuntimeError("the server did not start")
        self.client = stack.enter_context(redis.Redis.from_url(self.url))
        if settings.get("slow_network"):
            command = [sys.executable, str(Path(__file__).with_name("slow_network.py")), str(port)]
            proxy = start_process(stack, command, stdout=subprocess.PIPE)
            self.url = f"redis://127.0.0.1:{int(proxy.stdout.readline())}/0"

    def server_counters(self) -> dict[str, float]:
        info = self.client.info()
        return {
            "cpu": info["used_cpu_sys"] + info["used_cpu_user"],
            "calls": info["total_reads_processed"],
            "memory": info["used_memory"],
        }

    def start_worker(self, expected: int) -> None:
        """The worker writes its samples once `expected` jobs have started."""
        self.worker = self._spawn(mode="work", count=expected)

    def produce(self, mode: str, **plan: Any) -> dict[str, Any]:
        producer = self._spawn(mode=mode, **plan)
        watched = [producer, self.worker or producer]
        wait_for(lambda: any(each.poll() is not None for each in watched), _PRODUCER_SECONDS)
        if producer.poll() != 0:
            raise Stalled("the producer did not finish")
        return json.loads((self.folder / "produced.json").read_text())

    def samples(self, seconds: float) -> dict[str, Any]:
        path = self.folder / "samples.json"
        wait_for(lambda: path.exists() or self.worker.poll() is not None, seconds)
        if not path.exists():
            raise Stalled("not every job started")
        return json.loads(path.read_text())

    def _spawn(self, **plan: Any) -> subprocess.Popen:
        shared = {
            "peer": self.peer.name,
            "url": self.url,
            "settings": self.settings,
            "kind": self.kind,
            "folder": str(self.folder),
        }
        command = [*self.peer.command, json.dumps(shared | plan)]
        return start_process(
            self.stack,
            command,
            env=self.peer.environment,
            stdout=subprocess.DEVNULL,
            stderr=self.log,
        )


@contextmanager
def open_cell(peer: Peer, settings: Settings) -> Iterator[Cell]:
    with ExitStack() as stack:
        cell = Cell(peer, settings, stack)
        try:
            yield cell
        finally:
            if errors := (cell.folder / "log").read_text().strip():
                print(f"  [{peer.name} wrote] {errors[-700:]}", file=sys.stderr)
