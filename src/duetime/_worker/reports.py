"""What has happened to jobs since the last exchange."""

from operator import attrgetter

from msgspec.structs import replace

from duetime._store.exchange import Outcome, Report
from duetime._worker.attempt import Attempt
from duetime._worker.tally import COMPLETE, RETRIED, Tallies

_COMPLETED_PER_REPORT = 500
_OTHERS_PER_REPORT = 100  # these cost the server more, and so does a backfill run
_BYTES_PER_REPORT = 4 * 2**20
_JOB_ID = attrgetter("job_id")


class Unreported:
    def __init__(self) -> None:
        self.completed: list[str] = []
        self.results: list[bytes] = []
        self.outcomes: list[Outcome] = []
        self.tallies = Tallies()
        self.progress: dict[str, tuple[float, ...]] = {}  # written from jobs' threads too
        self.stacks: dict[str, str] = {}  # of jobs that have not stopped

    def __len__(self) -> int:
        """The jobs that have ended. Each holds its slot until it is in a report."""
        return len(self.completed) + len(self.outcomes)

    def add_completion(self, attempt: Attempt, result: bytes) -> None:
        self.completed.append(attempt.job_id)
        self.results.append(result)
        self.tallies.note_end(attempt, COMPLETE)

    def add_outcome(self, attempt: Attempt, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if outcome.error and outcome.verb not in ("crash", "unfit"):
            counted = None if outcome.verb == "fail" else RETRIED
            self.tallies.note_end(attempt, counted)

    def job_ids(self) -> list[str]:
        return [*self.completed, *(each.job_id for each in self.outcomes)]

    def take(self, is_claiming: bool, has_backfill_runs: bool) -> Report:
        """As much as one exchange should carry. The rest waits for the next."""
        completed, results = self.completed, self.results
        most = _OTHERS_PER_REPORT if has_backfill_runs else _COMPLETED_PER_REPORT
        count = min(len(completed), most)
        while count > 1 and sum(map(len, results[:count])) > _BYTES_PER_REPORT:
            count //= 2
        # Jobs that go back for their `ordered_by` get their places in this order.
        outcomes = sorted(self.outcomes[:_OTHERS_PER_REPORT], key=_JOB_ID)
        del self.outcomes[:_OTHERS_PER_REPORT]
        if not is_claiming:
            outcomes = [*map(requeued, outcomes)]
        if self.progress:  # first, so that a job's last word counts although it has ended
            outcomes[:0] = [
                Outcome(job_id, "progress", progress=self.progress.pop(job_id))
                for job_id in list(self.progress)
            ]
        while self.stacks:
            job_id, stack = self.stacks.popitem()
            outcomes.insert(0, Outcome(job_id, "stuck", stack=stack))
        report = Report(
            completed[:count],
            results[:count],
            outcomes,
            self.tallies.take(not is_claiming),
        )
        del completed[:count], results[:count]
        return report

    def forget(self, job_ids: set[str]) -> None:
        kept = [at for at, job_id in enumerate(self.completed) if job_id not in job_ids]
        completed, results = [self.completed[at] for at in kept], [self.results[at] for at in kept]
        self.completed[:], self.results[:] = completed, results  # together: see relief.py
        self.outcomes[:] = [each for each in self.outcomes if each.job_id not in job_ids]


def requeued(outcome: Outcome) -> Outcome:
    """For a worker that will not run the retry itself."""
    return replace(outcome, verb="retry") if outcome.verb == "again" else outcome
