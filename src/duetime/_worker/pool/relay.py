"""Stores the steps of a job process through its worker."""

import asyncio
import threading
from concurrent.futures import Future

from duetime._client.journal import Stored
from duetime._worker.attempt import Attempt
from duetime._worker.pool.channel import Channel, Confirmed, Stepped


class StepRelay:
    """The job is alone in its process, so it can block until the answer comes."""

    def __init__(
        self, channel: Channel, sending: threading.Lock, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._channel, self._sending, self._loop = channel, sending, loop

    def is_on_loop(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def store(self, attempt: Attempt, step: bytes) -> Stored:
        with self._sending:
            self._channel.send(Stepped(step, is_awaited=True))
            if not isinstance(self._channel.receive(), Confirmed):
                attempt.cancelled = True  # the worker has gone
        stored: Future[None] = Future()
        stored.set_result(None)
        return stored

    def note(self, attempt: Attempt, step: bytes) -> None:
        with self._sending:
            self._channel.send(Stepped(step, is_awaited=False))
