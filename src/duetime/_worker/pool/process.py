"""One job process, as its worker sees it.

Each has a thread, which also keeps its job's timeout. So that holds while the loop is blocked.
"""

import os
import signal
import socket
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Protocol

from duetime._model.errors import DuetimeError
from duetime._worker.attempt import Attempt, Ending, Stopped
from duetime._worker.failures import outcome_of_crash
from duetime._worker.family import Family, describe_exit, send_to_all
from duetime._worker.member import new_worker_id
from duetime._worker.options import STUCK_AFTER_SECONDS
from duetime._worker.pool.channel import (
    Channel,
    Confirmed,
    Ended,
    Progressed,
    Ready,
    Start,
    Stepped,
    Unable,
)

STOP_SIGNAL = signal.SIGUSR2
_LOOK_SECONDS = 0.25
_KILLED = "  (It did not stop when it was told to, and was killed.)\n"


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
        self._channel = Channel(ours)
        self._pid: int | None = None
        self._kill_at = inf
        self.is_usable, self.is_busy = True, False

    def start(self, patience: float) -> int:
        """Returns the bytes of memory that it takes, once it is ready."""
        with self._theirs:
            self._pid = self._launcher.start(self._channel.socket, self._theirs, self._mark)
        if not self._channel.wait(patience):
            self.kill()
            raise DuetimeError(f"it was not ready after {patience:.0f} s")
        message = self._channel.receive()
        if isinstance(message, Ready):
            return message.memory
        how = self.end()
        raise DuetimeError(message.reason if isinstance(message, Unable) else how)

    def run(self, attempt: Attempt) -> Ending | None:
        """None if the process had died before it got the job."""
        attempt.interrupt, self.is_busy = self.interrupt, True
        try:
            if attempt.cancelled:
                self.interrupt()
            attempt.began = monotonic()
            times_out_at = attempt.began + attempt.timeout / 1000 if attempt.timeout else inf
            self._channel.send(
                Start(
                    attempt.job_id, attempt.record, attempt.past, times_out_at, attempt.stored_steps
                )
            )
            ended = self._await_end(attempt, times_out_at)
        except OSError:  # the socket is reset if it dies with the job unread
            self.end()
            return None
        # From here on no stop reaches the process, so one that is kept has had none.
        attempt.interrupt, self.is_busy = None, False
        if not ended:
            how = self.end()
            return Stopped(_KILLED) if attempt.cancelled else outcome_of_crash(attempt, how)
        if ended.is_last or attempt.cancelled:
            self.end()
        attempt.duration = ended.duration
        return Stopped(ended.stack) if ended.ending is None else ended.ending

    def interrupt(self) -> None:
        if self._kill_at == inf and (pid := self._pid):
            self._kill_at = monotonic() + STUCK_AFTER_SECONDS
            with suppress(ProcessLookupError):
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
            self._channel.wait(STUCK_AFTER_SECONDS)
            Family(pid, self._mark).end()
        self._channel.socket.close()
        return f"job process {pid} {describe_exit(self._launcher.wait(pid))}" if pid else ""

    def _confirm(self, _stored: object) -> None:
        with suppress(OSError):  # it has ended
            self._channel.send(Confirmed())

    def _await_end(self, attempt: Attempt, times_out_at: float) -> Ended | None:
        now, has_killed_others, pid = monotonic(), False, self._pid
        assert pid
        while now < self._kill_at:
            # Halfway, since its clean-up may be waiting for one of them.
            if now > self._kill_at - STUCK_AFTER_SECONDS / 2 and not has_killed_others:
                has_killed_others = True
                members = Family(pid, self._mark).members()
                send_to_all((each for each in members if each.pid != pid), signal.SIGKILL)
            # Nothing wakes this thread for a stop, so it looks now and then.
            if self._channel.wait(min(times_out_at - now, self._kill_at - now, _LOOK_SECONDS)):
                if isinstance(message := self._channel.receive(), Progressed):
                    attempt.note_progress(message.progress)
                elif not isinstance(message, Stepped):
                    return message if isinstance(message, Ended) else None
                elif message.is_awaited:
                    attempt.store_step(message.step).add_done_callback(self._confirm)
                else:
                    attempt.note_step(message.step)
            if (now := monotonic()) >= times_out_at:
                attempt.has_timed_out, times_out_at = not attempt.cancelled, inf
                attempt.cancelled = True
                self.interrupt()
        self.kill()
        return None
