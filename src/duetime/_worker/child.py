"""One worker process, as its supervisor sees it."""

import os
import socket
import time

from duetime._model.records import Blockage
from duetime._store.exchange import Outcome
from duetime._store.stored import Problem
from duetime._worker import messages
from duetime._worker.board import Board, board_file
from duetime._worker.family import Family, describe_exit
from duetime._worker.member import Lineage, new_worker_id
from duetime._worker.options import STUCK_AFTER_SECONDS
from duetime._worker.spawning import spawn

_LONGEST_TICK_SECONDS = 0.5  # after a longer one, the supervisor may have been frozen too


class Child:
    """`predecessors` are draining processes whose slots this one takes over as they come free."""

    def __init__(
        self,
        setup: messages.Setup,
        lineage: Lineage,
        predecessors: "list[Child]",
        has_turns: bool,
        isolated_tasks: set[str],
    ) -> None:
        self.id, self.predecessors, self.has_turns = new_worker_id(), predecessors, has_turns
        self.has_started = self.is_frozen = self.is_dismissed = self.has_pool_failed = False
        self.failure: messages.Failed | None = None
        self.healthy_jobs: int | None = None  # once it is draining
        self.stuck_outcomes: list[Outcome] | None = None  # once it has asked to be killed
        self.blockage: Blockage | None = None
        self.crash: Problem | None = None
        self.silence = 0.0  # seconds in which not even its watchdog has run, as under a held GIL
        self.born_at = self._looked_at = time.monotonic()
        self._pulse = 0.0
        self._reserved_slots = self._slots_of_predecessors()
        self._unread = b""
        self.channel, theirs = socket.socketpair()
        with theirs, board_file() as board:
            self._board = Board(setup.options.concurrency, board.fileno())
            self.process = spawn(theirs, self.id, os.environ, [board.fileno()])
            assignment = messages.Assignment(
                setup,
                self.id,
                lineage,
                board.fileno(),
                self._reserved_slots,
                has_turns,
                sorted(isolated_tasks),
            )
        self.family = Family(self.process.pid, self.id)
        messages.send(self.channel, assignment)

    @property
    def is_serving(self) -> bool:
        return self.healthy_jobs is None and not self.is_dismissed

    @property
    def is_held_past_a_timeout(self) -> bool:
        if self.silence < STUCK_AFTER_SECONDS:
            return False
        deadline = self._board.earliest()
        return bool(deadline and time.monotonic() > deadline + 2 * STUCK_AFTER_SECONDS)

    def dismiss(self) -> None:
        self.is_dismissed = True
        self.process.terminate()

    def kill(self, why: str) -> None:
        """Which job is to blame shows once they run apart."""
        self.crash = ("WorkerCrashed", f"worker process {self.process.pid} {why}", "")
        self.family.end()

    def pass_on_free_slots(self) -> None:
        self.predecessors = [
            predecessor
            for predecessor in self.predecessors
            if predecessor.process.returncode is None
        ]
        if (reserved_slots := self._slots_of_predecessors()) != self._reserved_slots:
            self._reserved_slots = reserved_slots
            messages.send(self.channel, messages.ReservedSlots(reserved_slots))

    def take_pulse(self) -> None:
        now, pulse = time.monotonic(), self._board.last_pulse
        is_silent = pulse and pulse == self._pulse and not self.is_frozen
        tick = min(now - self._looked_at, _LONGEST_TICK_SECONDS)
        self.silence = self.silence + tick if is_silent else 0
        self._pulse, self._looked_at = pulse, now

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
        return f"worker process {self.process.pid} {describe_exit(self.process.returncode)}"

    def last_report(self) -> tuple[list[Outcome], Problem | None]:
        """For a process that has ended: outcomes of single jobs, and the crash of the others."""
        crash = self.crash or ("WorkerCrashed", self.describe_end(), "")
        if self.stuck_outcomes is not None:
            return self.stuck_outcomes, None
        if not (self.is_dismissed or self.failure):
            return [], crash
        if self.blockage and self.blockage.job_id:  # or it would block the next process too
            problem = ("WorkerCrashed", f"{crash[1]} while this job blocked its event loop", "")
            return [Outcome(self.blockage.job_id, "crash", problem)], None
        return [], None

    def _slots_of_predecessors(self) -> int:
        return sum(predecessor.healthy_jobs or 0 for predecessor in self.predecessors)
