"""Work that a job hands to a thread or a process. An attempt has not stopped until that has."""

import signal
import threading
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.pool import Pool
from typing import Any
from weakref import WeakSet

import psutil

from duetime._worker.family import is_alive, send_to_all

_PRUNED_FROM = 64


class Offloads:
    """Any thread may add to it. tracking.py does."""

    def __init__(self) -> None:
        self.thread_ids: set[int] = set()
        self.pools: WeakSet[Pool] = WeakSet()
        self._futures: set[Future[Any]] = set()
        self._abandoned: WeakSet[Future[Any]] = WeakSet()
        self._processes: set[psutil.Process] = set()
        self._closing: list[threading.Thread] = []
        self._prune_at = _PRUNED_FROM

    @property
    def is_busy(self) -> bool:
        return bool(self._futures or self.pools) or any(map(is_alive, self._processes.copy()))

    @property
    def has_abandoned_call(self) -> bool:
        """Whether one goes on that the job has given up, as `asyncio.wait_for` does."""
        return any(future in self._abandoned for future in self._futures.copy())

    def add_future(self, future: "Future[Any]") -> None:
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)

    def note_abandoned(self, future: "Future[Any]") -> None:
        self._abandoned.add(future)

    def add_process(self, pid: int) -> None:
        if len(self._processes) >= self._prune_at:
            self._prune()
            self._prune_at = 2 * len(self._processes) + _PRUNED_FROM
        with suppress(psutil.Error):
            self._processes.add(psutil.Process(pid))

    def note_stop(self) -> None:
        """Calls that have not begun are called off. Later ones may be the job's clean-up."""
        self._note_descendants()
        for future in self._futures.copy():
            future.cancel()

    def kill_processes(self) -> bool:
        """Returns whether there were any. A pool would replace them, so its own are left."""
        self._note_descendants()
        return bool(send_to_all(self._processes.copy(), signal.SIGKILL))

    def end(self) -> bool:
        """For a job that no longer runs. Returns whether all is over."""
        while self.pools:
            closing = threading.Thread(target=_close, args=(self.pools.pop(),), daemon=True)
            closing.start()
            self._closing.append(closing)
        is_closing = any(thread.is_alive() for thread in self._closing)
        return not (self.kill_processes() or self._futures or is_closing)

    def _note_descendants(self) -> None:
        """Once a shell has been killed, nothing leads to the program that it ran."""
        self._prune()
        for process in self._processes.copy():
            with suppress(psutil.Error):
                self._processes.update(process.children(recursive=True))

    def _prune(self) -> None:
        self._processes -= {each for each in self._processes.copy() if not is_alive(each)}


def _close(pool: Pool) -> None:
    pool.terminate()
    pool.join()
