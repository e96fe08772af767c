"""A handle on one job."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from duetime._client.listing import Listing
from duetime._client.waiting import wait_for
from duetime._model.codec import ANY
from duetime._model.durations import Duration
from duetime._model.errors import DuetimeError, InvalidInput, JobFailed
from duetime._model.fidelity import Unfit
from duetime._model.instants import to_datetime
from duetime._model.payloads import Arguments
from duetime._model.records import JobError, JobInfo, JobStatus, Progress, Step
from duetime._model.redaction import shown
from duetime._model.tags import UNSTORED, unwrap
from duetime._store import jobs
from duetime._store.requests import Operation, Page
from duetime._store.steps import read_parents, signal_job
from duetime._store.stored import Extras, History

if TYPE_CHECKING:
    from duetime._client.core import Core

R_co = TypeVar("R_co", covariant=True)

_NO_EXTRAS = Extras()
_WAITING_FOR: dict[str | None, str] = {
    "limit": "its limit",
    "job": "another job",
    "key": "the running job with its key",
    "order": "an earlier job in its line",
    "sleep": "the end of its sleep {name!r}",
    "receive": "the signal {name!r}",
    "queue": "its paused queue",
    "fit": "a worker whose version of its task fits its arguments and steps",
    "worker": "a worker that knows the task",
    "rule": "the previous run of its rule",
    "input": "a check of its input",
    "group": "its paused backfill group",
}


class Job(Generic[R_co]):
    """A job that the server has accepted. Keep its `id` to find it again."""

    __slots__ = ("_core", "id")

    def __init__(self, core: "Core", job_id: str) -> None:
        self._core = core
        self.id = job_id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job and return its value. Raises `JobFailed` if it does not complete."""
        return self._core.store.run(self._result(timeout))

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """The async twin of `result`."""
        return await self._core.store.arun(self._result(timeout))

    def info(self) -> JobInfo:
        """The job as it is now."""
        return self._core.store.run(self._info())

    async def ainfo(self) -> JobInfo:
        """The async twin of `info`."""
        return await self._core.store.arun(self._info())

    def cancel(self) -> bool:
        """Cancel the job, and return False if it had already ended."""
        return self._core.store.run(jobs.change_job("cancel", self.id))

    async def acancel(self) -> bool:
        """The async twin of `cancel`."""
        return await self._core.store.arun(jobs.change_job("cancel", self.id))

    def retry(self) -> None:
        """Run a failed, cancelled or expired job again now, with all its retries."""
        self._core.store.run(jobs.change_job("retry", self.id))

    async def aretry(self) -> None:
        """The async twin of `retry`."""
        await self._core.store.arun(jobs.change_job("retry", self.id))

    def run_now(self) -> bool:
        """Make a scheduled job due now, or end its sleep. False if it is in neither state.

        A job that waits for a signal runs again from the top, as the workers' code now has it.
        """
        return self._core.store.run(jobs.change_job("run_now", self.id))

    async def arun_now(self) -> bool:
        """The async twin of `run_now`."""
        return await self._core.store.arun(jobs.change_job("run_now", self.id))

    def signal(self, name: str, value: object = None) -> bool:
        """Send a value for `current().receive(name)`. False if the job has ended."""
        return self._core.store.run(signal_job(self.id, name, value))

    async def asignal(self, name: str, value: object = None) -> bool:
        """The async twin of `signal`."""
        return await self._core.store.arun(signal_job(self.id, name, value))

    def delete(self) -> None:
        """Remove a job that has ended, before retention does."""
        self._core.store.run(jobs.change_job("delete", self.id))

    async def adelete(self) -> None:
        """The async twin of `delete`."""
        await self._core.store.arun(jobs.change_job("delete", self.id))

    def _result(self, timeout: Duration | None) -> Operation[R_co]:
        try:
            (value,) = yield from wait_for(
                self._core, self._look_for_result, timeout, f"job {self.id}"
            )
        except TimeoutError as error:
            info = yield from self._info()
            waiting_for = f" for {info.waiting_for}" if info.waiting_for else ""
            raise TimeoutError(f"{error}. It is {info.status}{waiting_for}.") from None
        return value

    def _look_for_result(self) -> Operation[tuple[R_co] | None]:
        name, state = yield from jobs.read_final_state(self.id)
        if not state:
            return None
        if state.location != JobStatus.COMPLETE:
            info = yield from self._info()
            if info.finished_at and info.status != JobStatus.COMPLETE:
                raise JobFailed(info)
            return None  # somebody has retried it meanwhile
        if (reason := unwrap(UNSTORED, state.result)) is not None:
            if not reason:  # it was dropped on purpose
                return (cast(R_co, None),)
            raise DuetimeError(f"Job {self.id} is complete, but {reason.decode()}")
        task = self._core.registry.by_name.get(name)
        try:
            return ((task._signature.result if task else ANY).decode(state.result),)
        except Unfit as error:
            raise DuetimeError(
                f"The result of job {self.id} does not fit the return type of {name}: {error}"
            ) from error

    def _info(self) -> Operation[JobInfo]:
        return describe(self._core, (yield from jobs.read_job(self.id)))


