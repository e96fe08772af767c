"""What a task raises to say what happens next."""

from duetime._model.durations import Duration, duration_millis
from duetime._model.instants import Instant
from duetime._model.options import parse_due


class Retry(Exception):
    """Fail this attempt. With `delay`, wait that long before the next one."""

    def __init__(self, delay: Duration | None = None) -> None:
        super().__init__(delay)
        self.delay_millis = None if delay is None else duration_millis(delay, "delay", None)

    def __str__(self) -> str:
        return "the task asked to be retried"


class Snooze(Exception):
    """Run again after `delay`, or `at` a time. This is no failure, and uses no attempt."""

    def __init__(self, delay: Duration | None = None, at: Instant | None = None) -> None:
        super().__init__(delay, at)
        self.due = parse_due(delay, at)


class Abort(Exception):
    """Fail for good, whatever retries are left."""
