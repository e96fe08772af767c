"""A worker's statistics, gathered in memory and sent along with an exchange about once a second."""

import time
from bisect import bisect_left
from collections import defaultdict
from itertools import islice

from duetime._model.stats import BOUNDS, OUTCOMES
from duetime._store.exchange import Counts
from duetime._store.stats import DURATION, LATENESS, SUMS, TALLY_SIZE, add_tallies
from duetime._worker.attempt import Attempt

COMPLETE, RETRIED = OUTCOMES.index("complete"), OUTCOMES.index("retried")

_SEND_EVERY_SECONDS = 0.5
_TASKS_PER_EXCHANGE = 50  # keeps the script short


class Tallies:
    """The server counts the other outcomes itself, since no worker need see them."""

    def __init__(self) -> None:
        self._by_task_and_queue: dict[str, dict[str, list[float]]] = defaultdict(
            lambda: defaultdict(lambda: [0] * TALLY_SIZE)
        )
        self._sent_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._by_task_and_queue)

    def note_start(self, task: str, queue: str, lateness: float) -> None:
        tally = self._by_task_and_queue[task][queue]
        tally[LATENESS + bisect_left(BOUNDS, lateness)] += 1
        tally[SUMS] += lateness

    def note_end(self, attempt: Attempt, outcome: int | None) -> None:
        tally = self._by_task_and_queue[attempt.task.name][attempt.record.queue]
        tally[DURATION + bisect_left(BOUNDS, attempt.duration)] += 1
        tally[SUMS + 1] += attempt.duration
        if outcome is not None:
            tally[outcome] += 1

    def take(self, is_last: bool) -> Counts | None:
        tallies, due = self._by_task_and_queue, self._sent_at + _SEND_EVERY_SECONDS
        if not tallies or not (is_last or time.monotonic() > due):
            return None
        counts = Counts({}, {})
        for task in list(islice(tallies, _TASKS_PER_EXCHANGE)):
            for queue, tally in tallies.pop(task).items():
                counts.queues[queue] = add_tallies(counts.queues.get(queue), tally)
                counts.tasks[task] = add_tallies(counts.tasks.get(task), tally)
        if not tallies:
            self._sent_at = time.monotonic()
        return counts
