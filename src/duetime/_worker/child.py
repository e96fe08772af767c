"""One worker process, as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import sys

import msgspec

from duetime._store.workers import WorkerKind
from duetime._worker import messages
from duetime._worker.member import new_worker_id


class Child:
    def __init__(self, assignment: messages.Assignment, kind: WorkerKind) -> None:
        self.id, self.kind = new_worker_id(), kind
        self.has_started = self.is_frozen = False
        self.refusal: str | None = None
        self._unread = b""
        self.channel, theirs = socket.socketpair()
        with theirs:
            # -P keeps the project's files from hiding modules until the app is loaded.
            command = [
                sys.executable,
                "-P",
                "-m",
                "duetime._worker.supervised",
                str(theirs.fileno()),
            ]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        messages.send(
            self.channel, msgspec.structs.replace(assignment, worker_id=self.id, kind=kind)
        )

    def read(self) -> list[messages.Message]:
        try:
            self._unread += self.channel.recv(2**20, socket.MSG_DONTWAIT)
        except OSError:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [messages.decode(line) for line in lines]

    def has_ended(self) -> bool:
        """Also notes a process that is frozen, whose lease must be left to run out."""
        if self.process.returncode is None:
            pid, status = os.waitpid(self.process.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
                self.is_frozen = os.WIFSTOPPED(status)
            elif pid:
                self.process.returncode = os.waitstatus_to_exitcode(status)
        return self.process.returncode is not None

    def describe_end(self) -> str:
        code = self.process.returncode
        if code >= 0:
            return f"exited with code {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
