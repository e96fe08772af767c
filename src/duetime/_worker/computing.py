"""Finding the task whose threads compute, and so keep the GIL from the event loop."""

import sys
import time
from collections import Counter
from collections.abc import Iterable

from duetime._worker.attempt import Attempt

_LAG_SECONDS = 0.004  # a thread that computes is asked for the GIL after 5 ms
_LONG_ENOUGH_SECONDS = 1
_SHARE_OF_A_CORE = 0.15


class ComputingWatch:
    """`task` is the one that computes most, while the loop has lagged for a while."""

    def __init__(self) -> None:
        self.task: str | None = None
        self._since: float | None = None
        self._last: dict[int, float] = {}
        self._used: Counter[str] = Counter()  # µs of CPU by task

    def look(self, lag: float, running: Iterable[Attempt]) -> None:
        if lag < _LAG_SECONDS:
            self.task = self._since = None
            return
        now, threads = time.monotonic(), {each.thread_id: each for each in running}
        seconds = {ident: _cpu_seconds(ident, len(threads)) for ident in threads if ident}
        if self._since is None:
            self._since, self._used = now, Counter()
        else:
            for ident, total in seconds.items():
                used = total - self._last.get(ident, total)
                self._used[threads[ident].record.task] += round(used * 1e6)
        self._last = seconds
        if now - self._since > _LONG_ENOUGH_SECONDS:
            is_busy = self._used.total() > _SHARE_OF_A_CORE * (now - self._since) * 1e6
            self.task = self._used.most_common(1)[0][0] if is_busy else None
            self._since, self._used = now, Counter()


def _cpu_seconds(thread_id: int, threads: int) -> float:
    """macOS has no clock for another thread, so there each counts for an equal part."""
    if sys.platform == "linux":
        return time.clock_gettime(time.pthread_getcpuclockid(thread_id))
    return time.process_time() / threads
