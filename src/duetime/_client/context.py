"""The attempt that is running, as its task sees it."""

from concurrent.futures import Future
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from duetime._model.errors import DuetimeError, InvalidInput, brief
from duetime._model.instants import to_datetime
from duetime._store.stored import Record, State

if TYPE_CHECKING:
    from duetime._client.task import AnyTask


class _Host(Protocol):
    state: Any

    def note_progress(self, job: "JobContext", progress: tuple[float, ...]) -> None: ...


class JobContext(msgspec.Struct, eq=False):
    """What `current()` returns.

    `cancelled` turns true when the job should stop, for a cancel, a timeout or a shutdown. A plain
    `def` cannot be interrupted, so a long one checks it.
    """

    job_id: str
    _host: _Host
    _task: "AnyTask"
    _record: Record
    _past: State | None
    cancelled: bool = False
    _has_timed_out: bool = False
    _is_over: bool = False
    _may_be_extended: bool = True
    _awaited: "Future[Any] | None" = None  # the coroutine that its thread waits for
    _duration: float = 0

    def __repr__(self) -> str:
        return f"<JobContext of job {self.job_id} of {self.task}, attempt {self.attempt}>"

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the job is, for `JobInfo.progress`. It does no I/O, so call it freely."""
        given = (done,) if total is None else (done, total)
        if not all(isinstance(each, int | float) and abs(each) < 2**53 for each in given):
            raise InvalidInput(f"progress: give numbers, not {brief(given)}.")
        self._host.note_progress(self, tuple(map(_plain_number, given)))

    @property
    def state(self) -> Any:
        """What the app's lifespan yielded."""
        return self._host.state

    @property
    def task(self) -> str:
        """The task's name."""
        return self._record.task

    @property
    def attempt(self) -> int:
        """Counts from 1. An attempt that was lost with its worker counts too."""
        return self._past.attempts + 1 if self._past else 1

    @property
    def is_last_attempt(self) -> bool:
        """Whether a failure now would be final."""
        return self._failures >= self._task._settings.retries

    @property
    def due_at(self) -> datetime:
        """When this attempt was due."""
        history = self._past and self._past.history
        return to_datetime(history.due if history else self._record.due)

    @property
    def meta(self) -> dict[str, str]:
        """What was given as `meta` at enqueue."""
        return (self._record.extras and self._record.extras.meta) or {}

    @property
    def _failures(self) -> int:
        return self._past.history.failures if self._past and self._past.history else 0


def _plain_number(number: float) -> float:
    return int(number) if isinstance(number, int) else float(number)


running_job: ContextVar[JobContext | None] = ContextVar("duetime_job", default=None)


def running_job_id() -> str | None:
    job = running_job.get()
    return job.job_id if job else None


def current() -> JobContext:
    """The context of the job that is running this code."""
    if context := running_job.get():
        return context
    raise DuetimeError("current() works only inside a task that a worker is running.")
