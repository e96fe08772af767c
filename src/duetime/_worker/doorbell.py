"""Waiting for the server to say that there is something new."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from duetime._model.errors import DuetimeError
from duetime._store.link import Link
from duetime._store.membership import wait_for_wakeup
from duetime._worker.options import POLL_SECONDS


class Doorbell:
    """Takes one ring each time it is armed, so that a busy worker leaves rings to idle ones."""

    def __init__(self, link: Link, bells: list[str], on_ring: Callable[[], None]) -> None:
        self._link, self._bells, self._on_ring = link, bells, on_ring
        self._listener: asyncio.Task[None] | None = None

    def arm(self) -> None:
        if not self._listener:
            self._listener = asyncio.create_task(self._listen())

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])

    async def _listen(self) -> None:
        has_rung = False
        while not has_rung:
            with suppress(DuetimeError):  # the exchange meets the same trouble, and reports it
                has_rung = await self._link.arun(wait_for_wakeup(self._bells))
                continue
            await asyncio.sleep(POLL_SECONDS)
        self._listener = None
        self._on_ring()
