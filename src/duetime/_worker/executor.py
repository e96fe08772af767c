"""The executor: runs claimed jobs in a fixed number of slots, and collects how they end."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from msgspec import Raw

from duetime._client.context import JobContext
from duetime._client.task import AnyTask
from duetime._model.codec import NIL
from duetime._store.workers import ExchangeReply, Outcome, Report, Room
from duetime._worker.attempt import after_error, call, pack_result, run_in_thread
from duetime._worker.log import logger
from duetime._worker.threads import ThreadPool

_REPORT_JOBS = 500
_REPORT_BYTES = 4 * 2**20


class Executor:
    """A job holds its slot from its claim until its outcome is in a report."""

    def __init__(
        self,
        tasks: Mapping[str, AnyTask],
        slots: int,
        state: Any,
        read_payload: Callable[[str], Awaitable[bytes | None]],
        on_done: Callable[[], None],
    ) -> None:
        self._tasks, self._slots, self._state = tasks, slots, state
        self._read_payload, self._on_done = read_payload, on_done
        self._loop = loop = asyncio.get_running_loop()
        # Each job gets a copy, so that context variables never pass from one job to the next.
        scope = contextvars.copy_context()
        self._threads = ThreadPool(
            lambda job: scope.copy().run(run_in_thread, job, loop), self._end
        )
        self.running: dict[JobContext, asyncio.Task[None] | None] = {}
        self._completed: list[str] = []
        self._results: list[bytes] = []
        self._outcomes: list[Outcome] = []
        self._backfill_ids: set[str] = set()
        self._aged_ids: set[str] = set()
        self._unknown_tasks: set[str] = set()

    @property
    def has_report(self) -> bool:
        return bool(self._completed or self._outcomes)

    def room(self, kept: int = 0) -> Room:
        """`kept` counts jobs in a report that come straight back for another attempt."""
        taken = len(self.running) + len(self._completed) + len(self._outcomes) + kept
        return Room(
            free=max(self._slots - taken, 0),
            backfill=max(self._slots // 2, 1) - len(self._backfill_ids),
            aged=max(self._slots // 16, 1) - len(self._aged_ids),
        )

    def start(self, claims: ExchangeReply) -> None:
        tasks, states, running, state = self._tasks, claims.states, self.running, self._state
        create_task = self._loop.create_task
        self._aged_ids.update(claims.aged)
        for job_id, record in zip(claims.ids, claims.records, strict=True):
            task, extras = tasks.get(record.task), record.extras
            if extras and extras.run:
                self._backfill_ids.add(job_id)
            if task is None:
                self._park(job_id, record.task)
                continue
            job = JobContext(job_id, state, task, record, states.get(job_id) if states else None)
            if extras and extras.size:
                running[job] = create_task(self._run_large(job))
            elif task._is_async:
                running[job] = create_task(self._run_async(job))
            else:
                running[job] = None
                self._threads.submit(job)

    def decline(self, job_ids: Iterable[str]) -> None:
        self._outcomes += [Outcome(job_id, "decline") for job_id in job_ids]

    def take_report(self, may_retry_in_place: bool) -> Report:
        """As much as one exchange should carry. The rest waits for the next."""
        completed, results, outcomes = self._completed, self._results, self._outcomes
        count = min(len(completed), _REPORT_JOBS)
        while count > 1 and sum(map(len, results[:count])) > _REPORT_BYTES:
            count //= 2
        report = Report(completed[:count], results[:count], outcomes[: _REPORT_JOBS // 5])
        del completed[:count], results[:count], outcomes[: len(report.outcomes)]

        if not may_retry_in_place:
            report.outcomes[:] = [
                each._replace(verb="retry") if each.verb == "again" else each
                for each in report.outcomes
            ]
        for capped in (self._backfill_ids, self._aged_ids):
            if capped:
                capped.difference_update(report.completed)
                capped.difference_update(o.job_id for o in report.outcomes if o.verb != "again")
        return report

    def forget_capped(self, job_ids: Iterable[str]) -> None:
        """For jobs that were to be retried in place, and did not come back."""
        for job_id in job_ids:
            self._backfill_ids.discard(job_id)
            self._aged_ids.discard(job_id)

    def stop(self, job_ids: Iterable[str] | None = None) -> None:
        """Cancel these jobs, or all. A plain `def` is only told."""
        chosen = None if job_ids is None else set(job_ids)
        for job, task in self.running.items():
            if not job.cancelled and (chosen is None or job.job_id in chosen):
                job.cancelled = True
                if task:
                    # After its first step: a task that is cancelled before that never reports.
                    self._loop.call_soon(task.cancel)

    def abandon(self) -> None:
        """The claims are no longer ours: stop the jobs, and report nothing about them."""
        self.stop()
        for job in self.running:
            job._is_over = True
        for unreported in (self._completed, self._results, self._outcomes):
            unreported.clear()
        self._backfill_ids.clear()
        self._aged_ids.clear()

    def close(self) -> None:
        self._threads.close()

    def _park(self, job_id: str, task: str) -> None:
        if task not in self._unknown_tasks and len(self._unknown_tasks) < 1000:
            self._unknown_tasks.add(task)
            logger.warning("This worker has no task %r. Its jobs wait for one that does.", task)
        self._outcomes.append(Outcome(job_id, "park"))

    async def _run_async(self, job: JobContext) -> None:
        ending: bytes | Outcome
        try:
            value = await call(job)
            ending = Outcome(job.job_id, "release") if job.cancelled else pack_result(job, value)
        except BaseException as error:
            ending = after_error(job, error)
        self._end(job, ending)

    async def _run_large(self, job: JobContext) -> None:
        try:
            job._record.payload = Raw(await self._read_payload(job.job_id) or NIL)
        except BaseException as error:
            self._end(job, after_error(job, error))
            return
        if job._task._is_async:
            await self._run_async(job)
        else:
            self._threads.submit(job)

    def _end(self, job: JobContext, ending: bytes | Outcome) -> None:
        del self.running[job]
        if not job._is_over:
            job._is_over = True
            if isinstance(ending, bytes):
                self._completed.append(job.job_id)
                self._results.append(ending)
            else:
                self._outcomes.append(ending)
        self._on_done()
