"""A worker's job processes: how many there are, and which runs the next job."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import NamedTuple, TypeAlias

from duetime._model.errors import DuetimeError
from duetime._worker.attempt import Attempt, Ending
from duetime._worker.calling import not_started
from duetime._worker.handoff import Handoff, call_in_loop
from duetime._worker.log import logger
from duetime._worker.pool.memory import available_memory
from duetime._worker.pool.process import JobProcess, Launcher

_WARM = 2
_AT_ONCE = os.cpu_count() or 1  # processes that are starting
_GROW_AFTER_SECONDS = 0.05  # a shorter wait costs less than a new process
_IDLE_SECONDS = 60
_AFTER_FAILED_START_SECONDS = 5
_FIRST_PATIENCE_SECONDS, _LEAST_PATIENCE_SECONDS = 600, 30  # for a start
_MEMORY_MARGIN = 2  # a job needs some too

Inbox: TypeAlias = "SimpleQueue[Attempt | None]"


class PoolEvents(NamedTuple):
    """Each is called on the loop."""

    on_end: Callable[[Attempt, Ending], None]
    on_no_process: Callable[[Attempt], None]
    on_failure: Callable[[str | None], None]  # why no process can start, or None once one has
    on_error: Callable[[Exception], None]


class ProcessPool:
    """Grows while jobs wait and memory lasts, and shrinks when processes are idle."""

    def __init__(self, launcher: Launcher, most: int, events: PoolEvents) -> None:
        self._launcher, self._most, self._events = launcher, most, events
        self._loop = asyncio.get_running_loop()
        self.endings = Handoff(events.on_end)
        # These three are shared with the processes' threads.
        self._lock = threading.Lock()
        self._waiting: dict[Attempt, float] = {}
        self._idle: dict[JobProcess, Inbox] = {}
        self._is_closed = False

        self._processes: set[JobProcess] = set()
        self._starting: set[JobProcess] = set()
        self._warm = self._memory_each = 0
        self._next_start = 0.0
        self._patience: float = _LEAST_PATIENCE_SECONDS
        self._failure: str | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()

    async def warm_up(self) -> None:
        """From now on some processes are always kept. Raises if none can start."""
        self._warm = min(_WARM, self._most)
        began, self._patience = monotonic(), _FIRST_PATIENCE_SECONDS
        self._grow()
        while self._starting:
            await self._change()
        self._patience = max(10 * (monotonic() - began), _LEAST_PATIENCE_SECONDS)
        if not self._processes:
            raise DuetimeError(f"A process for process=True jobs could not start: {self._failure}")

    def submit(self, attempt: Attempt) -> None:
        if attempt.cancelled:
            self.endings.put(attempt, not_started(attempt))
        elif not self._offer(attempt):
            self._grow_soon()

    def would_keep_waiting(self) -> bool:
        """Whether a job would have to wait for a process. If so, one is started for next time."""
        if self._idle or self._failure:
            return False
        may_start = len(self._starting) < _AT_ONCE and len(self._processes) < self._most
        if may_start and self._has_memory():
            self._start()
        return True

    async def close(self) -> None:
        """Idle processes leave the lifespan, and the others are killed."""
        with self._lock:
            self._is_closed = True
            idle, self._idle = self._idle, {}
        for process in self._processes:
            if process in idle:
                idle[process].put(None)
            elif process.is_busy or process in self._starting:
                process.kill()
        while self._processes:
            await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _offer(self, attempt: Attempt) -> bool:
        """Returns whether a process was free. The last one used goes first, so others can idle."""
        with self._lock:
            if self._idle:
                self._idle.popitem()[1].put(attempt)
                return True
            self._waiting[attempt] = monotonic()
            attempt.interrupt = partial(self._withdraw, attempt)
            return False

    def _withdraw(self, attempt: Attempt) -> None:
        with self._lock:
            if self._waiting.pop(attempt, None):
                self.endings.put(attempt, not_started(attempt))

    def _grow_soon(self) -> None:
        if not self._timer:
            wait = _GROW_AFTER_SECONDS if self._processes or self._failure else 0
            self._timer = self._loop.call_later(wait, self._grow)

    def _grow(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._is_closed:
            return
        now, count = monotonic(), len(self._processes)
        if now >= self._next_start:
            since = now - (_GROW_AFTER_SECONDS if count else 0)
            overdue = sum(moment <= since for moment in self._waiting.copy().values())
            wanted = max(self._warm - count, overdue - len(self._starting))
            at_once = _AT_ONCE - len(self._starting)
            for _ in range(min(wanted, at_once, self._most - count)):
                if self._has_memory():
                    self._start()
        if not self._processes:
            self._turn_away()
        if self._waiting or len(self._processes) < self._warm:
            self._grow_soon()

    def _has_memory(self) -> bool:
        """What one takes is known when the first has started."""
        if len(self._processes) < max(self._warm, 1):
            return True
        needed = _MEMORY_MARGIN * self._memory_each * (len(self._starting) + 1)
        return 0 < needed < available_memory()

    def _turn_away(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        for attempt in waiting:
            attempt.interrupt = None
            self._events.on_no_process(attempt)

    def _start(self) -> None:
        try:
            process = JobProcess(self._launcher)
            threading.Thread(
                target=self._keep, args=(process,), name="duetime-process", daemon=True
            ).start()
        except (OSError, RuntimeError) as error:  # the system has no file or thread to spare
            self._note_failed_start(str(error))
        else:
            self._processes.add(process)
            self._starting.add(process)

    def _note_start(self, process: JobProcess, memory: int) -> None:
        self._starting.discard(process)
        self._memory_each = memory
        if self._failure:
            self._failure = None
            self._events.on_failure(None)
        self._changed.set()
        self._grow()

    def _note_failed_start(self, reason: str) -> None:
        self._failure, self._next_start = reason, monotonic() + _AFTER_FAILED_START_SECONDS
        if not self._is_closed:
            logger.error("A job process could not start: %s", reason)

    def _note_exit(self, process: JobProcess) -> None:
        self._processes.discard(process)
        self._starting.discard(process)
        if self._failure and self._warm and not self._processes:
            self._events.on_failure(self._failure)
        self._changed.set()
        self._grow()

    def _keep(self, process: JobProcess) -> None:
        """The thread of one process."""
        try:
            try:
                memory = process.start(self._patience)
            except (DuetimeError, OSError) as error:
                call_in_loop(self._loop, self._note_failed_start, str(error))
            else:
                call_in_loop(self._loop, self._note_start, process, memory)
                self._serve(process)
            finally:
                process.end()
        except Exception as error:
            call_in_loop(self._loop, self._events.on_error, error)
        finally:
            call_in_loop(self._loop, self._note_exit, process)

    def _serve(self, process: JobProcess) -> None:
        inbox: Inbox = SimpleQueue()
        while process.is_usable and (attempt := self._next(process, inbox)):
            if attempt.cancelled:
                self.endings.put(attempt, not_started(attempt))
                continue
            ending = process.run(attempt)
            if ending is None:
                call_in_loop(self._loop, self.submit, attempt)
            else:
                self.endings.put(attempt, ending)

    def _next(self, process: JobProcess, inbox: Inbox) -> Attempt | None:
        """None if the process is no longer needed."""
        with self._lock:
            if self._is_closed:
                return None
            for attempt in self._waiting:
                del self._waiting[attempt]
                return attempt
            self._idle[process] = inbox
        while True:
            with suppress(Empty):
                return inbox.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if len(self._idle) > self._warm and process in self._idle:
                    del self._idle[process]
                    return None
