"""Waiting for the server to say that there is something new."""

import asyncio
from collections.abc import Callable

from duetime._model.errors import DuetimeError
from duetime._store.membership import wait_for_wakeup
from duetime._store.store import Store
from duetime._worker.options import POLL_SECONDS


class WakeupListener:
    """Takes one wake-up each time it is armed, so that a busy worker leaves them to idle ones."""

    def __init__(self, store: Store, keys: list[str], on_wakeup: Callable[[], None]) -> None:
        self._store, self._keys, self._on_wakeup = store, keys, on_wakeup
        self._loop = asyncio.get_running_loop()
        self._armed: asyncio.Future[None] = self._loop.create_future()
        self._listening = self._loop.create_task(self._listen())

    def arm(self) -> None:
        if not self._armed.done():
            self._armed.set_result(None)

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])

    async def _listen(self) -> None:
        while True:
            await self._armed
            try:
                if await self._store.arun(wait_for_wakeup(self._keys)):
                    self._armed = self._loop.create_future()
                    self._on_wakeup()
            except DuetimeError:  # the exchange meets the same trouble, and reports it
                await asyncio.sleep(POLL_SECONDS)
