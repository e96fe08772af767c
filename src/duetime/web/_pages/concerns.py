"""Whether work is on time, and why not."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from duetime import QueueInfo, Totals, WorkerInfo
from duetime._model.stats import TRIMMING_FIX
from duetime.web._pages.formats import counted, duration

LATE = timedelta(seconds=5)
_MOST_OF_A_KIND = 5


class Concern(NamedTuple):
    is_delay: bool
    text: str
    link: str
    path: str
    query: dict[str, str]


def concerns_of(
    totals: Totals, queues: Sequence[QueueInfo], workers: Sequence[WorkerInfo]
) -> list[Concern]:
    concerns = [each for queue in queues for each in _of_queue(queue, workers)][:_MOST_OF_A_KIND]
    concerns += [each for worker in workers for each in _of_worker(worker)][:_MOST_OF_A_KIND]
    if not workers:
        concerns.insert(0, Concern(False, "No worker is running.", "Start one", "/workers", {}))
    if count := totals.failed_jobs:
        text = f"{counted(count, 'job')} failed."
        concerns.append(Concern(False, text, "See why", "/jobs", {"status": "failed"}))
    for each in totals.trimmed_lately():
        text = f"{str(each).capitalize()}. {TRIMMING_FIX}"
        status = "complete" if each.kind == "finished" else "failed"
        concerns.append(Concern(False, text, "See what is left", "/jobs", {"status": status}))
    if count := totals.late_rules:
        text = f"{counted(count, 'rule')} late."
        concerns.append(Concern(True, text, "See why", "/rules", {"health": "late"}))
    if count := totals.rules_with_gaps:
        concerns.append(
            Concern(False, f"{counted(count, 'rule')} with gaps.", "Fill them", "/rules", {})
        )
    if count := totals.paused_groups:
        text = f"{counted(count, 'backfill')} paused."
        concerns.append(Concern(False, text, "See where", "/backfills", {}))
    return concerns


def _of_worker(worker: WorkerInfo) -> Iterator[Concern]:
    if blockage := worker.blockage:
        path = f"/jobs/{blockage.job_id}" if blockage.job_id else "/workers"
        yield Concern(True, f"In a worker on {worker.host}, {blockage}.", "See it", path, {})
    for job_id in worker.stuck:
        yield Concern(False, f"Job {job_id} has not stopped.", "See where", f"/jobs/{job_id}", {})


def _of_queue(queue: QueueInfo, workers: Sequence[WorkerInfo]) -> Iterator[Concern]:
    if queue.paused:
        yield Concern(False, f"Queue {queue.name} is paused.", "Resume it", "/queues", {})
    elif queue.lateness >= LATE:
        text = f"Queue {queue.name} is {duration(queue.lateness)} late: {_cause(queue, workers)}."
        yield Concern(True, text, "See its jobs", "/jobs", {"queue": queue.name})


def _cause(queue: QueueInfo, workers: Sequence[WorkerInfo]) -> str:
    serving = [each for each in workers if each.queues is None or queue.name in each.queues]
    slots, running = sum(w.concurrency for w in serving), sum(w.running for w in serving)
    if not serving:
        return "no worker serves it"
    if queue.waiting and not queue.ready:
        return "its jobs wait for a worker that knows their task"
    return f"its workers are using {running:,} of {counted(slots, 'slot')}"
