"""A module for each Python peer, with a class `Queue`.

Its tasks are "async" or "sync", which do nothing, "io", which waits, "flaky", and "chain", whose
jobs each enqueue the next.
"""

from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any

import probe

Jobs = list[tuple[int, float | None]]  # a number, and a due time or None for now


class Adapter(ABC):
    enqueue_many: Any = None  # a peer with a bulk call defines it, taking a task and Jobs

    def __init__(self, url: str, settings: dict[str, Any]) -> None:
        self.url, self.settings, self.concurrency = url, settings, settings["concurrency"]

    def async_bodies(self) -> dict[str, Any]:
        """The tasks of a peer that runs coroutines, by name."""

        async def chain(number: int, tag: str) -> None:
            if following := probe.next_in_chain(number):
                await self.enqueue("chain", following, None)

        return {
            "async": probe.async_noop,
            "sync": probe.sync_noop,
            "io": probe.async_io,
            "flaky": probe.async_flaky,
            "chain": chain,
        }

    async def connect(self, stack: AsyncExitStack) -> None:  # noqa: B027
        """Open the producer's client, where the peer needs that."""

    @abstractmethod
    async def enqueue(self, task: str, number: int, due: float | None) -> None: ...

    @abstractmethod
    def work(self) -> None:
        """Run one worker for ever."""


def as_datetime(due: float | None) -> datetime | None:
    return None if due is None else datetime.fromtimestamp(due, UTC)
