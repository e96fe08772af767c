"""One job process, as its worker sees it. Most of these calls block, so each has a thread."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from msgspec import Raw

from duetime._model.errors import DuetimeError
from duetime._worker.attempt import Attempt, Ending, Stopped
from duetime._worker.failures import outcome_of_crash
from duetime._worker.family import Family, describe_exit
from duetime._worker.member import new_worker_id
from duetime._worker.options import STUCK_AFTER_SECONDS
from duetime._worker.pool.channel import Channel, Ended, Progressed, Ready, Start, Unable

STOP_SIGNAL = signal.SIGUSR2


class Launcher(Protocol):
    def start(self, ours: socket.socket, theirs: socket.socket, mark: str) -> int:
        """Returns the id of a new process that heads a family, and serves jobs on its socket."""

    def wait(self, pid: int) -> int:
        """Returns the exit code of one that has been killed."""


class JobProcess:
    """`interrupt` and `kill` may be called from any thread."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._mark = launcher, new_worker_id()
        ours, self._theirs = socket.socketpair()
        ours.settimeout(None)  # whatever default the app has set
        self._channel = Channel(ours)
        self._pid: int | None = None
        self.is_usable, self.is_busy = True, False

    def start(self) -> int:
        """Returns the bytes of memory that it takes, once it is ready."""
        with self._theirs:
            self._pid = self._launcher.start(self._channel.socket, self._theirs, self._mark)
        message = self._channel.receive()
        if isinstance(message, Ready):
            return message.memory
        how = self.end()
        raise DuetimeError(message.reason if isinstance(message, Unable) else how)

    def run(self, attempt: Attempt, on_sent: Callable[[Attempt], None]) -> Ending | None:
        """None if the process had died before it got the job."""
        attempt.kill, attempt.interrupt, self.is_busy = self.kill, self.interrupt, True
        try:
            if attempt.cancelled:
                self.interrupt()
            self._channel.send(Start(attempt.job_id, attempt.record, attempt.past))
        except OSError:
            self.end()
            attempt.kill = attempt.interrupt = None
            return None
        attempt.record.payload = Raw()  # it may be large
        on_sent(attempt)
        while isinstance(message := self._channel.receive(), Progressed):
            attempt.note_progress(message.progress)
        # From here on no stop reaches the process, so one that is kept has had none.
        attempt.interrupt, self.is_busy = None, False
        if not isinstance(message, Ended):
            how = self.end()
            return Stopped() if attempt.cancelled else outcome_of_crash(attempt, how)
        if message.is_last or attempt.cancelled:
            self.end()
        else:
            attempt.kill = None
        attempt.duration = message.duration
        return Stopped(message.stack) if message.ending is None else message.ending

    def interrupt(self) -> None:
        with suppress(ProcessLookupError):
            if pid := self._pid:
                os.kill(pid, STOP_SIGNAL)

    def kill(self) -> None:
        """Its thread wakes, and ends it."""
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)

    def end(self) -> str:
        """Give it a moment to leave the lifespan, and kill it and all that it has started."""
        pid, self._pid, self.is_usable = self._pid, None, False
        if pid:
            with suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)
                self._channel.socket.settimeout(STUCK_AFTER_SECONDS)
                self._channel.receive()
            Family(pid, self._mark).end()
        self._channel.close()
        return f"job process {pid} {describe_exit(self._launcher.wait(pid))}" if pid else ""
