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
from duetime._store import membership
from duetime._store.address import Address
from duetime._store.membership import WorkerKind
from duetime._store.store import Store
from duetime._store.target import StoreOptions
from duetime._worker import messages
from duetime._worker.child import Child
from duetime._worker.heartbeat import Heartbeat
from duetime._worker.log import logger
from duetime._worker.member import new_lineage
from duetime._worker.signals import on_stop_signals

_TICK_SECONDS = 0.2
_EXIT_SECONDS = 5  # after the grace period, for the lifespan to close
_LONGEST_RESTART_WAIT = 10
_MOST_ISOLATED = 4
_LEAVE_SECONDS = 1


class StartFailed(Exception):
    """A worker process raised before it had started, and has printed why."""


class Supervisor:
    def __init__(self, setup: messages.Setup, processes: int) -> None:
        self._setup, self._lineage = setup, new_lineage()
        self._must_reload = self._has_reloaded = False
        self._processes = check_integer(processes, "processes", 1, 1024)
        self._children: list[Child] = []
        self._store: Store | None = None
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

    def reload(self) -> None:
        """Replace every process, for code that has changed. It may be called from any thread."""
        self._must_reload = True

    @property
    def server(self) -> tuple[str, str] | None:
        """The app's URL and namespace, once a process has told them."""
        return (self._store.target.address.url, self._store.namespace) if self._store else None

    @property
    def is_healthy(self) -> bool:
        """Whether some process is running jobs, or ready to."""
        return any(child.has_started and not child.is_frozen for child in list(self._children))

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
            else:
                child.kill_if_blocked()
        for child in self._children:
            child.pass_on_free_slots()
        if self._must_reload:
            self._must_reload, self._has_reloaded, self._next_start = False, True, 0
            for child in self._children:
                child.dismiss()
        if self._stop_requests:
            self._wind_down()
        elif time.monotonic() >= self._next_start:
            while sum(child.is_serving for child in self._children) < self._processes:
                self._start("supervised", self._draining_without_successor())

    def _start(self, kind: WorkerKind, predecessors: list[Child]) -> None:
        self._children.append(Child(self._setup, kind, self._lineage, predecessors))

    def _draining_without_successor(self) -> list[Child]:
        """The newest draining process that nobody has taken over from, and its own predecessors."""
        inherited = {
            predecessor
            for child in self._children
            if child.is_serving
            for predecessor in child.predecessors
        }
        for child in reversed(self._children):
            if child.kind == "supervised" and not child.is_serving and child not in inherited:
                return [child, *child.predecessors]
        return []

    def _open_alarm(self) -> socket.socket:
        """A socket that turns readable on any signal, a child's death included."""
        alarm, sender = (self._stack.enter_context(each) for each in socket.socketpair())
        sender.setblocking(False)
        self._stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        before = signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        self._stack.callback(signal.signal, signal.SIGCHLD, before)
        return alarm

    def _are_all_started(self) -> bool:
        started = sum(child.has_started for child in self._children)
        return started >= self._processes and not self._stop_requests

    def _hear(self, child: Child, message: messages.Message) -> None:
        if isinstance(message, messages.Joining) and not self._store:
            store = Store(Address(message.url), message.namespace, StoreOptions(message.timeout))
            self._stack.callback(Heartbeat(store, self._setup.options.lease, self._alive).stop)
            self._store = store.twin(_LEAVE_SECONDS)
        elif isinstance(message, messages.Started):
            child.has_started, self._failed_starts = True, 0
        elif isinstance(message, messages.Refused):
            child.refusal = message.reason
        elif isinstance(message, messages.Draining):
            child.healthy_jobs = message.healthy
        elif isinstance(message, messages.KillMe):
            child.stuck_outcomes = message.outcomes
            child.process.kill()
        elif isinstance(message, messages.Suspects) and not self._stop_requests:
            isolated = sum(child.kind == "isolated" for child in self._children)
            may_start = time.monotonic() >= self._next_start
            if isolated < min(_MOST_ISOLATED, self._setup.options.concurrency) and may_start:
                self._start("isolated", [])

    def _alive(self) -> list[str]:
        return [child.id for child in list(self._children) if not child.is_frozen]

    def _bury(self, child: Child) -> None:
        self._children.remove(child)
        child.channel.close()
        ending = f"worker process {child.process.pid} {child.describe_end()}"
        is_planned = child.is_dismissed or child.stuck_outcomes is not None
        if self._store:
            crash = None if is_planned else child.crash or ("WorkerCrashed", ending, "")
            with suppress(DuetimeError):  # then its lease runs out instead
                self._store.run(membership.leave(child.id, child.stuck_outcomes or (), crash))
        if (
            is_planned
            or self._stop_requests
            or (not child.is_serving and not child.process.returncode)
        ):
            return
        if not child.has_started and not self._has_started:
            self._failure = DuetimeError(child.refusal) if child.refusal else StartFailed(ending)
            self.stop()
            return
        cause = child.refusal or (child.crash and child.crash[1])
        logger.error("The %s%s", ending, f": {cause}" if cause else "")
        if not child.has_started:
            self._failed_starts += 1
            wait = min(0.1 * 2 ** min(self._failed_starts, 10), _LONGEST_RESTART_WAIT)
            # After an edit, only another edit can mend it.
            self._next_start = float("inf") if self._has_reloaded else time.monotonic() + wait

    def _wind_down(self) -> None:
        if not self._stops_sent:
            self._stops_sent = 1
            self._kill_at = time.monotonic() + self._setup.options.grace + _EXIT_SECONDS
            for child in self._children:
                child.dismiss()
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
