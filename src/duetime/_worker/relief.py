"""Reporting for a worker whose event loop is blocked. All of it runs in the watchdog's thread."""

import asyncio
from collections.abc import Collection

from duetime._model.records import Blockage
from duetime._store import exchange
from duetime._store.exchange import BlockedReply, Outcome
from duetime._store.store import Store
from duetime._worker.attempt import Attempt, Stopped
from duetime._worker.executor import Executor
from duetime._worker.handoff import call_in_loop
from duetime._worker.reports import Unreported

_PATIENCE_SECONDS = 1


class Relief:
    """The loop may report the same again when it goes on. The server ignores that."""

    def __init__(
        self, store: Store, worker_id: str, executor: Executor, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._store, self._worker_id = store.twin(_PATIENCE_SECONDS), worker_id
        self._executor, self._loop = executor, loop
        self._unsent: dict[str, bytes | Outcome] = {}
        self._reported: set[str] = set()
        self.reply = BlockedReply()

    def others_running(self, blocker: Attempt | None) -> list[Attempt]:
        """Those that have not been reported on."""
        return [
            each
            for each in self._executor.running.copy()
            if not (each is blocker or each.is_over or each.job_id in self._reported)
        ]

    def hand_back(self, blocker: Attempt, job_ids: Collection[str] | None = None) -> None:
        """Give up these or all of the jobs that cannot go on without the loop."""
        executor = self._executor
        for attempt in self.others_running(blocker):
            task = executor.running.get(attempt)
            is_frozen = task and not (attempt.offloads and attempt.offloads.is_busy)
            if is_frozen and (job_ids is None or attempt.job_id in job_ids):
                attempt.is_over = True
                call_in_loop(self._loop, executor.stopper.stop, attempt, True)
                self._add(attempt.job_id, Outcome(attempt.job_id, "release"))

    def note_endings(self) -> None:
        """For a worker that claims no more, since only then can an id not come back."""
        executor, unreported = self._executor, self._executor.unreported
        completed, results = unreported.completed[:], unreported.results[:]
        for job_id, result in zip(completed, results, strict=False):
            self._add(job_id, result)
        for outcome in unreported.outcomes[:]:
            self._add(outcome.job_id, outcome)
        for pool in (executor.threads, executor.processes):
            for attempt, ending in pool.endings.waiting.copy() if pool else ():
                if not (attempt.is_over or isinstance(ending, Stopped)):
                    self._add(attempt.job_id, ending)

    def decline_unread_claims(self) -> None:
        for job_id in set(self.reply.last_claims).difference(self._executor.job_ids()):
            self._add(job_id, Outcome(job_id, "decline"))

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

    def _add(self, job_id: str, ending: bytes | Outcome) -> None:
        if job_id not in self._reported:
            self._reported.add(job_id)
            self._unsent[job_id] = ending
