"""One attempt at a job: from its stored arguments to its packed result, or another outcome."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from time import monotonic
from types import CoroutineType
from typing import Any, TypeAlias

from duetime._client.context import JobContext, running_job
from duetime._model.codec import NIL
from duetime._model.fidelity import Unfit
from duetime._model.limits import StoredLimit
from duetime._model.signature import Arguments
from duetime._store.exchange import Outcome
from duetime._worker.failures import UnusableArguments, UnusableResult, outcome_of, timed_out

Ending: TypeAlias = bytes | Outcome
Layers: TypeAlias = Sequence[Callable[[JobContext], AbstractContextManager[None]]]


class _NeedsLimit(Exception):
    """The job was made without its task's code, so it has no permit. It goes back for one."""

    def __init__(self, limit: StoredLimit) -> None:
        self.limit = limit


def _prepare(job: JobContext) -> Arguments:
    """Each attempt gets arguments of its own."""
    running_job.set(job)
    task, record = job._task, job._record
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
    except (Unfit, ValueError) as error:
        raise UnusableArguments(f"the arguments cannot be rebuilt: {error}") from None
    if task._limit and not (extras and extras.limit):
        history = job._past and job._past.history
        if not (history and history.limit):
            raise _NeedsLimit(task._limit._replace(value=task._limit_value(*arguments)))
    return arguments


def _enter(job: JobContext, layers: Layers, stack: ExitStack) -> None:
    for layer in layers:
        stack.enter_context(layer(job))


def _after_return(job: JobContext, value: object) -> Ending:
    if job.cancelled:  # it may have seen that, and returned with its work half done
        return after_stop(job, None)
    codec = job._task._signature.result
    if value is None and type(None) in codec.safe_types:
        return NIL
    try:
        return codec.encode(value)
    except Exception as error:
        return outcome_of(job, UnusableResult(f"the result cannot be stored: {error}"))


def after_stop(job: JobContext, error: BaseException | None) -> Outcome:
    """For a job that was told to stop. Only a timeout is its own fault."""
    if job._has_timed_out:
        return outcome_of(
            job, timed_out(job).with_traceback(error.__traceback__ if error else None)
        )
    return Outcome(job.job_id, "release")


def after_error(job: JobContext, error: BaseException) -> Outcome:
    if isinstance(error, _NeedsLimit):
        return Outcome(job.job_id, "limit", limit=error.limit)
    return after_stop(job, error) if job.cancelled else outcome_of(job, error)


async def run_in_loop(
    job: JobContext, layers: Layers, on_end: Callable[[JobContext, Ending], None]
) -> None:
    began = monotonic()
    try:
        args, kwargs = _prepare(job)
        if layers:
            value = None
            with ExitStack() as stack:
                _enter(job, layers, stack)
                value = await job._task._function(*args, **kwargs)
        else:
            value = await job._task._function(*args, **kwargs)
        ending = _after_return(job, value)
    except BaseException as error:
        ending = after_error(job, error)
    job._duration = monotonic() - began
    on_end(job, ending)


def _call(job: JobContext, arguments: Arguments, loop: asyncio.AbstractEventLoop) -> Any:
    value = job._task._function(*arguments[0], **arguments[1])
    if type(value) is CoroutineType:  # an `async def` behind a plain decorator
        job._awaited = asyncio.run_coroutine_threadsafe(value, loop)
        if job.cancelled:
            job._awaited.cancel()
        return job._awaited.result()
    return value


def run_in_thread(job: JobContext, layers: Layers, loop: asyncio.AbstractEventLoop) -> Ending:
    if job.cancelled and not job._has_timed_out:
        return Outcome(job.job_id, "decline")
    began = monotonic()
    try:
        arguments = _prepare(job)
        if not layers:
            return _after_return(job, _call(job, arguments, loop))
        value = None
        with ExitStack() as stack:
            _enter(job, layers, stack)
            value = _call(job, arguments, loop)
        return _after_return(job, value)
    except BaseException as error:
        return after_error(job, error)
    finally:
        job._duration = monotonic() - began
