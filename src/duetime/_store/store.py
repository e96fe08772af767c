"""Runs operations against the server, from any thread, fork or event loop."""

import asyncio
import os
import time
import weakref
from collections.abc import AsyncGenerator, Iterable
from functools import cached_property
from typing import Any, TypeVar

from duetime._store.address import Address, find_address
from duetime._store.delivery import Delivery, Sender
from duetime._store.protocol import AsyncConnection
from duetime._store.requests import FAILURES, Operation, Probe, Request, Step
from duetime._store.target import StoreOptions, Target

T = TypeVar("T")

_SENDERS_PER_LOOP = 16


class _LoopSenders:
    """The connections of one event loop, closed when the loop shuts down."""

    def __init__(self) -> None:
        self.senders = [Sender() for _ in range(_SENDERS_PER_LOOP)]
        self.idle = list(self.senders)
        self.vacancy = asyncio.Semaphore(_SENDERS_PER_LOOP)
        self.last_reply = 0.0
        # asyncio has no shutdown hook, but it does close the async generators that it has seen.
        self.closer = _close_when_closed(self.senders)


async def _close_when_closed(senders: list[Sender]) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        await _ahang_up(senders)


async def _ahang_up(senders: Iterable[Sender]) -> None:
    for sender in senders:
        connection, sender.connection = sender.connection, None
        if connection:
            await connection.close()


def _hang_up(sender: Sender) -> None:
    connection, sender.connection = sender.connection, None
    if connection:
        connection.disconnect()


class Store:
    def __init__(self, address: Address | None, namespace: str, options: StoreOptions) -> None:
        self._address, self.namespace, self.options = address, namespace, options
        self._idle: list[Sender] = []
        self._loops: dict[asyncio.AbstractEventLoop, _LoopSenders] = {}
        _stores.add(self)

    @cached_property
    def target(self) -> Target:
        return Target(self._address or find_address(), self.namespace, self.options)

    def twin(self, longest_timeout: float = float("inf")) -> "Store":
        """A store to the same place, whose requests never queue behind this one's."""
        options = self.options._replace(timeout=min(self.options.timeout, longest_timeout))
        twin = Store(self.target.address, self.namespace, options)
        twin.target.share_nodes_of(self.target)
        return twin

    def redirected(self, url: str | None, namespace: str | None) -> "Store":
        return Store(
            Address(url) if url else self._address, namespace or self.namespace, self.options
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
        for sender in idle:
            _hang_up(sender)

    async def aclose(self) -> None:
        self.close()
        if pool := self._loops.get(asyncio.get_running_loop()):
            await _ahang_up(list(pool.idle))

    def _perform(self, step: Step) -> Any:
        if not isinstance(step, Request):
            return self._probe(step) if isinstance(step, Probe) else time.sleep(step)
        target = self.target
        try:
            sender = self._idle.pop()
        except IndexError:
            sender = Sender()
        delivery = Delivery(step, target, sender, time.monotonic())
        try:
            while True:
                try:
                    node = target.trusted_node() or self.run(target.locate(delivery.patience()))
                    patience = delivery.patience()
                    if not sender.connection or sender.node != node or sender.patience != patience:
                        _hang_up(sender)
                        sender.connection = target.address.connection(node, patience)
                        sender.node, sender.patience = node, patience
                        sender.connection.connect()
                    sender.connection.send_packed_command((delivery.command(),), False)
                    reply = sender.connection.read_response()
                    if delivery.replicas is not None:
                        delivery.await_replicas()
                        self.run(delivery.check_replicas(sender.connection.read_response()))
                    return reply
                except FAILURES as error:
                    if not delivery.keeps_connection(error):
                        _hang_up(sender)
                    self.run(delivery.prepare_resend(error))
        except BaseException:
            _hang_up(sender)  # a reply may still be on its way
            raise
        finally:
            self._idle.append(sender)

    async def _aperform(self, step: Step) -> Any:
        if not isinstance(step, Request):
            return await (self._aprobe(step) if isinstance(step, Probe) else asyncio.sleep(step))
        target, began = self.target, time.monotonic()
        pool = self._loops.get(asyncio.get_running_loop()) or await self._open_loop()
        await pool.vacancy.acquire()
        sender = pool.idle.pop()
        # Time spent behind our own requests, while the server answered them, is no outage.
        delivery = Delivery(step, target, sender, max(began, pool.last_reply))
        try:
            while True:
                try:
                    node = target.trusted_node() or await self.arun(
                        target.locate(delivery.patience())
                    )
                    connection, patience = sender.connection, delivery.patience()
                    if not (connection and connection.is_open and sender.node == node):
                        await _ahang_up([sender])
                        connection = AsyncConnection(target.address.async_connection(node))
                        sender.connection, sender.node = connection, node
                        await connection.open(patience)
                        patience = delivery.patience()
                    connection.send(delivery.command(), patience)
                    reply = await connection.reply()
                    if delivery.replicas is not None:
                        delivery.await_replicas()
                        await self.arun(delivery.check_replicas(await connection.reply()))
                except FAILURES as error:
                    if not delivery.keeps_connection(error):
                        await _ahang_up([sender])
                    await self.arun(delivery.prepare_resend(error))
                else:
                    pool.last_reply = time.monotonic()
                    return reply
        except BaseException:
            await _ahang_up([sender])
            raise
        finally:
            pool.idle.append(sender)
            pool.vacancy.release()

    def _probe(self, probe: Probe) -> Any:
        connection = self.target.address.connection(probe.node, probe.time_left())
        try:
            connection.send_command(*probe.words)
            return connection.read_response()
        finally:
            connection.disconnect()

    async def _aprobe(self, probe: Probe) -> Any:
        connection = self.target.address.async_connection(probe.node)
        try:
            async with asyncio.timeout(probe.time_left()):
                await connection.send_command(*probe.words)
                return await connection.read_response()
        finally:
            await connection.disconnect(nowait=True)

    async def _open_loop(self) -> _LoopSenders:
        for loop in list(self._loops):
            if loop.is_closed():
                self._loops.pop(loop, None)
        pool = self._loops[asyncio.get_running_loop()] = _LoopSenders()
        await anext(pool.closer)
        return pool


_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()
_inherited: list[object] = []


def _forget_parent_connections() -> None:
    for store in _stores:
        # Kept alive: closing an async connection would unregister it in the parent's epoll too.
        _inherited.append(store._loops)
        store._idle, store._loops = [], {}


os.register_at_fork(after_in_child=_forget_parent_connections)
