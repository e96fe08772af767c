"""What follows when an attempt raises."""

import logging
import traceback
from types import TracebackType
from typing import cast

from duetime._client.context import JobContext
from duetime._model.control import Abort, Retry, Snooze
from duetime._model.durations import format_duration
from duetime._model.options import default_backoff
from duetime._model.text import indented, printable
from duetime._store.exchange import Outcome
from duetime._store.stored import Problem
from duetime._worker.log import logger

_MESSAGE_CHARACTERS = 2000
_TRACEBACK_CHARACTERS = 16_000
_STACKS_KEPT = 200
_stacks: dict[tuple[tuple[str, int, int], ...], str] = {}


class UnusableArguments(Abort):
    """The stored arguments do not fit the task as it is now."""


class UnusableResult(Abort):
    """The task ran, but what it returned cannot be kept."""


def timed_out(job: JobContext) -> TimeoutError:
    timeout = format_duration(job._task._settings.timeout or 0)
    return TimeoutError(f"the attempt timed out after {timeout}")


def outcome_of(job: JobContext, error: BaseException) -> Outcome:
    if isinstance(error, Snooze):
        return Outcome(job.job_id, "snooze", None, *error.due)

    described = describe(error)
    wait = _wait_before_retry(job, error)
    if wait is None:
        _log(logging.ERROR, job, "failed for good", described, indented(described[2]))
        return Outcome(job.job_id, "fail", described)
    when = f"in {format_duration(wait)}" if wait > 0 else "now"
    _log(logging.WARNING, job, f"failed, and is retried {when}", described, "")
    return Outcome(job.job_id, "retry" if wait > 0 else "again", described, "d", wait)


def _wait_before_retry(job: JobContext, error: BaseException) -> int | None:
    settings = job._task._settings
    if job.is_last_attempt or isinstance(error, Abort):
        return None
    if isinstance(error, Retry):
        if error.delay_millis is not None:
            return error.delay_millis
    elif not isinstance(error, settings.retry_on):
        return None
    if settings.backoff:
        try:
            return settings.backoff(job.attempt)
        except BaseException as problem:
            _log(logging.ERROR, job, "has a backoff that raised", describe(problem), "")
    return default_backoff(job._failures + 1)


def describe(error: BaseException) -> Problem:
    """Its type, message and traceback, whatever the exception does when it is looked at."""
    own_frames = error.__traceback__
    while own_frames and own_frames.tb_next and _is_the_workers(own_frames):
        own_frames = own_frames.tb_next
    try:
        message = str(error)
    except BaseException:
        message = "<its __str__ raised>"
    try:
        lines = _format(error, own_frames)
    except BaseException:
        lines = traceback.format_tb(own_frames)
    return (
        _storable(type(error).__name__, _MESSAGE_CHARACTERS),
        _storable(message, _MESSAGE_CHARACTERS),
        _storable("".join(lines), _TRACEBACK_CHARACTERS),
    )


def _is_the_workers(step: TracebackType) -> bool:
    return step.tb_frame.f_globals.get("__package__") == __package__


def _format(error: BaseException, frames: TracebackType | None) -> list[str]:
    """Formatting frames takes longer than a retry, and failures repeat, so that part is kept."""
    if error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup) or not frames:
        return traceback.format_exception(type(error), error, frames)
    path, step = [], cast(TracebackType | None, frames)
    while step:
        path.append((step.tb_frame.f_code.co_filename, step.tb_lineno, step.tb_lasti))
        step = step.tb_next
    if (stack := _stacks.get(key := tuple(path))) is None:
        if len(_stacks) >= _STACKS_KEPT:
            _stacks.clear()
        stack = _stacks[key] = "".join(traceback.format_tb(frames))
    return ["Traceback (most recent call last):\n", stack, *traceback.format_exception_only(error)]


def _storable(text: str, longest: int) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]} [...] {text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _log(level: int, job: JobContext, event: str, error: Problem, more: str) -> None:
    if logger.isEnabledFor(level):
        cause = printable(f"{error[0]}: {error[1]}")
        message = "Job %s of %s, attempt %d, %s: %s%s"
        logger.log(level, message, job.job_id, job.task, job.attempt, event, cause, more)
