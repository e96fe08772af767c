"""The list of jobs, and one job."""

from collections.abc import Sequence
from contextlib import suppress

from starlette.responses import Response

from duetime import Conflict, InvalidInput, JobStatus, NotFound
from duetime._client.job_list import Filter
from duetime._model.names import check_choice
from duetime.web._api.jobs import BULK_CHANGES, read_job
from duetime.web._pages.rendering import ROWS, page, redirect
from duetime.web._paging import page_of
from duetime.web._routing import Routes, Visit

routes = Routes("/jobs")


def _filters(visit: Visit) -> dict[str, str]:
    given = visit.request.query_params
    return {name: given[name] for name in sorted(Filter.__optional_keys__) if given.get(name)}


@routes.add("GET", "")
def list_jobs(visit: Visit, *, cursor: str | None = None) -> Response:
    filters = _filters(visit)
    jobs = page_of(visit.app.jobs.list(**filters), cursor, ROWS)
    return page(visit, "jobs", jobs=jobs, filters=filters, cursor=cursor, statuses=list(JobStatus))


@routes.add("POST", "")
def change_jobs(
    visit: Visit, *, action: str, job_id: Sequence[str] = (), matching: bool = False
) -> Response:
    filters, count = _filters(visit), 0
    done = BULK_CHANGES[check_choice(action, "action", BULK_CHANGES)]
    if not (filters if matching else job_id):
        raise InvalidInput("Tick some jobs, or choose a filter.")
    if matching:
        count = getattr(visit.app.jobs, action)(**filters)
    else:
        for each in job_id:
            with suppress(NotFound, Conflict):  # the count tells how many it applied to
                count += getattr(visit.app.jobs.get(each), action)() is not False
    return redirect(visit, "/jobs", **filters, done=done, count=count)


@routes.add("GET", "/{job_id}")
def show_job(visit: Visit, job_id: str) -> Response:
    return page(visit, "job", job=read_job(visit.app.jobs.get(job_id)))


@routes.add("POST", "/{job_id}")
def change_job(visit: Visit, job_id: str, *, action: str) -> Response:
    job = visit.app.jobs.get(job_id)
    getattr(job, check_choice(action, "action", [*BULK_CHANGES, "run_now"]))()
    if action == "delete":
        return redirect(visit, "/jobs", done="deleted", count=1)
    return redirect(visit, f"/jobs/{job.id}")
