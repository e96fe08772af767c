"""Waiting for work to end."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from duetime._client.context import running_attempt
from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import DuetimeError
from duetime._store.overview import read_workers
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._client.core import Core

T = TypeVar("T")

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.2
_SILENT_SECONDS = 5


def wait_for(
    core: "Core", look: Callable[[], Operation[T | None]], timeout: Duration | None, what: str
) -> Operation[T]:
    """Look until there is something to see, overshooting by a tenth of the wait at most."""
    seconds = float("inf") if timeout is None else duration_millis(timeout, "timeout", None) / 1000
    began, has_checked = time.monotonic(), False
    while (found := (yield from look())) is None:
        if seconds > 0 and (attempt := running_attempt.get()) and not attempt.is_over:
            raise DuetimeError(
                f"A task must not wait for {what}: with every slot waiting, the workers would "
                "deadlock. Enqueue the next step with using(after=job), or raise Snooze."
            )
        waited = time.monotonic() - began
        if waited >= seconds:
            cause = yield from _standstill(core)
            raise TimeoutError(f"{what} has not ended after {max(seconds, 0):g} s{cause}")
        if waited >= _SILENT_SECONDS and not has_checked:
            has_checked = True
            if cause := (yield from _standstill(core)):
                logging.getLogger("duetime").warning("Still waiting for %s%s", what, cause)
        yield min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, seconds - waited)
    return found


def _standstill(core: "Core") -> Operation[str]:
    if core.is_under_harness:
        return ": under the harness, jobs run only in drain() and advance()"
    return "" if (yield from read_workers()) else ": no worker is running"