def describe(core: "Core", job: jobs.StoredJob) -> JobInfo:
    record, state = job.record, job.state
    extras, history = record.extras or _NO_EXTRAS, state.history or History(record.due)
    args, kwargs = _arguments(core, job)
    started = state.started if history.claimed_at is None else history.claimed_at
    progress, waiting_for = history.progress, _WAITING_FOR.get(job.waits_for)
    return JobInfo(
        id=job.id,
        task=task.name if (task := core.registry.by_name.get(record.task)) else job.task,
        queue=record.queue,
        priority=record.priority,
        status=job.status,
        attempts=state.attempts + (history.claimed_at is not None),
        args=list(args),
        kwargs=kwargs,
        meta=extras.meta or {},
        enqueued_at=to_datetime(job.enqueued_at),
        due_at=to_datetime(history.due),
        started_at=None if started is None else to_datetime(started),
        finished_at=None if state.finished is None else to_datetime(state.finished),
        progress=Progress(progress[0], progress[1] if progress[1:] else None) if progress else None,
        waiting_for=waiting_for and waiting_for.format(name=history.wait and history.wait.name),
        errors=[JobError(*problem) for problem in job.problems],
        key=extras.key,
        worker_id=history.worker,
        run=extras.run.as_shown() if extras.run else None,
        stopping=job.status == JobStatus.RUNNING and bool(history.cancelled or history.stack),
        stack=history.stack,
        steps=_steps(job, history),
    )


def _steps(job: jobs.StoredJob, history: History) -> list[Step]:
    steps = [
        Step(s.name, s.kind, to_datetime(s.finished - s.took), to_datetime(s.finished), s.outcome)
        for s in job.steps or ()
    ]
    if wait := history.wait:
        ends_at = None if wait.ends_at is None else to_datetime(wait.ends_at)
        steps.append(Step(wait.name, wait.kind, to_datetime(wait.began), ends_at=ends_at))
    return steps


def list_parents(core: "Core", job_id: str, has_any: bool) -> Listing[Job[Any]]:
    def fetch(cursor: str | None, size: int) -> Operation[Page[Job[Any]]]:
        if not (cursor or "0").isdecimal():
            raise InvalidInput("cursor: give the one that came with the page before.")
        start = int(cursor or 0)
        ids = (yield from read_parents(job_id, start, size + 1)) if has_any else []
        return Page(
            [Job(core, each) for each in ids[:size]], str(start + size) if ids[size:] else None
        )

    return Listing(core.store, fetch)


def _arguments(core: "Core", job: jobs.StoredJob) -> Arguments:
    """Typed where this app knows the task and they still fit it, else as plain data."""
    record, typed = job.record, None
    payload = job.large_payload or record.payload
    if record.extras and record.extras.late_run:
        return [record.extras.late_run.as_shown()], {}
    if task := core.registry.by_name.get(record.task):
        with suppress(Unfit, ValueError):
            is_run, signature = record.extras and record.extras.run, task._signature
            typed = ((), signature.decode_params(payload)) if is_run else signature.decode(payload)
    with suppress(ValueError):
        return shown(payload, core.registry.hidden_of(record.task, job.hidden), typed)
    return [], {}  # large arguments that are not at hand
