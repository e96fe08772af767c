"""Runs claimed jobs on the loop, in threads or in processes, and collects how they end."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any, Protocol

from msgspec import Raw

from duetime._client.registry import Registry
from duetime._model.codec import NIL
from duetime._store.exchange import (
    STILL_RUNNING,
    TAKES_TURNS_AFTER,
    ExchangeReply,
    Outcome,
    Report,
    Room,
)
from duetime._store.stored import StoredStep
from duetime._worker.attempt import Attempt, Ending, Stopped
from duetime._worker.calling import after_error, call_coroutine
from duetime._worker.failures import outcome_of_stop
from duetime._worker.handoff import call_in_loop
from duetime._worker.layers import layers_of
from duetime._worker.log import logger
from duetime._worker.options import WorkerOptions
from duetime._worker.pool.pool import PoolEvents, ProcessPool
from duetime._worker.reports import Unreported
from duetime._worker.slots import Slots
from duetime._worker.stepping import StepQueue
from duetime._worker.stopping import Stopper
from duetime._worker.supervision import Supervision
from duetime._worker.threads import ThreadPool

_PROGRESS_SECONDS = 0.05
_LOOK_AGAIN_SECONDS = 0.01  # at what a stopped job has left running
_UNTIL_PROCESS_MILLIS, _WITHOUT_PROCESS_MILLIS = 200, 5000
_MOST_UNKNOWN_TASKS = 1000


class Exchanger(Protocol):
    """What the executor needs from the exchange loop."""

    async def read_payload(self, job_id: str) -> bytes | None: ...
    async def read_steps(self, job_id: str) -> list[StoredStep]: ...
    def wake(self) -> None: ...
    def hear_news(self, is_urgent: bool) -> None: ...
    def fail(self, error: Exception) -> None: ...


class Executor:
    def __init__(
        self,
        registry: Registry,
        options: WorkerOptions,
        supervision: Supervision,
        exchanger: Exchanger,
    ) -> None:
        self._tasks, self._layers = registry.by_name, layers_of(registry)
        self._supervision, self._exchanger = supervision, exchanger
        self._loop = asyncio.get_running_loop()
        self._unknown_tasks: set[str] = set()
        self.state: Any = None
        self.has_run_a_job = False
        self.running: dict[Attempt, asyncio.Task[None] | None] = {}
        self.unreported = Unreported()
        self.steps = StepQueue(exchanger.wake)
        self.in_flight: Report | None = None  # until the server has answered
        self.slots = Slots(options, supervision.has_turns)
        self.stopper = Stopper(self.running, supervision.board, self._note_stuck)
        self.threads = ThreadPool(self._layers, self._end)
        events = PoolEvents(
            self._end_in_process,
            self._do_without_process,
            supervision.on_pool_failure,
            exchanger.fail,
        )
        launcher = supervision.launcher
        self.processes = ProcessPool(launcher, options.concurrency, events) if launcher else None

    @property
    def healthy(self) -> int:
        """How many jobs are running and not stuck."""
        return len(self.running) - len(self.stopper.stuck)

    def room(self, kept: int = 0) -> Room:
        """`kept` counts jobs in a report that come straight back for another attempt."""
        return self.slots.room(len(self.running) + len(self.unreported) + kept)

    def start(self, claims: ExchangeReply) -> None:
        tasks, states, slots = self._tasks, claims.notices and claims.notices.states, self.slots
        note_start, now = self.unreported.tallies.note_start, claims.now_us / 1e6
        if claims.notices:
            slots.note_aged(claims.notices.aged)
        if states:  # first, since a suspect decides where the others of its task run
            for job_id, record in zip(claims.ids, claims.records, strict=True):
                slots.note_past(job_id, record.task, states.get(job_id))
        here: list[Attempt] = []
        is_watchful = self._supervision.isolated_tasks or slots.suspects
        for job_id, record in zip(claims.ids, claims.records, strict=True):
            task, extras = tasks.get(record.task), record.extras
            past = states.get(job_id) if states else None
            if extras:
                slots.note_extras(job_id, extras)
            if task is None:
                self._park(job_id, record.task)
                continue
            attempt = Attempt(job_id, self, task, record, past, task._settings.timeout)
            if extras and extras.timeout is not None:
                attempt.timeout = extras.timeout
            if not (extras and (extras.limit or job_id in slots.backfill)):  # meant to wait
                note_start(
                    task.name, record.queue, now - (attempt.due if past else record.due) / 1000
                )
            lacks_steps = False
            if past and past.history and past.history.has_steps:
                steps = (claims.notices and claims.notices.steps) or {}
                attempt.stored_steps, lacks_steps = steps.get(job_id, ()), job_id not in steps
            if lacks_steps or (extras and extras.size):
                self.running[attempt] = asyncio.Task(
                    self._load_and_run(attempt, lacks_steps), loop=self._loop
                )
            elif is_watchful or task._settings.process:
                self._run(attempt)
            else:
                here.append(attempt)
        self._run_here(here)
        self.has_run_a_job |= bool(self.running)

    def decline(self, job_ids: Iterable[str]) -> None:
        self.unreported.outcomes += [Outcome(job_id, "decline") for job_id in job_ids]

    def take_report(self, is_claiming: bool) -> Report:
        slots = self.slots
        self.in_flight = report = self.unreported.take(is_claiming, bool(slots.backfill))
        report.steps = self.steps.take()
        if slots.has_shares_out:
            kept = ("again", *STILL_RUNNING)
            slots.give_back(report.completed)
            slots.give_back([each.job_id for each in report.outcomes if each.verb not in kept])
        return report

    def note_progress(self, attempt: Attempt, progress: tuple[float, ...]) -> None:
        """It may be called from any thread."""
        if not attempt.is_over:
            is_first = not self.unreported.progress
            self.unreported.progress[attempt.job_id] = progress
            if is_first:
                later, hear = self._loop.call_later, self._exchanger.hear_news
                call_in_loop(self._loop, later, _PROGRESS_SECONDS, hear, True)

    def cancel(self, job_ids: Iterable[str]) -> None:
        chosen = set(job_ids)
        for attempt in self.running:
            if attempt.job_id in chosen:
                self.stopper.stop(attempt, may_get_stuck=True)

    def stop_all(self) -> None:
        for attempt in self.running:
            self.stopper.stop(attempt, may_get_stuck=False)

    def job_ids(self) -> list[str]:
        """The jobs that this worker has, and has not reported on."""
        running = (attempt.job_id for attempt in self.running.copy() if not attempt.is_over)
        return [*running, *self.unreported.job_ids()]

    def stepped_ids(self) -> list[str]:
        """Those of its jobs that build on steps which the server has."""
        running = (a.job_id for a in self.running if a.has_stepped or a.stored_steps)
        return [*running, *(each.job_id for each in self.unreported.outcomes if each.wait)]

    def give_up(self, job_ids: Collection[str], may_get_stuck: bool = True) -> None:
        """These claims are no longer ours: stop the jobs, and report nothing about them."""
        lost = set(job_ids)
        for attempt in self.running:
            if attempt.job_id in lost:
                self.stopper.stop(attempt, may_get_stuck)
                attempt.is_over = True
        self.unreported.forget(lost)
        self.slots.give_back(lost)

    async def close(self) -> None:
        """What still runs is about to be handed back, so what it has started is killed."""
        self.threads.close()
        self.steps.close()
        for attempt in self.running:
            self.stopper.forget(attempt)
            if attempt.offloads:
                attempt.offloads.end()
        if self.processes:
            await self.processes.close()

    def _park(self, job_id: str, task: str) -> None:
        if task not in self._unknown_tasks and len(self._unknown_tasks) < _MOST_UNKNOWN_TASKS:
            self._unknown_tasks.add(task)
            logger.warning("This worker has no task %r. Its jobs wait for one that does.", task)
        self.unreported.outcomes.append(Outcome(job_id, "park"))

    async def _load_and_run(self, attempt: Attempt, lacks_steps: bool) -> None:
        """For what is too large to come with the claim."""
        try:
            if attempt.record.extras and attempt.record.extras.size:
                attempt.record.payload = Raw(
                    await self._exchanger.read_payload(attempt.job_id) or NIL
                )
            if lacks_steps:
                attempt.stored_steps = await self._exchanger.read_steps(attempt.job_id)
        except BaseException as error:
            self._end(attempt, after_error(attempt, error))
        else:
            self._run(attempt)

    def _run(self, attempt: Attempt) -> None:
        supervision, name = self._supervision, attempt.record.task
        is_suspected = supervision.isolates_suspects and name in self.slots.suspects.values()
        is_isolated = is_suspected or name in supervision.isolated_tasks
        if not (self.processes and (attempt.task._settings.process or is_isolated)):
            return self._run_here([attempt])
        self.running[attempt], attempt.has_process = None, True
        # It has few chances left, and must not lose one before it has even begun.
        if attempt.history.crashes >= TAKES_TURNS_AFTER and self.processes.would_keep_waiting():
            return self._put_off(attempt, _UNTIL_PROCESS_MILLIS)
        return self.processes.submit(attempt)

    def _put_off(self, attempt: Attempt, millis: int) -> None:
        self._end(attempt, Outcome(attempt.job_id, "decline", None, "d", millis))

    def _run_here(self, attempts: list[Attempt]) -> None:
        running, loop, layers, end = self.running, self._loop, self._layers, self._end
        for attempt in attempts:
            task = attempt.task
            if attempt.timeout:
                self.stopper.arm_timeout(attempt)
            if task._is_async:
                # Not the loop's task factory: an eager one could end a job before it is noted here.
                running[attempt] = asyncio.Task(call_coroutine(attempt, layers, end), loop=loop)
            else:
                running[attempt] = None
                self.threads.submit(attempt)

    def _do_without_process(self, attempt: Attempt) -> None:
        if attempt.task._settings.process:
            self._put_off(attempt, _WITHOUT_PROCESS_MILLIS)
        else:
            attempt.has_process = False
            self._run_here([attempt])

    def _end_in_process(self, attempt: Attempt, ending: Ending) -> None:
        if isinstance(ending, Outcome) and ending.verb == "crash":
            self._supervision.isolate(attempt.record.task)
        self._end(attempt, ending)

    def _note_stuck(self, attempt: Attempt, stack: str) -> None:
        if not attempt.is_over:
            self.unreported.stacks[attempt.job_id] = stack
        self._supervision.on_stuck(attempt, stack)
        self._exchanger.hear_news(True)

    def _end(self, attempt: Attempt, ending: Ending) -> None:
        try:
            if type(ending) is bytes and not (attempt.cancelled or attempt.is_over):
                self.unreported.add_completion(attempt, ending)
            elif not self._end_otherwise(attempt, ending):
                self._loop.call_later(_LOOK_AGAIN_SECONDS, self._end, attempt, ending)
                return
            attempt.is_over = True
            del self.running[attempt]
            if attempt.cancelled or attempt.timeout:
                self.stopper.forget(attempt)
            # Something may wait for a job with a key, a limit, a window, dependents or a retry.
            is_awaited = type(ending) is not bytes or bool(attempt.record.extras or attempt.past)
            self._exchanger.hear_news(is_awaited)
        except Exception as error:  # or the job would stay claimed for ever
            self._exchanger.fail(error)

    def _end_otherwise(self, attempt: Attempt, ending: Ending) -> bool:
        """Returns False while something that the job has started is still running."""
        if isinstance(ending, Outcome) and attempt.has_abandoned_call:
            attempt.failure = ending
            self.stopper.stop(attempt, may_get_stuck=True)
        if attempt.cancelled and attempt.offloads and not attempt.offloads.end():
            return False
        if attempt.is_over:
            self.slots.give_back([attempt.job_id])
        elif isinstance(ending, bytes):
            self.unreported.add_completion(attempt, ending)
        elif isinstance(ending, Stopped):
            stack = self.stopper.stuck.get(attempt) or ending.stack
            self.unreported.add_outcome(attempt, outcome_of_stop(attempt, stack, ending.frames))
        else:
            self.unreported.add_outcome(attempt, ending)
        return True
