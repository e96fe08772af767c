"""Jobs as the server stores them. lua/jobs/records.lua reads and writes the same shapes."""

from datetime import UTC, tzinfo
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from duetime._model.instants import to_local
from duetime._model.limits import StoredLimit
from duetime._model.records import Run
from duetime._model.redaction import Hidden
from duetime._model.rules import Route
from duetime._model.selectors import Order
from duetime._model.text import printable
from duetime._model.zones import UnknownZone, zone_named

Problem: TypeAlias = tuple[str, str, str]  # an error's type, message and traceback


class StoredRun(NamedTuple):
    """One that is not part of a backfill has False for its group and position."""

    rule_id: str
    window_start: int
    window_end: int
    group_id: str | bool
    position: str | bool
    tz: str | None = None
    is_quiet: bool = False

    def as_run(self) -> Run:
        return self._in_zone(zone_named(self.tz))

    def as_shown(self) -> Run:
        """A list of jobs must not fail for one whose zone this host lacks."""
        try:
            return self.as_run()
        except UnknownZone:
            return self._in_zone(UTC)

    def _in_zone(self, zone: tzinfo) -> Run:
        window = to_local(self.window_start, zone), to_local(self.window_end, zone)
        group_id = self.group_id if isinstance(self.group_id, str) else None
        return Run(*window, self.rule_id, group_id, not self.is_quiet)


class Extras(msgspec.Struct, omit_defaults=True, gc=False):
    """What most jobs do without. `size` is that of arguments which are kept apart.

    The last three take the place of the task's options. A duration of 0 stands for none.
    """

    expires: int | None = None
    meta: dict[str, str] | None = None
    key: str | None = None
    key_ttl: int | None = None
    limit: StoredLimit | None = None
    size: int | None = None
    run: StoredRun | None = None
    late_run: StoredRun | None = None  # the window that an `on_late` is called for
    order: str | None = None
    after_any: bool = False
    retries: int | None = None
    timeout: int | None = None
    give_up_after: int | None = None


class Record(msgspec.Struct, array_like=True, gc=False):
    due: int
    extras: Extras | None
    priority: int
    queue: str
    task: str
    payload: Raw


class Wait(msgspec.Struct, omit_defaults=True):
    """A sleep or a receive. lua/flow/waits.lua explains the fields."""

    kind: str
    name: str
    count: int
    millis: int | None = None
    began: int = 0
    ends_at: int | None = None


class StoredStep(msgspec.Struct, array_like=True, gc=False):
    """A finished call. `count` is how often one of its kind and name had come before.

    `took` is in ms. `outcome` is "done", "error" or "timeout", and says what `value` is.
    """

    finished: int
    kind: str
    name: str
    count: int
    took: int
    outcome: str
    value: Raw


class History(msgspec.Struct):
    """`due` is that of the latest attempt, and `first_due` is set if the record's no longer holds.

    `worker` and `claimed_at` are set while the job runs. A worker has put `limit`, `order` and
    `give_up_after` on the job.
    """

    due: int = 0
    failures: int = 0
    crashes: int = 0
    is_suspect: bool = False
    cancelled: bool = False
    stack: str | None = None
    worker: str | None = None
    claimed_at: int | None = None
    limit: StoredLimit | None = None
    progress: list[int | float] | None = None
    first_due: int | None = None
    order: str | None = None
    has_parents: bool = False
    has_steps: bool = False
    wait: Wait | None = None
    give_up_after: int | None = None


class State(msgspec.Struct, array_like=True):
    """lua/jobs/location.lua explains `location`. `attempts` counts those that have ended."""

    location: str
    attempts: int
    started: int | None
    finished: int | None
    history: History | None
    result: Raw


class TaskDeclaration(msgspec.Struct, omit_defaults=True):
    """What workers publish about a task, for scripts and for callers that lack its code.

    If it has aliases, `names` has its own name and then those.
    """

    queue: str
    priority: int
    expires: int | None = None
    limit: StoredLimit | None = None
    limit_per: str | None = None
    on_failure: Route | None = None
    give_up_after: int | None = None
    names: list[str] | None = None
    hidden: Hidden | None = None
    order: Order | None = None


class Fault(msgspec.Struct):
    """A script error that was contained. `subject` is an agenda item, a job or a chore."""

    subject: str
    error: str
    count: int

    def __str__(self) -> str:
        return printable(f"{self.subject.replace(chr(9), ' ')}: {self.error}")


pack = msgspec.msgpack.Encoder().encode
