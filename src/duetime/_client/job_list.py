"""`app.jobs`: finding jobs, and changing many at once."""

from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.structs import replace

from duetime._client.job import Job, describe
from duetime._client.listing import Listing
from duetime._model.codec import pack
from duetime._model.errors import InvalidInput, NotFound
from duetime._model.names import check_choice, check_known, check_name
from duetime._model.records import JobInfo, JobStatus
from duetime._model.redaction import has_secrets, shown
from duetime._model.rules import check_rule_id
from duetime._store import jobs
from duetime._store.jobs import JobChange, StoredJob
from duetime._store.listing import JobFilter, list_jobs
from duetime._store.requests import Operation, Page
from duetime._store.stored import Extras

if TYPE_CHECKING:
    from duetime._client.core import Core

_CHANGE_BATCH = 250


class Filter(TypedDict, total=False):
    status: str | None
    task: str | None
    queue: str | None
    rule_id: str | None
    search: str | None


def _check_filter(given: Filter) -> JobFilter:
    check_known(given, Filter.__optional_keys__, "a filter of jobs")
    checked = {}
    for name, value in given.items():
        if value is not None:
            checked[name] = (
                check_rule_id(value)
                if name == "rule_id"
                else check_name(getattr(value, "name", value) if name == "task" else value, name)
            )
    if "status" in checked:
        check_choice(checked["status"], "status", [status.value for status in JobStatus])
    return JobFilter(**checked)


class Jobs:
    """The filters are `status`, `task`, `queue`, `rule_id`, and `search`: text to find in a job's
    id, task, key, arguments or errors."""

    def __init__(self, core: "Core") -> None:
        self._core = core

    def get(self, job_id: str) -> Job[Any]:
        """The job with this id. Raises `NotFound` if there is none."""
        return self._core.store.run(self._get(job_id))

    async def aget(self, job_id: str) -> Job[Any]:
        """The async twin of `get`."""
        return await self._core.store.arun(self._get(job_id))

    def list(
        self,
        status: str | None = None,
        task: str | None = None,
        queue: str | None = None,
        rule_id: str | None = None,
        search: str | None = None,
    ) -> Listing[JobInfo]:
        """The jobs that match, newest first."""
        chosen = _check_filter(
            Filter(status=status, task=task, queue=queue, rule_id=rule_id, search=search)
        )
        return Listing(self._core.store, lambda cursor, size: self._page(chosen, cursor, size))

    alist = list

    def retry(self, **filters: Unpack[Filter]) -> int:
        """Retry the jobs that match, by default the failed ones. Returns how many."""
        return self._core.store.run(self._change_all("retry", filters))

    async def aretry(self, **filters: Unpack[Filter]) -> int:
        """The async twin of `retry`."""
        return await self._core.store.arun(self._change_all("retry", filters))

    def delete(self, **filters: Unpack[Filter]) -> int:
        """Delete the ended jobs that match, by default the failed ones. Returns how many."""
        return self._core.store.run(self._change_all("delete", filters))

    async def adelete(self, **filters: Unpack[Filter]) -> int:
        """The async twin of `delete`."""
        return await self._core.store.arun(self._change_all("delete", filters))

    def cancel(self, **filters: Unpack[Filter]) -> int:
        """Cancel the unfinished jobs that match. A filter must be given. Returns how many."""
        return self._core.store.run(self._change_all("cancel", filters))

    async def acancel(self, **filters: Unpack[Filter]) -> int:
        """The async twin of `cancel`."""
        return await self._core.store.arun(self._change_all("cancel", filters))

    def _get(self, job_id: str) -> Operation[Job[Any]]:
        yield from jobs.read_final_state(check_name(job_id, "job_id"))
        return Job(self._core, job_id)

    def _find(self, chosen: JobFilter, cursor: str | None, size: int) -> Operation[Page[StoredJob]]:
        def keeps(job: StoredJob) -> bool:
            """The script searches the stored bytes, which have the secrets too."""
            hidden = self._core.registry.hidden_of(job.record.task, job.hidden)
            if not (chosen.search and has_secrets(job.record.payload, hidden)):
                return True
            record, extras = job.record, job.record.extras or Extras()
            texts = (record.task, record.queue, extras.key, extras.meta, job.problems)
            visible = pack((*texts, shown(record.payload, hidden)))
            return chosen.search == job.id or chosen.search.encode() in visible

        if chosen.task and (task := self._core.registry.by_name.get(chosen.task)):
            chosen = replace(chosen, task=task.name, aliases=task._settings.aliases)
        return list_jobs(chosen, cursor, size, keeps if chosen.search else lambda _job: True)

    def _page(self, chosen: JobFilter, cursor: str | None, size: int) -> Operation[Page[JobInfo]]:
        page = yield from self._find(chosen, cursor, size)
        infos = []
        for job in page.items:
            try:
                is_large = (job.record.extras and job.record.extras.size) or job.lacks_steps
                infos.append(
                    describe(self._core, (yield from jobs.read_job(job.id)) if is_large else job)
                )
            except NotFound:  # trimmed meanwhile
                continue
        return Page(infos, page.cursor)

    def _change_all(self, change: JobChange, filters: Filter) -> Operation[int]:
        chosen = _check_filter(filters)
        if change != "cancel":
            chosen.status = chosen.status or "failed"
        elif chosen == JobFilter():
            raise InvalidInput(
                "Say which jobs to cancel: by status, task, queue, rule_id or search."
            )
        changed, cursor, ids = 0, None, []
        while True:
            page = yield from self._find(chosen, cursor, _CHANGE_BATCH)
            ids += [job.id for job in page.items]
            if change != "retry" or not page.cursor:  # retries begin with the oldest of all
                changed += yield from jobs.change_jobs(change, ids[::-1])
                ids = []
            if not (cursor := page.cursor):
                return changed
