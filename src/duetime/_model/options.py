"""The options of apps, tasks and single jobs, checked once where they are given."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, Protocol, TypeAlias, TypedDict
from uuid import UUID

import msgspec

from duetime._model.callbacks import check_callback
from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import Instant, instant_millis
from duetime._model.limits import Limit, check_limits
from duetime._model.names import (
    check_choice,
    check_flag,
    check_integer,
    check_known,
    check_name,
    check_names,
)

Due: TypeAlias = tuple[Literal["d", "a"], int]  # a delay or an instant, in ms
ErrorTypes: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

NOW: Due = ("d", 0)
_LONGEST_BACKOFF_MS = 600_000
_META_BYTES = 4096
_LONGEST_KEY = 1000
_MOST_PARENTS = 1_000_000


@dataclass(frozen=True, slots=True)
class Retention:
    """How long ended jobs are kept. Failed jobs and the others each get `bytes`."""

    finished: Duration = "1h"
    failed: Duration = "14d"
    bytes: int = 256 * 2**20

    def __post_init__(self) -> None:
        self.limits()

    def limits(self) -> tuple[int, int, int]:
        """The two ages in ms, and the bytes."""
        return (
            duration_millis(self.finished, "finished"),
            duration_millis(self.failed, "failed"),
            check_integer(self.bytes, "bytes", 0, 2**50),
        )


class _Named(Protocol):
    name: str


class _Identified(Protocol):
    id: str


class _SharedOptions(TypedDict, total=False):
    queue: str
    priority: int
    expires: Duration | None
    limit: Limit | Sequence[Limit] | None
    retries: int
    timeout: Duration | None
    give_up_after: Duration | None


class TaskOptions(_SharedOptions, total=False):
    retry_on: ErrorTypes
    backoff: Duration | Callable[[int], Duration]
    process: bool
    on_failure: _Named | str | None
    ordered_by: str | None
    store_result: bool
    redact: Sequence[str]
    supplied: Sequence[str]
    aliases: Sequence[str]


class JobOptions(_SharedOptions, total=False):
    delay: Duration | None
    at: Instant | None
    after: _Identified | str | Iterable[_Identified | str] | None
    when: Literal["complete", "ended"]
    key: str | int | UUID | None
    key_ttl: Duration | None
    replace: bool
    meta: Mapping[str, str] | None


_ONLY_OF_TASKS = TaskOptions.__optional_keys__ - JobOptions.__optional_keys__
_FIELDS_OF_ONE_JOB = {
    "retries": "own_retries",
    "timeout": "own_timeout",
    "give_up_after": "give_up_after",
}
_FOR_CELERYS = {
    "acks_late": "leave it out: that always holds",
    "autoretry_for": "use retry_on",
    "bind": "leave it out, drop `self`, and use current()",
    "countdown": "use delay",
    "default_retry_delay": "use backoff",
    "eta": "use at",
    "ignore_result": "use store_result=False",
    "max_retries": "use retries",
    "rate_limit": "use limit=Limit(rate=...)",
    "retry_backoff": "use backoff, or leave it out: by default the waits double",
    "soft_time_limit": "use timeout",
    "time_limit": "use timeout",
}


def check_options(options: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in options:
        if name not in known and name in _FOR_CELERYS:
            raise InvalidInput(f"{name!r} is an option of Celery. Here, {_FOR_CELERYS[name]}.")
    check_known(options, known, f"an option of a {kind}")


def default_backoff(failures: int) -> int:
    """At once, then about 1 s, 2 s, 4 s and so on."""
    if failures <= 1:
        return 0
    doubled = 1000 << min(failures - 2, 20)
    return round(min(doubled * random.uniform(0.85, 1.15), _LONGEST_BACKOFF_MS))


class Settings(msgspec.Struct, frozen=True):
    """Checked options. Durations are in ms.

    `own_retries` and `own_timeout` are those of one job. There, and in `give_up_after`, a duration
    of 0 lifts the task's.
    """

    queue: str = "default"
    priority: int = 0
    expires: int | None = None
    due: Due = NOW
    meta: dict[str, str] | None = None
    limit: tuple[Limit, ...] = ()
    is_limit_the_tasks: bool = True
    after: tuple[str, ...] = ()
    when: str = "complete"
    ordered_by: str | None = None
    key: str | None = None
    key_ttl: int | None = None
    replace: bool = False
    timeout: int | None = None
    process: bool = False
    on_failure: str | None = None
    retries: int = 3
    retry_on: ErrorTypes = BaseException
    backoff: Callable[[int], int] | None = None
    own_retries: int | None = None
    own_timeout: int | None = None
    give_up_after: int | None = None
    store_result: bool = True
    redact: tuple[str, ...] = ()
    supplied: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()

    @property
    def limit_per(self) -> str | None:
        return self.limit[-1].per if self.limit else None

    def with_task_options(self, options: Mapping[str, Any]) -> "Settings":
        check_options(options, TaskOptions.__optional_keys__, "task")
        changes = _checked(options)
        changes["redact"] = (*self.redact, *changes.get("redact", ()))  # a default is never lifted
        return msgspec.structs.replace(self, **changes)

    def with_job_options(self, options: Mapping[str, Any]) -> "Settings":
        if misplaced := _ONLY_OF_TASKS.intersection(options):
            raise InvalidInput(
                f"{min(misplaced)!r} is not an option of a job. Give it to @app.task."
            )
        check_options(options, JobOptions.__optional_keys__, "job")
        changes = _checked(options)
        for name, field in _FIELDS_OF_ONE_JOB.items():
            if name in changes:
                changes[field] = changes.pop(name) or 0
        if "delay" in options or "at" in options:
            changes["due"] = parse_due(options.get("delay"), options.get("at"))
        if "limit" in changes:
            changes["is_limit_the_tasks"] = self.is_limit_the_tasks and not changes["limit"]
            changes["limit"] = changes["limit"] or self.limit
        settings = msgspec.structs.replace(self, **changes)
        if (settings.replace or settings.key_ttl) and settings.key is None:
            raise InvalidInput("replace and key_ttl go with a key. Give key=... too.")
        if settings.replace and settings.after:
            raise InvalidInput("Give either replace or after, not both.")
        return settings


def parse_due(delay: object, at: object) -> Due:
    if at is None:
        return NOW if delay is None else ("d", duration_millis(delay, "delay", None))
    if delay is not None:
        raise InvalidInput("Give either delay or at, not both.")
    return ("a", instant_millis(at, "at"))


def _check_retry_on(value: Any) -> ErrorTypes:
    types = tuple(value) if isinstance(value, tuple | list | set) else (value,)
    if all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        return types
    raise InvalidInput(f"retry_on: give an exception class or a tuple of them, not {brief(value)}.")


def _check_backoff(value: object) -> Callable[[int], int]:
    if callable(value):
        function = check_callback(value, "backoff", "the attempt's number")
        return lambda attempt: duration_millis(function(attempt), "backoff", None)
    millis = duration_millis(value, "backoff")
    return lambda _attempt: millis


def check_meta(value: object) -> dict[str, str] | None:
    try:
        meta = msgspec.convert(value, dict[str, str] | None)
        size = len(msgspec.msgpack.encode(meta))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"meta: give a dict of strings ({error}).") from None
    if size > _META_BYTES:
        raise InvalidInput(f"meta: it may take {_META_BYTES:,} bytes, not {size:,}.")
    return meta or None


def check_key(value: object) -> str:
    is_number = type(value) is int and abs(value) < 10**100
    key = str(value) if is_number or isinstance(value, UUID) else value
    if isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY:
        return key.encode(errors="backslashreplace").decode()
    raise InvalidInput(f"key: give 1 to {_LONGEST_KEY:,} characters, not {brief(value)}.")


def _check_after(value: Any) -> tuple[str, ...]:
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    parents = [] if value is None else [value] if is_one else islice(value, _MOST_PARENTS + 1)
    ids = [getattr(parent, "id", parent) for parent in parents]
    if len(ids) > _MOST_PARENTS:
        raise InvalidInput(f"after: a job may wait for {_MOST_PARENTS:,} others at most.")
    if not all(isinstance(each, str) and each.isprintable() and len(each) < 100 for each in ids):
        raise InvalidInput(f"after: give a job, its id, or a list of such, not {brief(value)}.")
    return tuple(dict.fromkeys(ids))


def _check_handler(value: object) -> str:
    if callable(value) and not hasattr(value, "name"):
        raise InvalidInput(f"on_failure: give a task, not {brief(value)}. Declare it as one.")
    return check_name(getattr(value, "name", value), "on_failure")


def _optional(check: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda value: None if value is None else check(value)


_CHECKS: dict[str, Callable[[Any], object]] = {
    "queue": lambda value: check_name(value, "queue"),
    "priority": lambda value: check_integer(value, "priority", -100, 100),
    "expires": _optional(lambda value: duration_millis(value, "expires", 1)),
    "timeout": _optional(lambda value: duration_millis(value, "timeout", 1)),
    "process": lambda value: check_flag(value, "process"),
    "on_failure": _optional(_check_handler),
    "limit": check_limits,
    "ordered_by": _optional(lambda value: check_name(value, "ordered_by")),
    "when": lambda value: check_choice(value, "when", ("complete", "ended")),
    "after": _check_after,
    "key": _optional(check_key),
    "key_ttl": _optional(lambda value: duration_millis(value, "key_ttl")),
    "replace": lambda value: check_flag(value, "replace"),
    "meta": check_meta,
    "retries": lambda value: check_integer(value, "retries", 0, 10**9),
    "retry_on": _check_retry_on,
    "backoff": _check_backoff,
    "give_up_after": _optional(lambda value: duration_millis(value, "give_up_after", 1)),
    "store_result": lambda value: check_flag(value, "store_result"),
    "redact": lambda value: check_names(value, "redact"),
    "supplied": lambda value: check_names(value, "supplied"),
    "aliases": lambda value: check_names(value, "aliases"),
}


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _CHECKS[name](value) for name, value in options.items() if name in _CHECKS}
