"""A thread that notices when the event loop is blocked or starved, and by what."""

import asyncio
import gc
import threading
import time
from contextlib import suppress
from contextvars import Context

from duetime._client.context import running_attempt
from duetime._model.text import indented
from duetime._worker.attempt import Attempt
from duetime._worker.computing import ComputingWatch
from duetime._worker.executor import Executor
from duetime._worker.log import logger
from duetime._worker.stacks import stack_of_thread
from duetime._worker.supervision import Block, Supervision

_LOOK_SECONDS = 0.25
_BLOCKED_AFTER_SECONDS = 0.7
_WARN_AGAIN_SECONDS = 60


class Watchdog:
    def __init__(self, executor: Executor, supervision: Supervision) -> None:
        self._executor, self._supervision = executor, supervision
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._asked_at: float | None = None
        self._lag = 0.0
        self._blocker: tuple[Attempt | None, float] | None = None  # and since when
        self._computing = ComputingWatch()
        self._warned_at: dict[str | None, float] = {}
        self._stopped = threading.Event()
        supervision.board.pulse()  # the first job may take the GIL and keep it
        threading.Thread(target=self._run, name="duetime-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def run_once(self) -> None:
        self._supervision.board.pulse()
        asked_at, now = self._asked_at, time.monotonic()
        self._look_for_computing(self._lag if asked_at is None else now - asked_at)
        if asked_at is None:
            if self._blocker:
                self._blocker = None
                self._supervision.on_blocked(None)
            self._lag = 0
            self._asked_at = now
            self._loop.call_soon_threadsafe(self._answer, now)
        elif now - asked_at > _BLOCKED_AFTER_SECONDS:
            self._look_for_blocker(asked_at)

    def _answer(self, asked_at: float) -> None:
        self._lag, self._asked_at = time.monotonic() - asked_at, None

    def _look_for_blocker(self, asked_at: float) -> None:
        task = asyncio.current_task(self._loop)
        attempt = task and _attempt_of(task)
        if attempt not in self._executor.running:
            attempt = None
        # A loop that is only slow, or waits for the GIL, is elsewhere at the next look.
        if not (self._blocker and self._blocker[0] is attempt):
            since = time.monotonic() if self._blocker else asked_at
            watch = self._executor.stopper.watches.get(attempt) if attempt else None
            if attempt and watch and (since < watch.deadline or not self._blocker):
                attempt.may_be_extended = False  # the time has gone to itself
            self._blocker = attempt, since
            return
        if not attempt and self._computing.task:
            return
        stack, name = stack_of_thread(self._loop_thread), attempt.record.task if attempt else None
        self._warn(
            name,
            "%s is blocking the event loop, and so every other job of this process. "
            "Await there, or make the task a plain `def`. It is at:%s",
            f"Task {name} (job {attempt.job_id})" if attempt else "Something",
            indented(stack),
        )
        self._supervision.on_blocked(Block(attempt, time.monotonic() - self._blocker[1], stack))

    def _look_for_computing(self, lag: float) -> None:
        self._computing.look(lag, self._executor.running.copy() if lag else ())
        if task := self._computing.task:
            self._warn(
                task,
                "Task %s computes in threads, which makes the other jobs of this process late. "
                "Give it process=True.",
                task,
            )

    def _warn(self, task: str | None, message: str, *arguments: object) -> None:
        if time.monotonic() > self._warned_at.get(task, float("-inf")) + _WARN_AGAIN_SECONDS:
            self._warned_at[task] = time.monotonic()
            logger.warning(message, *arguments)

    def _run(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while not self._stopped.wait(_LOOK_SECONDS):
                self.run_once()
        self._supervision.board.pulse(is_watching=False)


def _attempt_of(task: "asyncio.Task[object]") -> Attempt | None:
    """Also for a task that a job has started. `Task.get_context` is new in Python 3.12."""
    contexts = (each for each in gc.get_referents(task) if isinstance(each, Context))
    attempt = next(contexts, Context()).get(running_attempt)
    return attempt if isinstance(attempt, Attempt) else None
