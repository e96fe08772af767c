"""Reporting for a worker whose event loop is blocked. All of it runs in the watchdog's thread."""

import asyncio

from duetime._model.records import Blockage
from duetime._store import exchange
from duetime._store.exchange import STILL_RUNNING, BlockedReply, Outcome, Report
from duetime._store.store import Store
from duetime._worker.attempt import Attempt, Stopped
from duetime._worker.executor import Executor
from duetime._worker.failures import outcome_of_stop
from duetime._worker.handoff import call_in_loop
from duetime._worker.reports import Unreported

_PATIENCE_SECONDS = 1
_BLOCKED = ("WorkerCrashed", "something blocked the event loop of its worker process", "")


class Relief:
    """The loop may report some of the same again when it goes on. The server ignores that."""

    def __init__(
        self, store: Store, worker_id: str, executor: Executor, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._store, self._worker_id = store.twin(_PATIENCE_SECONDS), worker_id
        self._executor, self._loop = executor, loop
        self._unsent: dict[str, bytes | Outcome] = {}
        self.reply = BlockedReply()

    def others_running(self, blocker: Attempt | None) -> list[Attempt]:
        running = self._executor.running.copy()
        return [each for each in running if not (each is blocker or each.is_over)]

    def look_after_others(self, blocker: Attempt | None, hands_back: bool) -> None:
        """Pass on cancels, and note the jobs that have ended in threads and processes.

        With `hands_back`, give up the jobs that cannot go on without the loop.
        """
        executor = self._executor
        for attempt in self.others_running(blocker):
            is_cancelled = attempt.job_id in self.reply.cancels
            if attempt.has_process and is_cancelled:
                attempt.cancelled = True
                if interrupt := attempt.interrupt:
                    interrupt()
            elif executor.running.get(attempt) and (is_cancelled or hands_back):
                # If the blocker is not known, it may be this job, which so becomes a suspect.
                released = Outcome(attempt.job_id, "release")
                self._take_over(
                    attempt, released if blocker else Outcome(attempt.job_id, "crash", _BLOCKED)
                )
                if attempt.is_over:
                    call_in_loop(self._loop, executor.stopper.stop, attempt, True)
        for pool in (executor.threads, executor.processes):
            for attempt, ending in pool.endings.waiting.copy() if pool else ():
                self._take_over(attempt, ending)

    def note_unreported(self) -> None:
        """For a worker that claims no more, since only then can none of these come back."""
        executor = self._executor
        reports: list[Report | Unreported | None] = [executor.in_flight, executor.unreported]
        for report in filter(None, reports):
            completed, results = report.completed[:], report.results[:]
            self._unsent = dict(zip(completed, results, strict=False)) | self._unsent
            for outcome in report.outcomes[:]:
                # If the server has this one, the claim is that of the next attempt.
                is_doubtful = outcome.verb == "again" and report is executor.in_flight
                if outcome.verb not in STILL_RUNNING:
                    ending = Outcome(outcome.job_id, "decline") if is_doubtful else outcome
                    self._unsent.setdefault(outcome.job_id, ending)
        for job_id in set(self.reply.last_claims).difference(executor.job_ids()):
            self._unsent.setdefault(job_id, Outcome(job_id, "decline"))  # it has not read the reply

    def send(self, blockage: Blockage | None) -> None:
        """If it raises, the next call sends the same."""
        left = Unreported()
        for job_id, ending in self._unsent.items():
            if isinstance(ending, bytes):
                left.completed.append(job_id)
                left.results.append(ending)
            else:
                left.outcomes.append(ending)
        while True:
            report = left.take(is_claiming=False, has_backfill_runs=True)
            self.reply = self._store.run(exchange.report_blocked(self._worker_id, blockage, report))
            if not left:
                self._unsent.clear()
                return

    def _take_over(self, attempt: Attempt, ending: bytes | Outcome | Stopped) -> None:
        """Unless what the job has started may still run, and its retry would overlap that."""
        is_busy = not isinstance(ending, bytes) and attempt.offloads and attempt.offloads.is_busy
        if not (attempt.is_over or is_busy):
            attempt.is_over = True
            self._unsent[attempt.job_id] = (
                outcome_of_stop(attempt, ending.stack) if isinstance(ending, Stopped) else ending
            )
