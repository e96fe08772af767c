"""One worker process, as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

from duetime._store.exchange import Outcome
from duetime._store.membership import WorkerKind
from duetime._store.stored import Problem
from duetime._worker import messages
from duetime._worker.deadlines import DeadlineBoard
from duetime._worker.member import Lineage, new_worker_id
from duetime._worker.stopping import STUCK_AFTER_SECONDS


class Child:
    """`predecessors` are draining processes whose slots this one takes over as they come free."""

    def __init__(
        self, setup: messages.Setup, kind: WorkerKind, lineage: Lineage, predecessors: "list[Child]"
    ) -> None:
        self.id, self.kind, self.predecessors = new_worker_id(), kind, predecessors
        self.has_started = self.is_frozen = self.is_dismissed = False
        self.refusal: str | None = None
        self.healthy_jobs: int | None = None  # once it is draining
        self.stuck_outcomes: list[Outcome] | None = None  # once it has asked to be killed
        self.crash: Problem | None = None
        self._reserved_slots = self._slots_of_predecessors()
        self._unread = b""
        self.channel, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as board:
            self._board = DeadlineBoard(setup.options.concurrency, board.fileno())
            # -P keeps the project's files from hiding modules until the app is loaded.
            command = [
                sys.executable,
                "-P",
                "-m",
                "duetime._cli.worker_process",
                str(theirs.fileno()),
            ]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno(), board.fileno()])
            assignment = messages.Assignment(
                setup, self.id, kind, lineage, board.fileno(), self._reserved_slots
            )
        messages.send(self.channel, assignment)

    @property
    def is_serving(self) -> bool:
        return self.kind == "supervised" and self.healthy_jobs is None and not self.is_dismissed

    def dismiss(self) -> None:
        self.is_dismissed = True
        self.process.terminate()

    def pass_on_free_slots(self) -> None:
        self.predecessors = [
            predecessor
            for predecessor in self.predecessors
            if predecessor.process.returncode is None
        ]
        if (reserved_slots := self._slots_of_predecessors()) != self._reserved_slots:
            self._reserved_slots = reserved_slots
            messages.send(self.channel, messages.ReservedSlots(reserved_slots))

    def kill_if_blocked(self) -> None:
        """For when not even its watchdog can run, as under a held GIL."""
        deadline = self._board.earliest()
        if (
            deadline
            and time.monotonic() > deadline + 2 * STUCK_AFTER_SECONDS
            and not self.is_frozen
        ):
            message = (
                f"timed out: worker process {self.process.pid} was blocked past a job's timeout"
            )
            # Which job it was shows only once that runs alone.
            self.crash = (
                "TimeoutError" if self.kind == "isolated" else "WorkerCrashed",
                message,
                "",
            )
            self.process.kill()

    def _slots_of_predecessors(self) -> int:
        return sum(predecessor.healthy_jobs or 0 for predecessor in self.predecessors)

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
