"""Calling a task: from its stored arguments to its packed result, or another ending."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, ExitStack
from time import monotonic
from types import CoroutineType
from typing import Any, TypeAlias

from msgspec import Raw

from duetime._client.context import JobContext, running_attempt
from duetime._model.codec import NIL
from duetime._model.fidelity import Unfit
from duetime._model.limits import StoredLimit
from duetime._model.signature import Arguments, is_by_name
from duetime._store.exchange import Outcome
from duetime._worker.attempt import Attempt, Ending, Stopped
from duetime._worker.failures import Misfit, UnusableArguments, UnusableResult, outcome_of
from duetime._worker.stacks import stack_of_error

Layers: TypeAlias = Sequence[Callable[[JobContext], AbstractContextManager[None]]]
# Runs a coroutine on the process's loop, for a caller that is not on it.
Awaiter: TypeAlias = Callable[[Attempt, Coroutine[Any, Any, Any]], Any]


class _NeedsLimit(Exception):
    """The job was made without its task's code, so it has no permit. It goes back for one."""

    def __init__(self, limit: StoredLimit) -> None:
        self.limit = limit


def _prepare(attempt: Attempt) -> Arguments:
    """Each attempt gets arguments of its own."""
    running_attempt.set(attempt)
    task, record = attempt.task, attempt.record
    extras = record.extras
    try:
        if extras and (run := extras.run or extras.late_run):
            params = task._signature.decode_params(record.payload)
            arguments: Arguments = (
                [run.as_run()] if task._signature.takes_run(params) else [],
                params,
            )
        else:
            arguments = task._signature.decode(record.payload)
        if task._signature.may_drop_fields:
            task._signature.check_none_dropped(record.payload, arguments)
    except (Unfit, ValueError) as error:
        may_fit_another = isinstance(error, Unfit) and not is_by_name(record.payload)
        kind = Misfit if may_fit_another else UnusableArguments
        raise kind(f"the arguments cannot be rebuilt: {error}") from None
    if extras and extras.size:
        record.payload = Raw()  # or it would take its memory twice
    if task._limit and not ((extras and extras.limit) or attempt.history.limit):
        raise _NeedsLimit(task._limit._replace(value=task._limit_value(*arguments)))
    return arguments


def _enter(attempt: Attempt, layers: Layers, stack: ExitStack) -> None:
    for layer in layers:
        stack.enter_context(layer(attempt.context))


def _after_return(attempt: Attempt, value: object) -> Ending:
    if attempt.cancelled:  # it may have seen that, and returned with its work half done
        return Stopped()
    codec = attempt.task._signature.result
    if value is None and type(None) in codec.safe_types:
        return NIL
    try:
        return codec.encode(value)
    except Exception as error:
        return outcome_of(attempt, UnusableResult(f"the result cannot be stored: {error}"))


def after_error(attempt: Attempt, error: BaseException) -> Ending:
    if isinstance(error, _NeedsLimit):
        return Outcome(attempt.job_id, "limit", limit=error.limit)
    return Stopped(stack_of_error(error)) if attempt.cancelled else outcome_of(attempt, error)


def not_started(attempt: Attempt) -> Ending:
    """For an attempt that was told to stop before it began."""
    return Stopped() if attempt.has_timed_out else Outcome(attempt.job_id, "decline")


async def call_coroutine(
    attempt: Attempt, layers: Layers, on_end: Callable[[Attempt, Ending], None]
) -> None:
    if attempt.cancelled or attempt.is_over:
        return on_end(attempt, not_started(attempt))
    began = monotonic()
    try:
        args, kwargs = _prepare(attempt)
        if layers:
            value = None
            with ExitStack() as stack:
                _enter(attempt, layers, stack)
                value = await attempt.task._function(*args, **kwargs)
        else:
            value = await attempt.task._function(*args, **kwargs)
        ending = _after_return(attempt, value)
    except BaseException as error:
        ending = after_error(attempt, error)
    attempt.duration = monotonic() - began
    return on_end(attempt, ending)


def _call(attempt: Attempt, arguments: Arguments, awaiter: Awaiter) -> Any:
    value = attempt.task._function(*arguments[0], **arguments[1])
    # An `async def` behind a plain decorator returns a coroutine.
    return awaiter(attempt, value) if type(value) is CoroutineType else value


def call_function(attempt: Attempt, layers: Layers, awaiter: Awaiter) -> Ending:
    if attempt.cancelled:
        return not_started(attempt)
    began = monotonic()
    try:
        arguments = _prepare(attempt)
        if not layers:
            return _after_return(attempt, _call(attempt, arguments, awaiter))
        value = None
        with ExitStack() as stack:
            _enter(attempt, layers, stack)
            value = _call(attempt, arguments, awaiter)
        return _after_return(attempt, value)
    except BaseException as error:
        return after_error(attempt, error)
    finally:
        attempt.duration = monotonic() - began
