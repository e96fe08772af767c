"""Calling a task: from its stored arguments to its packed result, or another ending."""

from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from time import monotonic
from types import CoroutineType
from typing import Any, TypeAlias

from duetime._client.context import running_attempt
from duetime._client.journal import UnfitStep
from duetime._model.codec import NIL
from duetime._model.control import Suspend, members_of
from duetime._model.errors import InvalidInput
from duetime._model.fidelity import Unfit
from duetime._model.limits import is_in_place
from duetime._model.payloads import Arguments, split
from duetime._model.tags import UNSTORED, wrap
from duetime._store.exchange import Outcome
from duetime._store.stored import Extras
from duetime._worker.attempt import Attempt, Ending, Stopped
from duetime._worker.failures import Misfit, UnusableArguments, note_unstored_result, outcome_of
from duetime._worker.layers import Layers
from duetime._worker.stacks import stack_of_error

_NO_EXTRAS = Extras()
_DROPPED = wrap(UNSTORED, b"")

# Runs a coroutine on the process's loop, for a caller that is not on it.
Awaiter: TypeAlias = Callable[[Attempt, Coroutine[Any, Any, Any]], Any]


class _NeedsTerms(Exception):
    """The job lacks its task's limit, order or `give_up_after`. It goes back for them."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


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
        may_fit_another = isinstance(error, Unfit) and not split(record.payload)[1]
        kind = Misfit if may_fit_another else UnusableArguments
        raise kind(f"the arguments cannot be rebuilt: {error}") from None
    if extras and extras.size:
        attempt.drop_payload()
    attempt.arguments = arguments
    if task._limit or task._order or task._settings.give_up_after:
        _check_terms(attempt)
    return arguments


def _check_terms(attempt: Attempt) -> None:
    """A job lacks them if it was made without its task's code, or by another version of that."""
    task, history, limit, sequence = attempt.task, attempt.history, None, None
    extras = attempt.record.extras or _NO_EXTRAS
    try:
        if task._limit and not (history.limit or is_in_place(extras.limit, task._limit)):
            limit = task._limit.with_value(
                task._per.text_in(*attempt.arguments) if task._per else ""
            )
        if task._order and not history.order:
            sequence = task._order.sequence_of(*attempt.arguments)
    except InvalidInput as error:
        raise UnusableArguments(str(error)) from None
    order = None if sequence == extras.order else sequence
    give_up_after = task._settings.give_up_after if attempt.give_up_after is None else None
    if limit or order or give_up_after:
        raise _NeedsTerms(
            Outcome(attempt.job_id, "terms", limit=limit, order=order, give_up_after=give_up_after)
        )


def _enter(attempt: Attempt, layers: Layers, stack: ExitStack) -> None:
    for layer in layers:
        stack.enter_context(layer(attempt.context))


def _after_return(attempt: Attempt, value: object) -> Ending:
    if attempt.cancelled:  # it may have seen that, and returned with its work half done
        return Stopped()
    if (journal := attempt.journal) and (journal.misuse or journal.wait):
        return outcome_of(attempt, journal.misuse or journal.swallowed())
    codec = attempt.task._signature.result
    if value is None and type(None) in codec.safe_types:
        return NIL
    if not attempt.task._settings.store_result:
        return _DROPPED
    try:
        return codec.encode(value)
    except Exception as error:  # its work is done, and must not be done again
        return wrap(UNSTORED, note_unstored_result(attempt, error).encode())


def after_error(attempt: Attempt, error: BaseException) -> Ending:
    if isinstance(error, _NeedsTerms):
        return error.outcome
    if attempt.cancelled:
        return Stopped(stack_of_error(error), error.__traceback__)
    if journal := attempt.journal:
        members = members_of(error := journal.misuse or error)
        if journal.wait and all(isinstance(each, Suspend) for each in members):
            journal.keep_caught_errors()
            return Outcome(attempt.job_id, "wait", wait=journal.wait)
        journal.keep_caught_errors(but=error)
        if unfit := next((each for each in members if isinstance(each, UnfitStep)), None):
            error = Misfit(str(unfit))
    return outcome_of(attempt, error)


def not_started(attempt: Attempt) -> Ending:
    """For an attempt that was told to stop before it began."""
    return Stopped() if attempt.has_timed_out else Outcome(attempt.job_id, "decline")


async def call_coroutine(
    attempt: Attempt, layers: Layers, on_end: Callable[[Attempt, Ending], None]
) -> None:
    if attempt.cancelled or attempt.is_over:
        return on_end(attempt, not_started(attempt))
    attempt.began = began = monotonic()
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
    attempt.began = began = monotonic()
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
