"""A thread that notices when the event loop is blocked, and by what."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from duetime._client.context import JobContext
from duetime._worker.executor import Executor
from duetime._worker.log import logger
from duetime._worker.stopping import STUCK_AFTER_SECONDS

_LOOK_SECONDS = 0.25
_BLOCKED_AFTER_SECONDS = 0.7
_WARN_AGAIN_SECONDS = 60


class Watchdog:
    """`on_overrun` gets a job that is blocking the loop well past its own timeout."""

    def __init__(self, executor: Executor, on_overrun: Callable[[JobContext], None]) -> None:
        self._executor, self._on_overrun = executor, on_overrun
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._asked_at: float | None = None
        self._warned_at: dict[str | None, float] = {}
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="duetime-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def run_once(self) -> None:
        asked_at = self._asked_at
        if asked_at is None:
            if self._executor.running:
                self._asked_at = time.monotonic()
                self._loop.call_soon_threadsafe(self._answer)
        elif time.monotonic() - asked_at > _BLOCKED_AFTER_SECONDS and (
            task := asyncio.current_task(self._loop)
        ):
            job = next(
                (job for job, its in self._executor.running.copy().items() if its is task), None
            )
            self._warn(job)
            if job:
                job._may_be_extended = False
            watch = job and self._executor.stopper.watches.get(job)
            if job and watch and time.monotonic() > watch.deadline + STUCK_AFTER_SECONDS:
                self._on_overrun(job)

    def _answer(self) -> None:
        self._asked_at = None

    def _warn(self, job: JobContext | None) -> None:
        name = job.task if job else None
        if time.monotonic() > self._warned_at.get(name, float("-inf")) + _WARN_AGAIN_SECONDS:
            self._warned_at[name] = time.monotonic()
            frame = sys._current_frames()[self._loop_thread]
            logger.warning(
                "%s is blocking the event loop, and so every other job of this process, at %s:%d. "
                "Await there, or make the task a plain `def`.",
                f"Task {name} (job {job.job_id})" if job else "A coroutine",
                frame.f_code.co_filename,
                frame.f_lineno,
            )

    def _run(self) -> None:
        with suppress(RuntimeError, KeyError):  # the loop or its thread has ended
            while not self._stopped.wait(_LOOK_SECONDS):
                self.run_once()
