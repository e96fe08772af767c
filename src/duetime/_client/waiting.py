"""Waiting for work to end."""

import time
from collections.abc import Callable
from typing import TypeVar

from duetime._client.context import running_job
from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import DuetimeError
from duetime._store.requests import Operation

T = TypeVar("T")

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.2


def wait_for(
    look: Callable[[], Operation[T | None]], timeout: Duration | None, what: str
) -> Operation[T]:
    """Look until there is something to see, overshooting by a tenth of the wait at most."""
    seconds = float("inf") if timeout is None else duration_millis(timeout, "timeout", None) / 1000
    began = time.monotonic()
    while (found := (yield from look())) is None:
        if seconds > 0 and (context := running_job.get()) and not context._is_over:
            raise DuetimeError(
                f"A task must not wait for {what}: with every slot waiting, the workers would "
                "deadlock. Enqueue the next step with using(after=job), or raise Snooze."
            )
        waited = time.monotonic() - began
        if waited >= seconds:
            raise TimeoutError(f"{what} has not ended after {max(seconds, 0):g} s")
        yield min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, seconds - waited)
    return found
