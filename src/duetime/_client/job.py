"""A handle on one job."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from duetime._client.waiting import wait_for
from duetime._model.codec import ANY
from duetime._model.durations import Duration
from duetime._model.errors import DuetimeError, JobFailed
from duetime._model.fidelity import Unfit
from duetime._model.instants import to_datetime
from duetime._model.names import check_name
from duetime._model.records import JobInfo, JobStatus
from duetime._model.signature import Arguments, decode_untyped
from duetime._store import jobs
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._client.app import App

R_co = TypeVar("R_co", covariant=True)


class Job(Generic[R_co]):
    """A job that the server has accepted. Keep its `id` to find it again."""

    __slots__ = ("_app", "id")

    def __init__(self, app: "App", job_id: str) -> None:
        self._app = app
        self.id = job_id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job and return its value. Raises `JobFailed` if it ends without one."""
        return self._app._link.run(self._result(timeout))

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """The async twin of `result`."""
        return await self._app._link.arun(self._result(timeout))

    def info(self) -> JobInfo:
        """The job as it is now."""
        return self._app._link.run(self._info())

    async def ainfo(self) -> JobInfo:
        """The async twin of `info`."""
        return await self._app._link.arun(self._info())

    def cancel(self) -> bool:
        """Cancel the job, and return False if it had already ended."""
        return self._app._link.run(jobs.cancel(self.id))

    async def acancel(self) -> bool:
        """The async twin of `cancel`."""
        return await self._app._link.arun(jobs.cancel(self.id))

    def retry(self) -> None:
        """Run a failed, cancelled or expired job again now, with all its retries."""
        self._app._link.run(jobs.retry(self.id))

    async def aretry(self) -> None:
        """The async twin of `retry`."""
        await self._app._link.arun(jobs.retry(self.id))

    def _result(self, timeout: Duration | None) -> Operation[R_co]:
        (value,) = yield from wait_for(self._look_for_result, timeout, f"job {self.id}")
        return value

    def _look_for_result(self) -> Operation[tuple[R_co] | None]:
        name, state = yield from jobs.read_ending(self.id)
        if not state:
            return None
        if state.status != JobStatus.COMPLETE:
            info = yield from self._info()
            if info.finished_at and info.status != JobStatus.COMPLETE:
                raise JobFailed(info)
            return None  # somebody has retried it meanwhile
        task = self._app._tasks.get(name)
        try:
            return ((task._signature.result if task else ANY).decode(state.result),)
        except Unfit as error:
            raise DuetimeError(
                f"The result of job {self.id} does not fit the return type of {name}: {error}"
            ) from error

    def _info(self) -> Operation[JobInfo]:
        job = yield from jobs.read_job(self.id)
        record = job.record
        args, kwargs = self._arguments(job)
        is_waiting = job.status is JobStatus.WAITING
        return JobInfo(
            id=self.id,
            task=record.task,
            queue=record.queue,
            priority=record.priority,
            status=job.status,
            attempts=job.attempts,
            args=list(args),
            kwargs=kwargs,
            meta=(record.extras and record.extras.meta) or {},
            due_at=to_datetime(job.due),
            started_at=None if job.started is None else to_datetime(job.started),
            finished_at=None if job.finished is None else to_datetime(job.finished),
            waiting_for="a worker that knows the task" if is_waiting else None,
            errors=job.errors,
        )

    def _arguments(self, job: jobs.StoredJob) -> Arguments:
        """Typed where this app knows the task and they still fit it, else as plain data."""
        if task := self._app._tasks.get(job.record.task):
            with suppress(Unfit):
                return task._signature.decode(job.payload)
        with suppress(ValueError):
            return decode_untyped(job.payload)
        return [], {}  # large arguments that the server has lost


class Jobs:
    """`app.jobs`"""

    def __init__(self, app: "App") -> None:
        self._app = app

    def get(self, job_id: str) -> Job[Any]:
        """The job with this id. Raises `NotFound` if there is none."""
        return self._app._link.run(self._get(job_id))

    async def aget(self, job_id: str) -> Job[Any]:
        """The async twin of `get`."""
        return await self._app._link.arun(self._get(job_id))

    def _get(self, job_id: str) -> Operation[Job[Any]]:
        yield from jobs.read_ending(check_name(job_id, "job_id"))
        return Job(self._app, job_id)
