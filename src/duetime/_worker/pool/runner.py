"""The inside of a job process: it enters the lifespan, and runs the jobs that it is sent."""

import asyncio
import contextvars
import faulthandler
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Coroutine
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil

from duetime._client.core import Core
from duetime._store.exchange import Outcome
from duetime._worker.attempt import Attempt, Ending, Stopped
from duetime._worker.calling import call_coroutine, call_function
from duetime._worker.family import Family
from duetime._worker.layers import layers_of
from duetime._worker.log import add_job_fields, flush_each_line, flush_output, logger
from duetime._worker.pool.channel import Channel, Ended, Progressed, Ready, Start, Unable
from duetime._worker.pool.main_loop import MainLoop
from duetime._worker.pool.memory import peak_memory
from duetime._worker.pool.process import STOP_SIGNAL
from duetime._worker.pool.relay import StepRelay
from duetime._worker.signals import on_stop_signals
from duetime._worker.stacks import is_the_workers
from duetime._worker.tracking import track_offloads

_PROGRESS_SECONDS = 0.05
_PARENT_CHECK_SECONDS = 0.25
_UNKNOWN_TASK_MILLIS = 5000
_NICENESS = 10


class Runner:
    def __init__(
        self, core: Core, connection: socket.socket, mark: str, max_memory: int | None = None
    ) -> None:
        self._core, self._channel, self._max_memory = core, Channel(connection), max_memory
        self._family, self._parent = Family(os.getpid(), mark), os.getppid()
        self._main = MainLoop(is_needed_meanwhile=core.lifespan is not None)
        self._attempt: Attempt | None = None
        self._is_stopped, self._times_out_at = False, 0.0
        self._progress: tuple[float, ...] | None = None
        self._has_progress, self._sending = threading.Event(), threading.Lock()
        self.state: Any = None
        self.steps = StepRelay(self._channel, self._sending, self._main.loop)

    def serve(self) -> None:
        """Returns when the worker has no more for it. The socket stays open until the exit."""
        _give_way()
        flush_each_line()
        faulthandler.enable(2)  # so that a crash shows its stack in the log
        add_job_fields()
        # The worker learns of the exit from the socket, so nothing else may hold it open.
        descriptor, nothing = self._channel.socket.fileno(), os.open(os.devnull, os.O_RDWR)
        os.set_inheritable(descriptor, False)
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, descriptor, False))
        signal.signal(STOP_SIGNAL, self._stop_job)
        threading.Thread(target=self._keep_in_touch, name="duetime-runner", daemon=True).start()
        # systemd may signal every process, and the worker decides when jobs stop.
        with on_stop_signals(lambda _number: None):
            self._serve_in_lifespan()
        if self._core.tracing:
            self._core.tracing.flush()
        flush_output()
        self._channel.socket.detach()

    def note_progress(self, attempt: Attempt, progress: tuple[float, ...]) -> None:
        if attempt is self._attempt:
            is_first, self._progress = self._progress is None, progress
            if is_first:
                self._has_progress.set()

    def _serve_in_lifespan(self) -> None:
        loop = self._main.loop
        entered: asyncio.Future[contextvars.Context] = loop.create_future()
        done = asyncio.Event()
        living = loop.create_task(self._live(entered, done))
        self._main.run(_first_of(living, entered))
        if living.done():
            error = living.exception()
            traceback.print_exception(error)
            self._channel.send(Unable(f"its lifespan raised {error!r}"))
            return
        scope, self._layers = entered.result(), layers_of(self._core.registry)
        add_job_fields()  # the lifespan may have set up logging
        with suppress(OSError):  # the worker has gone
            self._channel.send(Ready(psutil.Process().memory_info().rss))
            while isinstance(start := self._channel.receive(), Start):
                ending, duration = scope.copy().run(self._run, start)
                has_grown = self._max_memory and peak_memory() > self._max_memory
                if has_grown:
                    logger.warning(
                        "A job process has grown to %d MiB, and is replaced", peak_memory() >> 20
                    )
                self._report(ending, duration, bool(has_grown) or living.done())
                del start, ending  # they may be large
        self._main.run(_leave(living, done))
        self._main.stop_background()

    async def _live(
        self, entered: "asyncio.Future[contextvars.Context]", done: asyncio.Event
    ) -> None:
        lifespan = self._core.lifespan
        async with lifespan() if lifespan else nullcontext() as self.state:
            track_offloads()
            entered.set_result(contextvars.copy_context())
            await done.wait()

    def _run(self, start: Start) -> tuple[Ending, float]:
        self._times_out_at = start.times_out_at
        if not (task := self._core.registry.by_name.get(start.record.task)):
            logger.error("A job process has no task %r: restart the worker", start.record.task)
            return Outcome(start.job_id, "decline", None, "d", _UNKNOWN_TASK_MILLIS), 0
        self._attempt = attempt = Attempt(start.job_id, self, task, start.record, start.past)
        attempt.cancelled, attempt.stored_steps = self._is_stopped, start.steps
        endings: dict[Attempt, Ending] = {}
        try:
            if task._is_async:
                self._main.run(call_coroutine(attempt, self._layers, endings.__setitem__))
            else:
                endings[attempt] = call_function(attempt, self._layers, self._await)
        except asyncio.CancelledError:
            pass  # the stop came just before or after the task
        self._attempt, attempt.is_over = None, True
        self._is_stopped |= attempt.has_abandoned_call  # which only the end of the process stops
        return endings.get(attempt) or Stopped(), attempt.duration

    def _await(self, _attempt: Attempt, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self._main.run(coroutine)

    def _stop_job(self, _number: int, frame: Any) -> None:
        """Raises where the job is or, if it is awaiting, cancels it."""
        self._is_stopped = True
        attempt, loop, task = self._attempt, self._main.loop, self._main.task
        if not attempt:
            return
        attempt.cancelled, attempt.has_timed_out = True, time.monotonic() >= self._times_out_at
        running = task and asyncio.current_task(loop)
        if task and running is not task:
            loop.call_soon_threadsafe(task.cancel)
        if (running or not task) and not is_the_workers(frame):
            raise asyncio.CancelledError

    def _report(self, ending: Ending, duration: float, is_last: bool) -> None:
        flush_output()
        with self._sending:
            self._send_progress()
            if isinstance(ending, Stopped):
                self._channel.send(Ended(None, ending.stack, duration, True))
            else:
                self._channel.send(Ended(ending, "", duration, is_last or self._is_stopped))

    def _send_progress(self) -> None:
        progress, self._progress = self._progress, None
        if progress:
            self._channel.send(Progressed(progress))

    def _keep_in_touch(self) -> None:
        while os.getppid() == self._parent:
            if self._has_progress.wait(_PARENT_CHECK_SECONDS):
                time.sleep(_PROGRESS_SECONDS)
                self._has_progress.clear()
                with self._sending, suppress(OSError):
                    self._send_progress()
        self._family.end_with_caller()  # nobody holds the job's claim now, so it must not go on


def _give_way() -> None:
    """So that jobs which compute do not make the worker's other jobs late.

    Outside a container, Linux shares the cores between sessions first, by a niceness of their own.
    """
    os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(os.nice(0)))


async def _first_of(*futures: "asyncio.Future[Any]") -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _leave(living: "asyncio.Task[None]", done: asyncio.Event) -> None:
    done.set()
    await asyncio.wait([living])
