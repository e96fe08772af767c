"""An async connection. redis-py opens it and logs in, and then replies are read straight from the
transport, which takes half the time."""

import asyncio
import time
from collections import deque
from typing import Any

import hiredis
from redis import exceptions
from redis.connection import DefaultParser

from duetime._store.alarm import NEVER, Alarm


class AsyncConnection(asyncio.Protocol):
    """It serves one caller at a time, who sends and then awaits each reply."""

    def __init__(self, opener: Any) -> None:
        """`opener` is a connection of redis-py that has not been opened."""
        self._opener = opener
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(
            protocolError=exceptions.InvalidResponse, replyError=DefaultParser.parse_error
        )
        self._replies: deque[Any] = deque()
        self._waiter: asyncio.Future[Any] | None = None
        self._deadline, self._alarm = NEVER, Alarm(self._time_out)
        self.is_open = False

    async def open(self, timeout: float) -> None:
        async with asyncio.timeout(timeout):
            await self._opener.connect()
        self._transport: asyncio.Transport = self._opener._writer.transport
        self._transport.set_protocol(self)
        self.is_open = not self._transport.is_closing()

    async def close(self) -> None:
        self.is_open = False
        self._alarm.close()
        await self._opener.disconnect(nowait=True)

    def send(self, command: bytes, timeout: float) -> None:
        """Its replies raise TimeoutError if they take longer."""
        if not self.is_open:
            raise _closed()
        self._transport.write(command)
        self._deadline = time.monotonic() + timeout

    def reply(self) -> "asyncio.Future[Any]":
        future = self._waiter = self._loop.create_future()
        if self._replies or not self.is_open:
            self._deliver(self._replies.popleft() if self._replies else _closed())
        else:
            self._alarm.set(self._deadline)
        return future

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                self._deliver(reply)
        except exceptions.InvalidResponse as error:
            self._deliver(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        if self._waiter:
            self._deliver(exc if isinstance(exc, OSError) else _closed())

    def _deliver(self, reply: Any) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is None or waiter.done():
            self._replies.append(reply)
        elif isinstance(reply, Exception):
            waiter.set_exception(reply)
        else:
            waiter.set_result(reply)

    def _time_out(self) -> None:
        if self._waiter:
            self._deliver(TimeoutError())


def _closed() -> exceptions.ConnectionError:
    return exceptions.ConnectionError("the server closed the connection")
