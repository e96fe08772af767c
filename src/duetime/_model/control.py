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
        cause = self.__cause__ or (None if self.__suppress_context__ else self.__context__)
        after = "" if cause is None else f" after {type(cause).__name__}: {cause}"
        return f"the task asked to be retried{after}"


class Snooze(Exception):
    """Run again after `delay`, or `at` a time. This is no failure, and uses no attempt."""

    def __init__(self, delay: Duration | None = None, at: Instant | None = None) -> None:
        super().__init__(delay, at)
        self.due = parse_due(delay, at)


class Abort(Exception):
    """Fail for good, whatever retries are left."""


class Suspend(BaseException):
    """Ends a task's run where it sleeps or waits for a signal. `except Exception` lets it pass."""


def is_no_failure(error: BaseException) -> bool:
    return all(isinstance(each, Snooze | Suspend) for each in members_of(error))


def members_of(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, as a `TaskGroup` raises it. Any other is its own one member."""
    members, groups = [], [error]
    for each in groups:  # it grows meanwhile
        if isinstance(each, BaseExceptionGroup):
            groups += each.exceptions
        else:
            members.append(each)
    return members


def snooze_in(error: BaseException) -> Snooze | None:
    """A group is a snooze if nothing in it is a failure."""
    members = members_of(error)
    snoozes = [each for each in members if isinstance(each, Snooze)]
    return snoozes[0] if len(snoozes) == len(members) else None
