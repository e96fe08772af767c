"""The supervisor: keeps worker processes running, renews their leases and tidies up after them.

It imports none of the user's code, so nothing that a task does can reach it.
"""

import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from duetime._model.errors import DuetimeError
from duetime._model.names import check_integer
from duetime._store import workers
from duetime._store.address import Address
from duetime._store.link import Link
from duetime._worker import messages
from duetime._worker.child import Child
from duetime._worker.heartbeat import Heartbeat
from duetime._worker.log import logger
from duetime._worker.signals import on_stop_signals

_TICK_SECONDS = 0.2
_EXIT_SECONDS = 5  # after the grace period, for the lifespan to close
_LONGEST_RESTART_WAIT = 10
_MOST_SOLOS = 4
_LEAVE_SECONDS = 1


class StartFailed(Exception):
    """A worker process raised before it had started, and has printed why."""


class Supervisor:
    def __init__(self, assignment: messages.Assignment, processes: int) -> None:
        self._assignment = assignment
        self._processes = check_integer(processes, "processes", 1, 1024)
        self._children: list[Child] = []
        self._link: Link | None = None
        self._stack = ExitStack()
        self._stop_requests = self._stops_sent = 0
        self._kill_at = float("inf")
        self._has_started = False
        self._failed_starts = 0
        self._next_start = 0.0
        self._failure: Exception | None = None

    def stop(self) -> None:
        """The first call starts the grace period, and the second ends it."""
        self._stop_requests += 1

    def run(self, on_started: Callable[[], None] = lambda: None) -> None:
        """Supervise until stopped. Raises if the first processes cannot start."""
        with self._stack:
            self._stack.enter_context(on_stop_signals(lambda _number: self.stop()))
            self._stack.callback(self._kill_all)
            alarm = self._open_alarm()
            while self._children or not self._stop_requests:
                self.run_once()
                if not self._has_started and self._are_all_started():
                    self._has_started = True
                    on_started()
                if self._children or not self._stop_requests:
                    channels = [alarm, *(child.channel for child in self._children)]
                    if alarm in select.select(channels, [], [], _TICK_SECONDS)[0]:
                        alarm.recv(4096)
        if self._failure:
            raise self._failure

    def run_once(self) -> None:
        for child in list(self._children):
            has_ended = child.has_ended()  # first, so that its last words are read
            for message in child.read():
                self._hear(child, message)
            if has_ended:
                self._bury(child)
        if self._stop_requests:
            self._wind_down()
        elif time.monotonic() >= self._next_start:
            while self._count("supervised") < self._processes:
                self._children.append(Child(self._assignment, "supervised"))

    def _open_alarm(self) -> socket.socket:
        """A socket that turns readable on any signal, a child's death included."""
        alarm, ringer = (self._stack.enter_context(each) for each in socket.socketpair())
        ringer.setblocking(False)
        self._stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(ringer.fileno()))
        before = signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        self._stack.callback(signal.signal, signal.SIGCHLD, before)
        return alarm

    def _count(self, kind: str) -> int:
        return sum(child.kind == kind for child in self._children)

    def _are_all_started(self) -> bool:
        started = sum(child.has_started for child in self._children)
        return started >= self._processes and not self._stop_requests

    def _hear(self, child: Child, message: messages.Message) -> None:
        if isinstance(message, messages.Joining) and not self._link:
            link = Link(Address(message.url), message.namespace, message.timeout)
            self._stack.callback(Heartbeat(link, self._assignment.options.lease, self._alive).stop)
            self._link = link.twin(min(link.timeout, _LEAVE_SECONDS))
        elif isinstance(message, messages.Started):
            child.has_started, self._failed_starts = True, 0
        elif isinstance(message, messages.Refused):
            child.refusal = message.reason
        elif isinstance(message, messages.Suspects) and not self._stop_requests:
            most = min(_MOST_SOLOS, self._assignment.options.concurrency)
            if self._count("solo") < most and time.monotonic() >= self._next_start:
                self._children.append(Child(self._assignment, "solo"))

    def _alive(self) -> list[str]:
        return [child.id for child in list(self._children) if not child.is_frozen]

    def _bury(self, child: Child) -> None:
        self._children.remove(child)
        child.channel.close()
        ending = f"worker process {child.process.pid} {child.describe_end()}"
        if self._link:
            with suppress(DuetimeError):  # then its lease runs out instead
                self._link.run(workers.leave(child.id, "" if self._stops_sent else ending))
        if self._stop_requests or (child.kind == "solo" and child.process.returncode == 0):
            return
        if not child.has_started and not self._has_started:
            self._failure = DuetimeError(child.refusal) if child.refusal else StartFailed(ending)
            self.stop()
            return
        logger.error("The %s%s", ending, f": {child.refusal}" if child.refusal else "")
        if not child.has_started:
            self._failed_starts += 1
            wait = min(0.1 * 2 ** min(self._failed_starts, 10), _LONGEST_RESTART_WAIT)
            self._next_start = time.monotonic() + wait

    def _wind_down(self) -> None:
        if not self._stops_sent:
            self._stops_sent = 1
            self._kill_at = time.monotonic() + self._assignment.options.grace + _EXIT_SECONDS
            for child in self._children:
                child.process.terminate()
        if self._stops_sent == 1 and self._stop_requests > 1:
            self._stops_sent = 2
            self._kill_at = min(self._kill_at, time.monotonic() + _EXIT_SECONDS)
            for child in self._children:
                messages.send(child.channel, messages.Hurry())
        if time.monotonic() >= self._kill_at:
            self._kill_all()

    def _kill_all(self) -> None:
        for child in self._children:
            child.process.kill()
