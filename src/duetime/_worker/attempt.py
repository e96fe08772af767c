"""One attempt at a job: what a worker knows of it while it runs, and how it can end."""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec

from duetime._client.context import JobContext
from duetime._client.core import Core
from duetime._client.job import Job, list_parents
from duetime._client.journal import Journal, Stored
from duetime._client.listing import Listing
from duetime._client.task import AnyTask
from duetime._model.payloads import Arguments
from duetime._model.redaction import Hidden, secrets_in
from duetime._store.exchange import Outcome
from duetime._store.stored import History, Record, State, StoredStep, pack

if TYPE_CHECKING:
    from duetime._worker.offloads import Offloads


class Stopped(msgspec.Struct):
    """The task has ended after it was told to stop. `stack` is where it was."""

    stack: str = ""
    frames: TracebackType | None = None


Ending: TypeAlias = bytes | Outcome | Stopped  # bytes are a packed result


class StepStore(Protocol):
    """stepping.py explains these."""

    def is_on_loop(self) -> bool: ...
    def store(self, attempt: "Attempt", step: bytes) -> Stored: ...
    def note(self, attempt: "Attempt", step: bytes) -> None: ...


class Host(Protocol):
    """The process that an attempt runs in."""

    state: Any

    @property
    def steps(self) -> "StepStore": ...
    def note_progress(self, attempt: "Attempt", progress: tuple[float, ...]) -> None: ...


class Attempt(msgspec.Struct, eq=False):
    job_id: str
    host: Host
    task: AnyTask
    record: Record
    past: State | None
    timeout: int | None = None
    arguments: Arguments = ((), {})
    cancelled: bool = False  # it has been told to stop
    has_timed_out: bool = False
    is_over: bool = False  # it has ended or has been given up, so nothing more is reported
    has_overdrawn: bool = False
    may_be_extended: bool = True
    began: float = 0  # by the monotonic clock
    duration: float = 0
    thread_id: int | None = None  # while a thread runs it
    offloads: "Offloads | None" = None
    interrupt: Callable[[], object] | None = None  # for what runs outside its own asyncio task
    has_process: bool = False  # of its own
    failure: Outcome | None = None  # if it has failed, and waits for a call that it gave up
    stored_steps: Sequence[StoredStep] = ()
    journal: Journal | None = None  # once it has made a call
    has_stepped: bool = False
    _context: JobContext | None = None
    _secrets: list[str] | None = None
    _values_searched: int = 0

    @property
    def context(self) -> JobContext:
        """Made on first use, since most jobs never ask."""
        if not self._context:
            self._context = JobContext(self)
        return self._context

    @property
    def core(self) -> Core:
        return self.task._core

    @property
    def task_name(self) -> str:
        return self.task.name

    @property
    def secrets(self) -> list[str]:
        """The texts to keep out of logs and errors."""
        if self._secrets is None:
            self._secrets = secrets_in(self.record.payload, self.task._signature.hidden)
        # Each log line asks, so a step's outcome is searched only once.
        if self.journal and (new := self.journal.values[(searched := self._values_searched) :]):
            in_steps = secrets_in(pack([None, *map(msgspec.Raw, new)]), Hidden())
            self._secrets = sorted({*self._secrets, *in_steps}, key=len, reverse=True)
            self._values_searched = searched + len(new)
        return self._secrets

    def drop_payload(self) -> None:
        """For large arguments, which would take their memory twice."""
        self._secrets = self.secrets
        self.record.payload = msgspec.Raw()

    @property
    def history(self) -> History:
        return (self.past and self.past.history) or History(self.record.due)

    @property
    def state(self) -> Any:
        return self.host.state

    @property
    def number(self) -> int:
        return self.past.attempts + 1 if self.past else 1

    @property
    def is_last(self) -> bool:
        own = self.record.extras.retries if self.record.extras else None
        return self.history.failures >= (self.task._settings.retries if own is None else own)

    @property
    def first_due(self) -> int:
        return self.history.first_due or self.record.due

    @property
    def give_up_after(self) -> int | None:
        """As the server has it: None if it has not been told, and 0 for never."""
        own = self.record.extras.give_up_after if self.record.extras else None
        return self.history.give_up_after if own is None else own

    @property
    def due(self) -> int:
        return self.history.due

    @property
    def has_abandoned_call(self) -> bool:
        return bool(self.offloads and self.offloads.has_abandoned_call)

    def list_parents(self) -> Listing[Job[Any]]:
        return list_parents(self.core, self.job_id, self.history.has_parents)

    def open_journal(self) -> Journal:
        if not self.journal:
            self.journal = Journal(self, self.stored_steps, not self.core.is_under_harness)
        return self.journal

    def is_on_loop(self) -> bool:
        return self.host.steps.is_on_loop()

    def store_step(self, step: bytes) -> Stored:
        self.has_stepped = True
        return self.host.steps.store(self, step)

    def note_step(self, step: bytes) -> None:
        self.has_stepped = True
        self.host.steps.note(self, step)

    def note_progress(self, progress: tuple[float, ...]) -> None:
        self.host.note_progress(self, progress)
