"""Queues and workers, as they are now."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from duetime._client.listing import AsyncListing
from duetime._model.records import QueueInfo, WorkerInfo
from duetime._store.overview import read_queues, read_workers

if TYPE_CHECKING:
    from duetime._client.app import App


class Queues:
    """`app.queues`"""

    def __init__(self, app: "App") -> None:
        self._app = app

    def list(self) -> Sequence[QueueInfo]:
        """The queues that have unfinished jobs, or had some a moment ago, by name."""
        return self._app._link.run(read_queues())

    def alist(self) -> AsyncListing[QueueInfo]:
        """The async twin of `list`."""
        return AsyncListing(lambda: self._app._link.arun(read_queues()))


class Workers:
    """`app.workers`"""

    def __init__(self, app: "App") -> None:
        self._app = app

    def list(self) -> Sequence[WorkerInfo]:
        """The worker processes whose lease holds, newest first."""
        return self._app._link.run(read_workers())

    def alist(self) -> AsyncListing[WorkerInfo]:
        """The async twin of `list`."""
        return AsyncListing(lambda: self._app._link.arun(read_workers()))
