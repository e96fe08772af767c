"""One attempt at a job: from its stored arguments to its packed result, or another outcome."""

import asyncio
from types import CoroutineType
from typing import Any

from duetime._client.context import JobContext, running_job
from duetime._model.codec import NIL
from duetime._model.fidelity import Unfit
from duetime._model.instants import to_datetime
from duetime._model.records import Run
from duetime._store.workers import Outcome
from duetime._worker.failures import UnusableArguments, UnusableResult, outcome_of


def call(job: JobContext) -> Any:
    """Call the task's function. Each attempt gets arguments of its own."""
    running_job.set(job)
    task, record = job._task, job._record
    if record.extras and (run := record.extras.run):
        window = to_datetime(run.window_start), to_datetime(run.window_end)
        given = [Run(*window, run.rule_id, run.group_id)] if task._signature.takes_run else []
        return task._function(*given)
    try:
        args, kwargs = task._signature.decode(record.payload)
    except (Unfit, ValueError) as error:
        raise UnusableArguments(f"the arguments cannot be rebuilt: {error}") from None
    return task._function(*args, **kwargs)


def pack_result(job: JobContext, value: object) -> bytes:
    codec = job._task._signature.result
    if value is None and type(None) in codec.safe_types:
        return NIL
    try:
        return codec.encode(value)
    except Exception as error:
        raise UnusableResult(f"the result cannot be stored: {error}") from None


def after_error(job: JobContext, error: BaseException) -> Outcome:
    """An error in a job that was told to stop is the stop, and not the job's fault."""
    return Outcome(job.job_id, "release") if job.cancelled else outcome_of(job, error)


def run_in_thread(job: JobContext, loop: asyncio.AbstractEventLoop) -> bytes | Outcome:
    if job.cancelled:
        return Outcome(job.job_id, "decline")
    try:
        value = call(job)
        if type(value) is CoroutineType:  # an `async def` behind a plain decorator
            value = asyncio.run_coroutine_threadsafe(value, loop).result()
        # It may have seen `cancelled` and returned with its work half done.
        return Outcome(job.job_id, "release") if job.cancelled else pack_result(job, value)
    except BaseException as error:
        return after_error(job, error)
