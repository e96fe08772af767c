"""Renews leases from a thread, whatever the event loop is doing."""

import threading
from collections.abc import Callable, Collection

from duetime._model.errors import DuetimeError
from duetime._store import membership
from duetime._store.store import Store

_BEATS_PER_LEASE = 4
_RETRY_SECONDS = 0.1


class Heartbeat:
    def __init__(self, store: Store, lease: float, alive: Callable[[], Collection[str]]) -> None:
        # A silent connection must be given up well within the lease.
        self._store = store.twin(lease / 2)
        self._interval = lease / _BEATS_PER_LEASE
        self._alive = alive
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="duetime-heartbeat", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def run_once(self) -> float:
        """Returns the seconds until the next beat."""
        try:
            if worker_ids := self._alive():
                self._store.run(membership.renew(worker_ids))
        except DuetimeError:  # the exchange meets the same trouble, and reports it
            return _RETRY_SECONDS
        return self._interval

    def _run(self) -> None:
        wait = self._interval
        while not self._stopped.wait(wait):
            wait = self.run_once()
        self._store.close()
