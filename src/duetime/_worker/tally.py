"""A worker's statistics, gathered in memory and sent along with an exchange about once a second."""

import time
from bisect import bisect_left
from collections import defaultdict

from duetime._model.stats import BOUNDS, OUTCOMES
from duetime._store.stats import DURATION, LATENESS, SUMS, TALLY_SIZE

COMPLETE, RETRIED = OUTCOMES.index("complete"), OUTCOMES.index("retried")

_SEND_EVERY_SECONDS = 0.5


class Tallies:
    """The server counts the other outcomes itself, since no worker need see them."""

    def __init__(self) -> None:
        self._by_queue: dict[str, list[float]] = defaultdict(lambda: [0] * TALLY_SIZE)
        self._sent_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._by_queue)

    def note_start(self, queue: str, lateness: float) -> None:
        tally = self._by_queue[queue]
        tally[LATENESS + bisect_left(BOUNDS, lateness)] += 1
        tally[SUMS] += lateness

    def note_end(self, queue: str, duration: float, outcome: int | None) -> None:
        tally = self._by_queue[queue]
        tally[DURATION + bisect_left(BOUNDS, duration)] += 1
        tally[SUMS + 1] += duration
        if outcome is not None:
            tally[outcome] += 1

    def take(self, is_last: bool) -> dict[str, list[float]] | None:
        due = self._sent_at + _SEND_EVERY_SECONDS
        if not self._by_queue or not (is_last or time.monotonic() > due):
            return None
        taken, self._sent_at = dict(self._by_queue), time.monotonic()
        self._by_queue.clear()
        return taken
