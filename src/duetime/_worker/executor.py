"""The executor: runs claimed jobs in a fixed number of slots, and collects how they end."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Raw

from duetime._client.context import JobContext
from duetime._client.registry import Registry
from duetime._model.codec import NIL
from duetime._store.exchange import ExchangeReply, Outcome, Report, Room
from duetime._worker.attempt import Ending, after_error, run_in_loop, run_in_thread
from duetime._worker.deadlines import DeadlineBoard
from duetime._worker.log import logger
from duetime._worker.reports import Unreported
from duetime._worker.stopping import Stopper
from duetime._worker.tally import COMPLETE, RETRIED
from duetime._worker.threads import ThreadPool

_PROGRESS_SECONDS = 0.05
_MOST_UNKNOWN_TASKS = 1000


class Surroundings(NamedTuple):
    """What the executor needs from its worker."""

    state: Any
    board: DeadlineBoard
    on_stuck: Callable[[JobContext], None]


class Executor:
    """`reserved_slots` are still filled by a process that this one has replaced.

    `on_news` is told when there is something to report, and whether that is urgent.
    """

    def __init__(
        self,
        registry: Registry,
        slots: int,
        surroundings: Surroundings,
        read_payload: Callable[[str], Awaitable[bytes | None]],
        on_news: Callable[[bool], None],
    ) -> None:
        self._tasks, self._layers, self._slots = registry.tasks, registry.middleware, slots
        self._read_payload, self._on_news = read_payload, on_news
        self._loop = loop = asyncio.get_running_loop()
        self.state, self.reserved_slots, self.has_run_a_job = surroundings.state, 0, False
        self.running: dict[JobContext, asyncio.Task[None] | None] = {}
        self.unreported = Unreported()
        self.stopper = Stopper(self.running, surroundings.board, surroundings.on_stuck)
        # Each job gets a copy, so that context variables never pass from one job to the next.
        scope, layers = contextvars.copy_context(), self._layers
        self._threads = ThreadPool(
            lambda job: scope.copy().run(run_in_thread, job, layers, loop), self._end
        )
        self._backfill_ids: set[str] = set()
        self._aged_ids: set[str] = set()
        self._unknown_tasks: set[str] = set()

    @property
    def healthy(self) -> int:
        """How many jobs are running and not stuck."""
        return len(self.running) - len(self.stopper.stuck)

    def room(self, kept: int = 0) -> Room:
        """`kept` counts jobs in a report that come straight back for another attempt."""
        taken = len(self.running) + len(self.unreported) + self.reserved_slots + kept
        return Room(
            free=max(self._slots - taken, 0),
            backfill=max(self._slots // 2, 1) - len(self._backfill_ids),
            aged=max(self._slots // 16, 1) - len(self._aged_ids),
        )

    def start(self, claims: ExchangeReply) -> None:
        tasks, states, running = self._tasks, claims.notices and claims.notices.states, self.running
        # Not the loop's task factory: an eager one could end a job before it is noted as running.
        loop, layers, end = self._loop, self._layers, self._end
        note_start, now = self.unreported.tallies.note_start, claims.now_us / 1e6
        if claims.notices:
            self._aged_ids.update(claims.notices.aged)
        for job_id, record in zip(claims.ids, claims.records, strict=True):
            task, extras = tasks.get(record.task), record.extras
            if extras and extras.run and extras.run.group_id:
                self._backfill_ids.add(job_id)
            if task is None:
                self._park(job_id, record.task)
                continue
            job = JobContext(job_id, self, task, record, states.get(job_id) if states else None)
            if not (extras and (extras.limit or job_id in self._backfill_ids)):  # meant to wait
                history = job._past and job._past.history
                note_start(record.queue, now - (history.due if history else record.due) / 1000)
            if timeout := task._settings.timeout:
                self.stopper.arm_timeout(job, timeout)
            if extras and extras.size:
                running[job] = asyncio.Task(self._run_large(job), loop=loop)
            elif task._is_async:
                running[job] = asyncio.Task(run_in_loop(job, layers, end), loop=loop)
            else:
                running[job] = None
                self._threads.submit(job)
        self.has_run_a_job |= bool(running)

    def decline(self, job_ids: Iterable[str]) -> None:
        self.unreported.outcomes += [Outcome(job_id, "decline") for job_id in job_ids]

    def take_report(self, is_claiming: bool) -> Report:
        report = self.unreported.take(is_claiming, bool(self._backfill_ids))
        if self._backfill_ids or self._aged_ids:
            self.uncap(report.completed)
            self.uncap(
                [each.job_id for each in report.outcomes if each.verb not in ("again", "progress")]
            )
        return report

    def uncap(self, job_ids: Iterable[str]) -> None:
        """These no longer hold the slots of backfill runs or of jobs long passed over."""
        for capped in (self._backfill_ids, self._aged_ids):
            capped.difference_update(job_ids)

    def note_progress(self, job: JobContext, progress: tuple[float, ...]) -> None:
        if not job._is_over:
            is_first, self.unreported.progress[job.job_id] = not self.unreported.progress, progress
            if is_first:
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(
                        self._loop.call_later, _PROGRESS_SECONDS, self._on_news, True
                    )

    def cancel(self, job_ids: Iterable[str]) -> None:
        chosen = set(job_ids)
        for job in self.running:
            if job.job_id in chosen:
                self.stopper.stop(job, may_get_stuck=True)

    def stop_all(self) -> None:
        for job in self.running:
            self.stopper.stop(job, may_get_stuck=False)

    def job_ids(self) -> list[str]:
        """The jobs that this worker has, and has not reported on."""
        running = (job.job_id for job in self.running if not job._is_over)
        return [
            *running,
            *self.unreported.completed,
            *(each.job_id for each in self.unreported.outcomes),
        ]

    def give_up(self, job_ids: Iterable[str], may_get_stuck: bool = True) -> None:
        """These claims are no longer ours: stop the jobs, and report nothing about them."""
        lost = set(job_ids)
        for job in self.running:
            if job.job_id in lost:
                self.stopper.stop(job, may_get_stuck)
                job._is_over = True
        self.unreported.forget(lost)
        self.uncap(lost)

    def close(self) -> None:
        self._threads.close()
        for job in self.running:
            self.stopper.forget(job)

    def _park(self, job_id: str, task: str) -> None:
        if task not in self._unknown_tasks and len(self._unknown_tasks) < _MOST_UNKNOWN_TASKS:
            self._unknown_tasks.add(task)
            logger.warning("This worker has no task %r. Its jobs wait for one that does.", task)
        self.unreported.outcomes.append(Outcome(job_id, "park"))

    async def _run_large(self, job: JobContext) -> None:
        try:
            job._record.payload = Raw(await self._read_payload(job.job_id) or NIL)
        except BaseException as error:
            self._end(job, after_error(job, error))
            return
        if job._task._is_async:
            await run_in_loop(job, self._layers, self._end)
        else:
            self._threads.submit(job)

    def _end(self, job: JobContext, ending: Ending) -> None:
        del self.running[job]
        if job.cancelled or job._task._settings.timeout:
            self.stopper.forget(job)
        if not job._is_over:
            job._is_over, unreported = True, self.unreported
            if isinstance(ending, bytes):
                unreported.completed.append(job.job_id)
                unreported.results.append(ending)
                unreported.tallies.note_end(job._record.queue, job._duration, COMPLETE)
            else:
                unreported.outcomes.append(ending)
                if ending.error:
                    outcome = None if ending.verb == "fail" else RETRIED
                    unreported.tallies.note_end(job._record.queue, job._duration, outcome)
        # Something may wait for a job with a key, a limit, a window, dependents or a retry.
        self._on_news(type(ending) is not bytes or bool(job._record.extras or job._past))
