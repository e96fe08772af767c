"""The options of apps, tasks and single jobs, checked once where they are given."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict

import msgspec

from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import Instant, instant_millis
from duetime._model.names import check_integer, check_known, check_name

Due: TypeAlias = tuple[Literal["d", "a"], int]  # a delay or an instant, in ms
ErrorTypes: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

NOW: Due = ("d", 0)
_LONGEST_BACKOFF_MS = 600_000
_META_BYTES = 4096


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


class _RoutingOptions(TypedDict, total=False):
    queue: str
    priority: int
    expires: Duration | None


class TaskOptions(_RoutingOptions, total=False):
    retries: int
    retry_on: ErrorTypes
    backoff: Duration | Callable[[int], Duration]


class JobOptions(_RoutingOptions, total=False):
    delay: Duration | None
    at: Instant | None
    meta: Mapping[str, str] | None


def default_backoff(failures: int) -> int:
    """At once, then about 1 s, 2 s, 4 s and so on."""
    if failures <= 1:
        return 0
    doubled = 1000 << min(failures - 2, 20)
    return round(min(doubled * random.uniform(0.85, 1.15), _LONGEST_BACKOFF_MS))


class Settings(msgspec.Struct, frozen=True):
    """Checked options. Durations are in ms."""

    queue: str = "default"
    priority: int = 0
    expires: int | None = None
    due: Due = NOW
    meta: dict[str, str] | None = None
    retries: int = 3
    retry_on: ErrorTypes = BaseException
    backoff: Callable[[int], int] | None = None

    def with_task_options(self, options: Mapping[str, Any]) -> "Settings":
        check_known(options, TaskOptions.__optional_keys__, "an option of a task")
        return msgspec.structs.replace(self, **_checked(options))

    def with_job_options(self, options: Mapping[str, Any]) -> "Settings":
        check_known(options, JobOptions.__optional_keys__, "an option of a job")
        changes = _checked(options)
        if "delay" in options or "at" in options:
            changes["due"] = parse_due(options.get("delay"), options.get("at"))
        return msgspec.structs.replace(self, **changes)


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
        return lambda attempt: duration_millis(value(attempt), "backoff", None)
    millis = duration_millis(value, "backoff")
    return lambda _attempt: millis


def _check_meta(value: object) -> dict[str, str] | None:
    try:
        meta = msgspec.convert(value, dict[str, str] | None)
        size = len(msgspec.msgpack.encode(meta))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"meta: give a dict of strings ({error}).") from None
    if size > _META_BYTES:
        raise InvalidInput(f"meta: it may take {_META_BYTES:,} bytes, not {size:,}.")
    return meta or None


_CHECKS: dict[str, Callable[[Any], object]] = {
    "queue": lambda value: check_name(value, "queue"),
    "priority": lambda value: check_integer(value, "priority", -100, 100),
    "expires": lambda value: None if value is None else duration_millis(value, "expires", 1),
    "meta": _check_meta,
    "retries": lambda value: check_integer(value, "retries", 0, 10**9),
    "retry_on": _check_retry_on,
    "backoff": _check_backoff,
}


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _CHECKS[name](value) for name, value in options.items() if name in _CHECKS}
