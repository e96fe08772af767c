"""Starting a fresh interpreter that loads the app: a worker process, or a job process."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence

from duetime._worker import messages
from duetime._worker.family import marked


def spawn(
    connection: socket.socket,
    mark: str,
    environment: Mapping[str, str],
    descriptors: Sequence[int] = (),
    folder: str | None = None,
) -> "subprocess.Popen[bytes]":
    """It heads a family, and reads its assignment from the other end of the socket."""
    # -P keeps the project's files from hiding modules until the app is loaded.
    command = [sys.executable, "-P", "-m", "duetime._cli.worker_process", str(connection.fileno())]
    return subprocess.Popen(
        command,
        pass_fds=[connection.fileno(), *descriptors],
        env=marked(environment, mark),
        cwd=folder,
        start_new_session=True,
    )


class Spawner:
    """Job processes for a supervised worker. They inherit no connection, thread or lock."""

    def __init__(self, setup: messages.Setup) -> None:
        # Jobs may change both.
        self._setup, self._environment, self._folder = setup, dict(os.environ), os.getcwd()
        self._started: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, ours: socket.socket, theirs: socket.socket, mark: str) -> int:
        process = spawn(theirs, mark, self._environment, folder=self._folder)
        self._started[process.pid] = process
        messages.send(ours, messages.JobAssignment(self._setup, mark))
        return process.pid

    def wait(self, pid: int) -> int:
        return self._started.pop(pid).wait()
