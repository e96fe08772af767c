"""What follows when an attempt raises, times out or loses its process."""

import logging
import traceback
from weakref import WeakKeyDictionary
from zlib import crc32

from duetime._client.task import AnyTask
from duetime._model.control import Abort, Retry, Snooze, members_of, snooze_in
from duetime._model.durations import format_duration
from duetime._model.options import default_backoff
from duetime._model.text import indented, printable
from duetime._store.exchange import FAILS_IN_OWN_PROCESS_AT, Outcome
from duetime._store.stored import Problem
from duetime._worker.attempt import Attempt
from duetime._worker.log import logger
from duetime._worker.stacks import is_the_workers, stack_of_error, storable

_MESSAGE_CHARACTERS = 2000
_MOST_CAUSES = 8
_misfit_causes: WeakKeyDictionary[AnyTask, set[str]] = WeakKeyDictionary()


class UnusableArguments(Abort):
    """The stored arguments do not fit the task as it is now."""


class Misfit(UnusableArguments):
    """They fitted the task where the job was made, so another worker may have that version."""


class UnusableResult(Abort):
    """The task ran, but what it returned cannot be kept."""


def outcome_of_stop(attempt: Attempt, stack: str) -> Outcome:
    """For an attempt that was told to stop. Only a timeout is its own fault."""
    if attempt.failure:
        return attempt.failure
    if not attempt.has_timed_out:
        return Outcome(attempt.job_id, "release")
    timeout = format_duration(attempt.task._settings.timeout or 0)
    return outcome_of(attempt, TimeoutError(f"the attempt timed out after {timeout}"), stack)


def outcome_of_crash(attempt: Attempt, how: str) -> Outcome:
    problem = ("WorkerCrashed", how, "")
    is_final = attempt.history.crashes + 1 >= FAILS_IN_OWN_PROCESS_AT
    _log(
        logging.ERROR,
        attempt,
        "failed for good" if is_final else "has lost its process",
        problem,
        "",
    )
    return Outcome(attempt.job_id, "crash", problem)


def outcome_of(attempt: Attempt, error: BaseException, stack: str = "") -> Outcome:
    if snooze := snooze_in(error):
        return Outcome(attempt.job_id, "snooze", None, *snooze.due)

    if isinstance(error, Misfit):
        return _outcome_of_misfit(attempt, error)

    described = describe(error, stack)
    wait = _wait_before_retry(attempt, error)
    if wait is None:
        _log(logging.ERROR, attempt, "failed for good", described, indented(described[2]))
        return Outcome(attempt.job_id, "fail", described)
    when = f"in {format_duration(wait)}" if wait > 0 else "now"
    _log(logging.WARNING, attempt, f"failed, and is retried {when}", described, "")
    return Outcome(attempt.job_id, "retry" if wait > 0 else "again", described, "d", wait)


def _outcome_of_misfit(attempt: Attempt, error: Misfit) -> Outcome:
    """Jobs with the same cause wait together. A cause may quote a value, so few are told apart."""
    problem = (UnusableArguments.__name__, storable(str(error), _MESSAGE_CHARACTERS), "")
    causes, cause = (
        _misfit_causes.setdefault(attempt.task, set()),
        f"{crc32(problem[1].encode()):x}",
    )
    if cause not in causes and len(causes) < _MOST_CAUSES:
        causes.add(cause)
        _log(logging.WARNING, attempt, "waits for a worker that it fits", problem, "")
    return Outcome(attempt.job_id, "unfit", problem, cause=cause if cause in causes else "other")


def _wait_before_retry(attempt: Attempt, error: BaseException) -> int | None:
    """A group is retried if each of its members would be."""
    settings, members = attempt.task._settings, members_of(error)
    if attempt.is_last or any(isinstance(each, Abort) for each in members):
        return None
    retried = (Retry, Snooze, settings.retry_on)
    if not (isinstance(error, retried) or all(isinstance(each, retried) for each in members)):
        return None
    delays = [each.delay_millis for each in members if isinstance(each, Retry)]
    if asked := [delay for delay in delays if delay is not None]:
        return max(asked)
    if settings.backoff:
        try:
            return settings.backoff(attempt.number)
        except BaseException as problem:
            _log(logging.ERROR, attempt, "has a backoff that raised", describe(problem), "")
    return default_backoff(attempt.history.failures + 1)


def describe(error: BaseException, stack: str = "") -> Problem:
    """Its type, message and traceback, whatever the exception does when it is looked at."""
    members = members_of(error)
    named = members[0] if len(members) == 1 else error
    try:
        message = str(named)
    except BaseException:
        message = "<its __str__ raised>"
    stack = stack or stack_of_error(error)
    try:
        text = _format(error, stack)
    except BaseException:
        text = stack
    return (
        storable(type(named).__name__, _MESSAGE_CHARACTERS),
        storable(message, _MESSAGE_CHARACTERS),
        storable(text),
    )


def _format(error: BaseException, stack: str) -> str:
    if error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup):
        frames = error.__traceback__
        while frames and frames.tb_next and is_the_workers(frames.tb_frame):
            frames = frames.tb_next
        return "".join(traceback.format_exception(type(error), error, frames))
    head = stack and f"Traceback (most recent call last):\n{stack}"
    return head + "".join(traceback.format_exception_only(error))


def _log(level: int, attempt: Attempt, event: str, error: Problem, more: str) -> None:
    if logger.isEnabledFor(level):
        cause = printable(f"{error[0]}: {error[1]}")
        message = "Job %s of %s, attempt %d, %s: %s%s"
        task = attempt.record.task
        logger.log(level, message, attempt.job_id, task, attempt.number, event, cause, more)
