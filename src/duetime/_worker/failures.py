"""What follows when an attempt raises, times out or loses its process."""

import logging
import traceback
from collections.abc import Sequence
from time import monotonic
from types import TracebackType
from weakref import WeakKeyDictionary
from zlib import crc32

from duetime._client.task import AnyTask
from duetime._model.control import Abort, Retry, Snooze, members_of, snooze_in
from duetime._model.durations import format_duration
from duetime._model.options import default_backoff
from duetime._model.redaction import hide
from duetime._model.text import indented, printable
from duetime._store.exchange import FAILS_IN_OWN_PROCESS_AT, Outcome
from duetime._store.stored import Problem
from duetime._worker.attempt import Attempt
from duetime._worker.log import logger
from duetime._worker.stacks import is_the_workers, stack_of_error, storable

_MESSAGE_CHARACTERS = 2000
_MOST_CAUSES = 8
_DOUBT_MILLIS = 100
_misfit_causes: WeakKeyDictionary[AnyTask, set[str]] = WeakKeyDictionary()


class UnusableArguments(Abort):
    """The stored arguments do not fit the task as it is now."""


class Misfit(UnusableArguments):
    """They fitted the task where the job was made, so another worker may have that version."""


def outcome_of_stop(attempt: Attempt, stack: str, frames: TracebackType | None = None) -> Outcome:
    """For an attempt that was told to stop. Only a timeout is its own fault."""
    if attempt.failure:
        return attempt.failure
    if not attempt.has_timed_out:
        return Outcome(attempt.job_id, "release")
    error = TimeoutError(f"the attempt timed out after {format_duration(attempt.timeout or 0)}")
    return outcome_of(attempt, error.with_traceback(frames), stack)


def note_unstored_result(attempt: Attempt, error: Exception) -> str:
    """Returns what to tell those who ask for the result."""
    problem = describe(error, secrets=attempt.secrets)
    _log(logging.ERROR, attempt, "is complete, but its result cannot be stored", problem)
    return f"its result cannot be stored: {problem[1]}"


def outcome_of_crash(attempt: Attempt, how: str) -> Outcome:
    problem = ("WorkerCrashed", how, "")
    is_final = attempt.history.crashes + 1 >= FAILS_IN_OWN_PROCESS_AT
    _log(logging.ERROR, attempt, "failed for good" if is_final else "has lost its process", problem)
    return Outcome(attempt.job_id, "crash", problem)


def outcome_of(attempt: Attempt, error: BaseException, stack: str = "") -> Outcome:
    if snooze := snooze_in(error):
        return Outcome(attempt.job_id, "snooze", None, *snooze.due)

    if isinstance(error, Misfit):
        return _outcome_of_misfit(attempt, error)

    described = describe(error, stack, attempt.secrets)
    wait = _wait_before_retry(attempt, error)
    if wait is None or _is_too_late(attempt, wait):
        _log(logging.ERROR, attempt, "failed for good", described, error)
        return Outcome(attempt.job_id, "fail", described)
    when = f"in {format_duration(wait)}" if wait > 0 else "now"
    _log(logging.WARNING, attempt, f"failed, and is retried {when}", described)
    return Outcome(attempt.job_id, "retry" if wait > 0 else "again", described, "d", wait)


def _outcome_of_misfit(attempt: Attempt, error: Misfit) -> Outcome:
    """Jobs with the same cause wait together. A cause may quote a value, so few are told apart."""
    problem = (UnusableArguments.__name__, describe(error, secrets=attempt.secrets)[1], "")
    causes, cause = (
        _misfit_causes.setdefault(attempt.task, set()),
        f"{crc32(problem[1].encode()):x}",
    )
    if cause not in causes and len(causes) < _MOST_CAUSES:
        causes.add(cause)
        _log(logging.WARNING, attempt, "waits for a worker that it fits", problem)
    return Outcome(attempt.job_id, "unfit", problem, cause=cause if cause in causes else "other")


def _is_too_late(attempt: Attempt, wait: int) -> bool:
    """In doubt it is not, since the server has the clock and the last word."""
    if not attempt.give_up_after:
        return False
    ran = (monotonic() - attempt.began) * 1000 - _DOUBT_MILLIS if attempt.began else 0
    return attempt.due + max(ran, 0) + max(wait, 0) > attempt.first_due + attempt.give_up_after


def _wait_before_retry(attempt: Attempt, error: BaseException) -> int | None:
    """A group is retried if each of its members would be."""
    settings, members = attempt.task._settings, members_of(error)
    if attempt.is_last or any(isinstance(each, Abort) for each in members):
        return None
    if attempt.journal and attempt.journal.is_final(error):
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
            described = describe(problem, secrets=attempt.secrets)
            _log(logging.ERROR, attempt, "has a backoff that raised", described, problem)
    return default_backoff(attempt.history.failures + 1)


def describe(error: BaseException, stack: str = "", secrets: Sequence[str] = ()) -> Problem:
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
        storable(hide(message, secrets), _MESSAGE_CHARACTERS),
        storable(hide(text, secrets)),
    )


def _own_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_next and is_the_workers(frames.tb_frame):
        frames = frames.tb_next
    return frames


def _format(error: BaseException, stack: str) -> str:
    if error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup):
        return "".join(traceback.format_exception(type(error), error, _own_frames(error)))
    head = stack and f"Traceback (most recent call last):\n{stack}"
    return head + "".join(traceback.format_exception_only(error))


def _log(
    level: int, attempt: Attempt, event: str, problem: Problem, error: BaseException | None = None
) -> None:
    """With `error`, the record has its traceback, as text and for trackers such as Sentry."""
    if not logger.isEnabledFor(level):
        return
    fields = {"job_id": attempt.job_id, "task": attempt.task.name, "attempt": attempt.number}
    arguments = (*fields.values(), event, printable(f"{problem[0]}: {problem[1]}"))
    # A tracker would send the exception's own text, and the values in its frames.
    exc_info = (
        None if error is None or attempt.secrets else (type(error), error, _own_frames(error))
    )
    message = "Job %s of %s, attempt %d, %s: %s"
    record = logger.makeRecord(
        logger.name, level, __file__, 0, message, arguments, exc_info, extra=fields
    )
    if error is not None:
        record.exc_text = indented(problem[2]).lstrip("\n")
    logger.handle(record)
