"""The supervisor: keeps worker processes running, renews their leases and tidies up after them.

It imports none of the user's code, so nothing that a task does can reach it.
"""

import select
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from duetime._model.errors import DuetimeError
from duetime._model.names import check_integer
from duetime._model.records import Blockage
from duetime._store import membership
from duetime._store.address import Address
from duetime._store.exchange import report_blocked
from duetime._store.store import Store
from duetime._store.target import StoreOptions
from duetime._worker import messages
from duetime._worker.child import Child
from duetime._worker.heartbeat import Heartbeat
from duetime._worker.log import logger
from duetime._worker.login import LatestLogin
from duetime._worker.member import new_lineage
from duetime._worker.options import EXIT_SECONDS, STUCK_AFTER_SECONDS
from duetime._worker.parenting import on_hang_up, passing_on_ctrl_z, reap_orphans, signal_alarm
from duetime._worker.signals import on_stop_signals

_TICK_SECONDS = 0.2
_LONGEST_RESTART_WAIT = 10
_SETTLED_SECONDS = 30  # a process that fails later than this is restarted at once
_LEAVE_SECONDS = 1
_GIL_HELD = Blockage(holds_gil=True)


class StartFailed(Exception):
    """A worker process raised before it had started, and has printed why."""


class Supervisor:
    def __init__(self, setup: messages.Setup, processes: int) -> None:
        self._setup, self._lineage = setup, new_lineage()
        self._must_reload = self._has_reloaded = False
        self._processes = check_integer(processes, "processes", 1, 1024)
        self._children: list[Child] = []
        self._isolated_tasks: set[str] = set()
        self._store: Store | None = None
        self.credentials: LatestLogin | None = None
        self._stack = ExitStack()
        self._stop_requests = self._stops_sent = 0
        self._kill_at = float("inf")
        self._has_started = False
        self._failures = 0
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

    def trouble(self) -> str | None:
        """Why it is not healthy. It may be called from any thread."""
        children = list(self._children)
        for child in children:
            if blockage := child.blockage:
                return f"In worker process {child.process.pid}, {blockage}."
            if child.has_pool_failed:
                return "No process can start for process=True jobs. The log says why."
        if not any(child.has_started and not child.is_frozen for child in children):
            return "No worker process is running."
        return None

    def run(self, on_started: Callable[[], None] = lambda: None) -> None:
        """Supervise until stopped. Raises if the first processes cannot start."""
        with self._stack as stack:
            stack.enter_context(on_stop_signals(lambda _number: self.stop()))
            stack.enter_context(on_hang_up(self.stop))
            stack.enter_context(passing_on_ctrl_z(lambda: [c.family for c in self._children]))
            stack.callback(self._kill_all)
            alarm = stack.enter_context(signal_alarm())
            while self._children or not self._stop_requests:
                self.run_once()
                if not self._has_started and self._are_all_started():
                    self._has_started = True
                    on_started()
                if self._children or not self._stop_requests:
                    channels = [alarm, *(child.channel for child in self._children)]
                    if alarm in select.select(channels, [], [], _TICK_SECONDS)[0]:
                        alarm.recv(4096)
                        reap_orphans([child.process.pid for child in self._children])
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
                self._look_for_held_gil(child)
        for child in self._children:
            child.pass_on_free_slots()
        if self._must_reload:
            self._must_reload, self._has_reloaded, self._next_start = False, True, 0
            self._isolated_tasks.clear()
            for child in self._children:
                child.dismiss()
        if self._stop_requests:
            self._wind_down()
        elif time.monotonic() >= self._next_start:
            while sum(child.is_serving for child in self._children) < self._processes:
                self._start()

    def _start(self) -> None:
        has_turns = not any(child.has_turns and child.is_serving for child in self._children)
        predecessors = self._draining_without_successor()
        self._children.append(
            Child(self._setup, self._lineage, predecessors, has_turns, self._isolated_tasks)
        )

    def _draining_without_successor(self) -> list[Child]:
        """The newest draining process that nobody has taken over from, and its own predecessors."""
        inherited = {
            predecessor
            for child in self._children
            if child.is_serving
            for predecessor in child.predecessors
        }
        for child in reversed(self._children):
            if not child.is_serving and child not in inherited:
                return [child, *child.predecessors]
        return []

    def _are_all_started(self) -> bool:
        started = sum(child.has_started for child in self._children)
        return started >= self._processes and not self._stop_requests

    def _hear(self, child: Child, message: messages.Message) -> None:
        if isinstance(message, messages.Joining) and not self._store:
            options = StoreOptions(message.timeout, credentials=self.credentials)
            store = Store(Address(message.url), message.namespace, options)
            self._stack.callback(Heartbeat(store, self._setup.options.lease, self._alive).stop)
            self._store = store.twin(_LEAVE_SECONDS)
        elif isinstance(message, messages.LoggedIn):
            self.credentials = self.credentials or LatestLogin(message.login)
            self.credentials.login = message.login
        elif isinstance(message, messages.Started):
            child.has_started = True
        elif isinstance(message, messages.Failed):
            child.failure = message
            child.family.end()  # its jobs' threads could hold up the exit
        elif isinstance(message, messages.Draining):
            child.healthy_jobs = message.healthy
        elif isinstance(message, messages.Blocked):
            child.blockage = message.blockage
        elif isinstance(message, messages.PoolFailed):
            child.has_pool_failed = message.is_so
        elif isinstance(message, messages.Isolate):
            self._isolated_tasks.add(message.task)
            for other in self._children:
                messages.send(other.channel, message)
        elif isinstance(message, messages.KillMe):
            child.stuck_outcomes = message.outcomes
            child.family.end()

    def _alive(self) -> list[str]:
        return [child.id for child in list(self._children) if not child.is_frozen]

    def _look_for_held_gil(self, child: Child) -> None:
        """Such a process cannot speak for itself."""
        child.take_pulse()
        is_blocked = child.silence > max(self._setup.options.lease, STUCK_AFTER_SECONDS)
        if child.is_held_past_a_timeout:
            child.kill("timed out: something held the GIL past a job's timeout")
        elif self._store and (is_blocked or child.blockage is _GIL_HELD):
            if is_blocked and not child.blockage:
                logger.warning("In worker process %d, %s", child.process.pid, _GIL_HELD)
                child.blockage = _GIL_HELD
            with suppress(DuetimeError):  # the next tick tries again
                blockage = child.blockage if is_blocked else None
                if self._store.run(report_blocked(child.id, blockage)).cancels and is_blocked:
                    child.kill("was killed for a cancel, since something held the GIL")
                child.blockage = blockage
        # Jobs that hold the GIL in one process after another must not fill the machine.
        replaced = sum(not c.is_serving and c.blockage is _GIL_HELD for c in self._children)
        if is_blocked and child.is_serving and replaced < self._processes:
            child.healthy_jobs = 0
            messages.send(child.channel, messages.Drain())

    def _bury(self, child: Child) -> None:
        child.family.end()  # first, so that no retry overlaps what its jobs have started
        self._children.remove(child)
        child.channel.close()
        if self._store:
            with suppress(DuetimeError):  # then its lease runs out instead
                self._store.run(membership.leave(child.id, *child.last_report()))
        is_planned = child.is_dismissed or child.stuck_outcomes is not None
        has_drained = not child.is_serving and not child.process.returncode
        if is_planned or has_drained or self._stop_requests:
            return
        failure = child.failure
        if not child.has_started and not self._has_started:
            is_refusal = failure and failure.is_refusal
            reason = failure.reason if failure else child.describe_end()
            self._failure = DuetimeError(reason) if is_refusal else StartFailed(reason)
            self.stop()
            return
        if failure:
            logger.error("The worker process %d has failed: %s", child.process.pid, failure.reason)
        else:
            logger.error("The %s", child.crash[1] if child.crash else child.describe_end())
        if failure or not child.has_started:
            self._back_off(child)

    def _back_off(self, child: Child) -> None:
        """A crash needs none, since the job that caused it runs alone from then on."""
        has_settled = child.has_started and time.monotonic() > child.born_at + _SETTLED_SECONDS
        self._failures = 0 if has_settled else self._failures + 1
        wait = min(0.1 * 2 ** min(self._failures, 10), _LONGEST_RESTART_WAIT)
        if self._has_reloaded and not child.has_started:
            self._next_start = float("inf")  # after an edit, only another edit can mend it
        else:
            logger.info("The next one starts in %g s", wait)
            self._next_start = time.monotonic() + wait

    def _wind_down(self) -> None:
        if not self._stops_sent:
            self._stops_sent = 1
            self._kill_at = time.monotonic() + self._setup.options.grace + EXIT_SECONDS
            for child in self._children:
                child.dismiss()
        if self._stops_sent == 1 and self._stop_requests > 1:
            self._stops_sent = 2
            self._kill_at = min(self._kill_at, time.monotonic() + EXIT_SECONDS)
            for child in self._children:
                messages.send(child.channel, messages.Hurry())
        if time.monotonic() >= self._kill_at:
            self._kill_at = float("inf")
            logger.warning(
                "%d worker processes have not stopped, and are killed", len(self._children)
            )
            self._kill_all()

    def _kill_all(self) -> None:
        for child in self._children:
            child.family.end()
