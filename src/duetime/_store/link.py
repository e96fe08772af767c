"""Runs operations against the server, from any thread, fork or event loop."""

import asyncio
import os
import time
import weakref
from collections.abc import AsyncGenerator, Iterable
from functools import cached_property
from typing import Any, TypeVar

from duetime._store.address import Address, find_address
from duetime._store.delivery import FAILURES, Delivery, Line, Target
from duetime._store.requests import Operation, Request

T = TypeVar("T")

_LINES_PER_LOOP = 16


class _LoopLines:
    """The connections of one event loop, closed when the loop shuts down."""

    def __init__(self) -> None:
        self.lines = [Line() for _ in range(_LINES_PER_LOOP)]
        self.idle = list(self.lines)
        self.vacancy = asyncio.Semaphore(_LINES_PER_LOOP)
        self.last_reply = 0.0
        # asyncio has no shutdown hook, but it does close the async generators that it has seen.
        self.closer = _close_when_closed(self.lines)


async def _close_when_closed(lines: list[Line]) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        await _ahang_up(lines)


async def _ahang_up(lines: Iterable[Line]) -> None:
    for line in lines:
        connection, line.connection = line.connection, None
        if connection:
            await connection.disconnect(nowait=True)


def _hang_up(line: Line) -> None:
    connection, line.connection = line.connection, None
    if connection:
        connection.disconnect()


class Link:
    def __init__(self, address: Address | None, namespace: str, timeout: float) -> None:
        self._address, self.namespace, self.timeout = address, namespace, timeout
        self._idle: list[Line] = []
        self._loops: dict[asyncio.AbstractEventLoop, _LoopLines] = {}
        _links.add(self)

    @cached_property
    def target(self) -> Target:
        return Target(self._address or find_address(), self.namespace, self.timeout)

    def twin(self, timeout: float | None = None) -> "Link":
        """A link to the same place, whose requests never queue behind this one's."""
        return Link(self.target.address, self.namespace, timeout or self.timeout)

    def redirected(self, url: str | None, namespace: str | None) -> "Link":
        return Link(
            Address(url) if url else self._address, namespace or self.namespace, self.timeout
        )

    def run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    reply = self._perform(step)
                except Exception as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result

    async def arun(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    reply = await self._aperform(step)
                except Exception as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for line in idle:
            _hang_up(line)

    async def aclose(self) -> None:
        self.close()
        if pool := self._loops.get(asyncio.get_running_loop()):
            await _ahang_up(list(pool.idle))

    def _perform(self, request: Request | float) -> Any:
        if not isinstance(request, Request):
            time.sleep(request)
            return None
        target = self.target
        try:
            line = self._idle.pop()
        except IndexError:
            line = Line()
        delivery = Delivery(request, target, line, time.monotonic())
        try:
            while True:
                try:
                    patience = delivery.patience()
                    if not line.connection or line.patience != patience:
                        _hang_up(line)
                        line.connection, line.patience = (
                            target.address.connection(patience),
                            patience,
                        )
                        line.connection.connect()
                    delivery.is_sent = True
                    line.connection.send_packed_command((delivery.command(),), False)
                    return line.connection.read_response()
                except FAILURES as error:
                    if not delivery.keeps_connection(error):
                        _hang_up(line)
                    time.sleep(delivery.pause_after(error))
        except BaseException:
            _hang_up(line)  # a reply may still be on its way
            raise
        finally:
            self._idle.append(line)

    async def _aperform(self, request: Request | float) -> Any:
        if not isinstance(request, Request):
            return await asyncio.sleep(request)
        target, began = self.target, time.monotonic()
        pool = self._loops.get(asyncio.get_running_loop()) or await self._open_loop()
        await pool.vacancy.acquire()
        line = pool.idle.pop()
        # Time spent behind our own requests, while the server answered them, is no outage.
        delivery = Delivery(request, target, line, max(began, pool.last_reply))
        try:
            while True:
                try:
                    async with asyncio.timeout(delivery.patience()):
                        if not line.connection:
                            line.connection = target.address.async_connection()
                            await line.connection.connect()
                        delivery.is_sent = True
                        await line.connection.send_packed_command(delivery.command(), False)
                        reply = await line.connection.read_response()
                except FAILURES as error:
                    if not delivery.keeps_connection(error):
                        await _ahang_up([line])
                    await asyncio.sleep(delivery.pause_after(error))
                else:
                    pool.last_reply = time.monotonic()
                    return reply
        except BaseException:
            await _ahang_up([line])
            raise
        finally:
            pool.idle.append(line)
            pool.vacancy.release()

    async def _open_loop(self) -> _LoopLines:
        for loop in list(self._loops):
            if loop.is_closed():
                self._loops.pop(loop, None)
        pool = self._loops[asyncio.get_running_loop()] = _LoopLines()
        await anext(pool.closer)
        return pool


_links: "weakref.WeakSet[Link]" = weakref.WeakSet()
_inherited: list[object] = []


def _forget_parent_connections() -> None:
    for link in _links:
        # Kept alive: closing an async connection would unregister it in the parent's epoll too.
        _inherited.append(link._loops)
        link._idle, link._loops = [], {}


os.register_at_fork(after_in_child=_forget_parent_connections)
