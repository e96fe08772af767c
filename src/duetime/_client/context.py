"""The attempt that is running, as its task sees it."""

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import DuetimeError, InvalidInput, brief
from duetime._model.instants import to_datetime
from duetime._model.payloads import Arguments
from duetime._store.stored import Record

if TYPE_CHECKING:
    from duetime._client.core import Core
    from duetime._client.job import Job
    from duetime._client.journal import Journal
    from duetime._client.listing import Listing

P = ParamSpec("P")
R = TypeVar("R")


class RunningAttempt(Protocol):
    """What a worker provides for `current()`."""

    job_id: str
    record: Record
    cancelled: bool
    is_over: bool
    has_overdrawn: bool
    has_timed_out: bool
    arguments: Arguments

    @property
    def context(self) -> "JobContext": ...
    @property
    def core(self) -> "Core": ...
    @property
    def task_name(self) -> str: ...
    @property
    def secrets(self) -> list[str]: ...
    @property
    def state(self) -> Any: ...
    @property
    def number(self) -> int: ...
    @property
    def is_last(self) -> bool: ...
    @property
    def due(self) -> int: ...
    @property
    def first_due(self) -> int: ...
    def list_parents(self) -> "Listing[Job[Any]]": ...
    def open_journal(self) -> "Journal": ...
    def note_progress(self, progress: tuple[float, ...]) -> None: ...


class JobContext:
    """What `current()` returns."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt = attempt

    def __repr__(self) -> str:
        return f"<JobContext of job {self.job_id} of {self.task}, attempt {self.attempt}>"

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the job is, for `JobInfo.progress`. It does no I/O, so call it freely."""
        given = (done,) if total is None else (done, total)
        if not all(isinstance(each, int | float) and abs(each) < 2**53 for each in given):
            raise InvalidInput(f"progress: give numbers, not {brief(given)}.")
        self._attempt.note_progress(tuple(map(_plain_number, given)))

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function, and store what it returns. A later run gets that at once."""
        result: R = self._attempt.open_journal().step(name, function, args, kwargs)
        return result

    @overload
    def astep(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def astep(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, R]: ...
    def astep(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        """The async twin of `step`. The function may be async, or else must not block."""
        journal = self._attempt.open_journal()
        key = journal.next_key("step", name)
        return journal.pending(key, journal.astep(key, function, args, kwargs))

    def sleep(self, name: str, duration: Duration) -> None:
        """Give up the slot, and have the task run again from the top after this long."""
        self._wait("sleep", name, _millis(duration, "duration"))

    def asleep(self, name: str, duration: Duration) -> Coroutine[Any, Any, None]:
        """The async twin of `sleep`."""
        return self._await("sleep", name, _millis(duration, "duration"))

    def receive(self, name: str, timeout: Duration | None = None) -> Any:
        """The value of the next signal of this name. It waits as `sleep` does, and may time out."""
        return self._wait("receive", name, None if timeout is None else _millis(timeout, "timeout"))

    def areceive(self, name: str, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
        """The async twin of `receive`."""
        millis = None if timeout is None else _millis(timeout, "timeout")
        return self._await("receive", name, millis)

    def _wait(self, kind: str, name: str, millis: int | None) -> Any:
        journal = self._attempt.open_journal()
        return journal.wait_for(journal.next_key(kind, name), millis)

    def _await(self, kind: str, name: str, millis: int | None) -> Coroutine[Any, Any, Any]:
        journal = self._attempt.open_journal()
        key = journal.next_key(kind, name)
        return journal.pending(key, journal.await_for(key, millis))

    @property
    def parents(self) -> "Listing[Job[Any]]":
        """The jobs in its `after`, in that order."""
        return self._attempt.list_parents()

    @property
    def job_id(self) -> str:
        """The job's id, which is the same in every attempt."""
        return self._attempt.job_id

    @property
    def cancelled(self) -> bool:
        """Whether the job should stop, for a cancel, a timeout or a shutdown.

        A plain `def` in a thread cannot be interrupted, so a long one checks this.
        """
        return self._attempt.cancelled

    @property
    def state(self) -> Any:
        """What the app's lifespan yielded."""
        return self._attempt.state

    @property
    def task(self) -> str:
        """The task's name."""
        return self._attempt.task_name

    @property
    def args(self) -> list[Any]:
        """The positional arguments that the task is called with."""
        return list(self._attempt.arguments[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments that the task is called with."""
        return dict(self._attempt.arguments[1])

    @property
    def queue(self) -> str:
        """The job's queue."""
        return self._attempt.record.queue

    @property
    def attempt(self) -> int:
        """Counts from 1. An attempt that was lost with its worker counts too."""
        return self._attempt.number

    @property
    def is_last_attempt(self) -> bool:
        """Whether a failure now would be final."""
        return self._attempt.is_last

    @property
    def due_at(self) -> datetime:
        """When this attempt was due."""
        return to_datetime(self._attempt.due)

    @property
    def first_due_at(self) -> datetime:
        """When the first attempt was due. `job.retry()` starts afresh."""
        return to_datetime(self._attempt.first_due)

    @property
    def meta(self) -> dict[str, str]:
        """What was given as `meta` at enqueue."""
        extras = self._attempt.record.extras
        return (extras and extras.meta) or {}


def _millis(duration: Duration, name: str) -> int:
    """A time that has passed already counts as none."""
    return max(duration_millis(duration, name, None), 0)


def _plain_number(number: float) -> float:
    return int(number) if isinstance(number, int) else float(number)


running_attempt: ContextVar[RunningAttempt | None] = ContextVar("duetime_attempt", default=None)


def current() -> JobContext:
    """The context of the job that is running this code."""
    if attempt := running_attempt.get():
        return attempt.context
    raise DuetimeError("current() works only inside a task that a worker is running.")
