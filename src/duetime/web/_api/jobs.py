"""`/api/jobs`"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Required, TypedDict

import msgspec
from starlette.responses import Response

from duetime import DuetimeError, InvalidInput, Job, JobInfo, JobStatus, NotFound, ServerUnavailable
from duetime._model.errors import brief
from duetime._model.names import check_known
from duetime._model.options import JobOptions
from duetime.web._paging import PAGE_SIZE, Paged, page_of
from duetime.web._responses import fields_of
from duetime.web._routing import Routes, Visit

_MOST_READ_BACK = 100

routes = Routes("/api/jobs")


class NewJob(JobOptions, total=False):
    """A call of a task by its name."""

    task: Required[str]
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class CompleteJob(JobInfo):
    """A complete job, with its result."""

    result: Any


@dataclass(frozen=True)
class AcceptedJob:
    """A job that is stored, and has not been read back."""

    id: str


@dataclass(frozen=True)
class JobWithoutResult(JobInfo):
    """A complete job whose result could not be stored or read, and why."""

    result_error: str


AnyJob = JobInfo | CompleteJob | JobWithoutResult


def read_job(job: Job[Any]) -> AnyJob:
    info = job.info()
    if info.status is JobStatus.COMPLETE:
        try:
            return CompleteJob(**fields_of(info), result=job.result(0))
        except ServerUnavailable:
            raise
        except DuetimeError as error:
            return JobWithoutResult(**fields_of(info), result_error=str(error))
    return info


def _read_back(jobs: list[Job[Any]]) -> list[AnyJob | AcceptedJob]:
    """They are stored, so the answer is a success whatever happens here."""
    answers: list[AnyJob | AcceptedJob] = [AcceptedJob(job.id) for job in jobs]
    with suppress(ServerUnavailable):
        for index, job in enumerate(jobs):
            with suppress(NotFound):
                answers[index] = read_job(job)
    return answers


@routes.add("POST", "", status=201, body=NewJob | list[NewJob])
def enqueue(visit: Visit) -> AnyJob | AcceptedJob | list[AnyJob | AcceptedJob] | Response:
    """Enqueue a job, or an array of them. An array of over 100 is answered with ids only."""
    body = visit.json()
    if isinstance(body, dict):
        return _read_back(visit.app.enqueue_many([body]))[0]
    if not isinstance(body, list):
        raise InvalidInput(f'Give an object with "task", or an array of such, not {brief(body)}.')
    jobs: list[Job[Any]] = visit.app.enqueue_many(body)
    if len(jobs) <= _MOST_READ_BACK:
        return _read_back(jobs)
    ids = msgspec.json.encode([{"id": job.id} for job in jobs])
    return Response(ids, 201, media_type="application/json")


@routes.add("GET", "")
def list_jobs(
    visit: Visit,
    *,
    status: JobStatus | None = None,
    task: str | None = None,
    queue: str | None = None,
    rule_id: str | None = None,
    search: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Paged[JobInfo]:
    """List the jobs that match, newest first."""
    return page_of(visit.app.jobs.list(status, task, queue, rule_id, search), cursor, limit)


def _add_bulk_change(verb: str, done: str) -> None:
    def change(
        visit: Visit,
        *,
        status: JobStatus | None = None,
        task: str | None = None,
        queue: str | None = None,
        rule_id: str | None = None,
        search: str | None = None,
    ) -> dict[str, int]:
        if not visit.request.query_params:
            raise InvalidInput(f"Say which jobs to {verb}, as in ?status=failed.")
        change_all = getattr(visit.app.jobs, verb)
        count = change_all(status=status, task=task, queue=queue, rule_id=rule_id, search=search)
        return {done: count}

    change.__name__ = f"{verb}_jobs"
    change.__doc__ = f"{verb.title()} the jobs that match. `{done}` in the answer says how many."
    routes.add("POST", f"/{verb}")(change)


BULK_CHANGES = {"retry": "retried", "cancel": "cancelled", "delete": "deleted"}
for _verb, _done in BULK_CHANGES.items():
    _add_bulk_change(_verb, _done)


class Signal(TypedDict, total=False):
    """A value for a job to receive under this name."""

    name: Required[str]
    value: Any


class KeyedSignal(Signal):
    """A signal for the unfinished job of a task that has this key."""

    task: str
    key: str | int


def _read_signal(visit: Visit, shape: Any) -> dict[str, Any]:
    if not isinstance(body := visit.json(), dict) or shape.__required_keys__ - body.keys():
        raise InvalidInput(f"Give an object with {', '.join(sorted(shape.__required_keys__))}.")
    check_known(body, shape.__annotations__, "a field of a signal")
    return body


@routes.add("POST", "/signal", body=KeyedSignal)
def signal_key(visit: Visit) -> dict[str, bool]:
    """Send a signal by task and key. `delivered` says whether an unfinished job got it."""
    return {"delivered": visit.app.signal(**_read_signal(visit, KeyedSignal))}


@routes.add("POST", "/{job_id}/signal", body=Signal)
def signal_job(visit: Visit, job_id: str) -> dict[str, bool]:
    """Send a job a signal. `delivered` is false if it has ended."""
    return {"delivered": visit.app.jobs.get(job_id).signal(**_read_signal(visit, Signal))}


@routes.add("GET", "/{job_id}")
def get_job(visit: Visit, job_id: str) -> AnyJob:
    """One job, with its result if it is complete."""
    return read_job(visit.app.jobs.get(job_id))


@routes.add("DELETE", "/{job_id}")
def delete_job(visit: Visit, job_id: str) -> dict[str, int]:
    """Delete a job that has ended."""
    visit.app.jobs.get(job_id).delete()
    return {"deleted": 1}


@routes.add("POST", "/{job_id}/cancel")
def cancel_job(visit: Visit, job_id: str) -> AnyJob | AcceptedJob:
    """Cancel a job. One that has ended stays as it is."""
    (job := visit.app.jobs.get(job_id)).cancel()
    return _read_back([job])[0]


@routes.add("POST", "/{job_id}/retry")
def retry_job(visit: Visit, job_id: str) -> AnyJob | AcceptedJob:
    """Run a failed, cancelled or expired job again."""
    (job := visit.app.jobs.get(job_id)).retry()
    return _read_back([job])[0]


@routes.add("POST", "/{job_id}/run-now")
def run_job_now(visit: Visit, job_id: str) -> AnyJob | AcceptedJob:
    """Make a scheduled job due now. Any other stays as it is."""
    (job := visit.app.jobs.get(job_id)).run_now()
    return _read_back([job])[0]
