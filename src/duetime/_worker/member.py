"""A worker's standing with the server: joining, numbered exchanges, and leaving."""

import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Protocol, TypeVar

import msgspec

from duetime._client.core import Core
from duetime._model.errors import ServerUnavailable
from duetime._store import exchange, membership
from duetime._store.append_only import ask_for_rewrite
from duetime._store.doctor import check_permissions
from duetime._store.exchange import ExchangeReply, Report, Room
from duetime._store.membership import Declarations, Membership, Profile
from duetime._store.requests import Operation
from duetime._worker.log import logger
from duetime._worker.options import WorkerOptions
from duetime._worker.outage import Outage, persist

T = TypeVar("T")


def new_worker_id() -> str:
    return secrets.token_hex(8)


class Lineage(msgspec.Struct):
    """A worker's supervisor, or else itself, and when that began by the monotonic clock."""

    id: str
    began: float


def new_lineage() -> Lineage:
    return Lineage(new_worker_id(), time.monotonic())


class Holder(Protocol):
    """What has the worker's jobs."""

    def job_ids(self) -> list[str]: ...
    def stepped_ids(self) -> list[str]: ...
    def give_up(self, job_ids: Collection[str]) -> None: ...


class Member:
    keys: Membership

    def __init__(
        self, core: Core, options: WorkerOptions, worker_id: str, lineage: Lineage
    ) -> None:
        self.core, self.id, self._lineage = core, worker_id, lineage
        self.store = core.store.twin()
        self.profile = Profile(
            id=worker_id,
            supervisor=lineage.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            concurrency=options.concurrency,
            lease=round(options.lease * 1000),
            queues=options.queues,
        )
        self._outage = Outage()
        self._exchanges = 0

    def join(self) -> Operation[None]:
        yield from check_permissions(self.store.target)
        registry = self.core.registry
        declared = Declarations(
            registry.declarations(), [*registry.rules.values()], self.core.retention
        )
        age = time.monotonic() - self._lineage.began
        self.keys = yield from membership.join(self.profile, self._exchanges, age, declared)

    def ask(self, operation: Callable[[], Operation[T]]) -> Awaitable[T]:
        return self.store.arun(persist(operation, self._outage))

    async def exchange(self, room: Room, report: Report, holder: Holder) -> ExchangeReply | None:
        """Returns None if this worker has been given up for dead."""
        self._exchanges += 1
        number, target = self._exchanges, self.store.target
        if target.needs_rewrite:
            target.needs_rewrite = False
            await self.store.arun(ask_for_rewrite())
        while True:
            reply = await self.ask(lambda: exchange.exchange(self.id, number, room, report))
            refusal = reply.notices and reply.notices.refusal
            if refusal != "out_of_step":
                return None if refusal else reply
            logger.warning("The server has lost its last writes, so some jobs run again")
            # Their steps may be among what is lost, so they go on from what the server has.
            restarted = {*holder.stepped_ids(), *(o.job_id for o in report.outcomes if o.wait)}
            holder.give_up(restarted)
            held = [
                each for each in (*report.job_ids(), *holder.job_ids()) if each not in restarted
            ]
            holder.give_up(await self.ask(partial(exchange.resync, self.id, number, held)))

    async def leave(self) -> None:
        try:
            await self.store.arun(membership.leave(self.id))
        except ServerUnavailable as error:
            logger.warning("Any jobs of this worker go back when its lease runs out: %s", error)
