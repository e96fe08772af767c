"""A worker under a supervisor."""

import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack

from duetime._client.context import JobContext
from duetime._client.core import Core
from duetime._store.exchange import ExchangeReply
from duetime._worker import messages
from duetime._worker.attempt import after_stop
from duetime._worker.deadlines import DeadlineBoard
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.log import logger
from duetime._worker.member import Member
from duetime._worker.reports import requeued
from duetime._worker.worker import Worker

_SUSPECTS_EVERY = 0.2
_PEAK_MEMORY_UNIT = 1 if sys.platform == "darwin" else 1024


class SupervisedWorker(Worker):
    """The supervisor renews its lease, and hands back its jobs once the process is gone."""

    def __init__(self, core: Core, assignment: messages.Assignment, channel: socket.socket) -> None:
        setup = assignment.setup
        core.store = core.store.redirected(setup.url, setup.namespace)
        super().__init__(core, setup.options)
        self._id, self._kind, self._lineage = (
            assignment.worker_id,
            assignment.kind,
            assignment.lineage,
        )
        self._board = DeadlineBoard(setup.options.concurrency, assignment.board_descriptor)
        self._channel, self._max_memory, self._reserved_slots = (
            channel,
            setup.max_memory,
            assignment.reserved_slots,
        )
        self._told_of_suspects = 0.0
        self._healthy_when_draining: int | None = None

    def reserve_slots(self, slots: int) -> None:
        self._reserved_slots = slots
        if self._exchange:
            self._exchange.executor.reserved_slots = slots
            self._call_in_loop(self._exchange.wake)

    def hurry(self) -> None:
        self.stop()
        self._call_in_loop(self._out_of_grace.set)

    async def _join(self, member: Member, stack: AsyncExitStack) -> None:
        store = member.store
        joining = messages.Joining(store.target.address.url, store.namespace, store.options.timeout)
        messages.send(self._channel, joining)
        await store.arun(member.join())

    def _on_started(self) -> None:
        super()._on_started()
        self.reserve_slots(self._reserved_slots)
        messages.send(self._channel, messages.Started())

    def _on_reply(self, reply: ExchangeReply) -> None:
        assert self._exchange
        if (
            reply.notices
            and reply.notices.has_suspects
            and time.monotonic() > self._told_of_suspects + _SUSPECTS_EVERY
        ):
            self._told_of_suspects = time.monotonic()
            messages.send(self._channel, messages.Suspects())
        if self._healthy_when_draining is not None:
            self._drain()
        elif self._max_memory and self._exchange.executor.has_run_a_job:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_MEMORY_UNIT
            if peak > self._max_memory:
                logger.warning("This process has grown to %d MiB, and is replaced", peak // 2**20)
                self._drain()

    def _on_stuck(self, job: JobContext) -> None:
        logger.warning(
            "Job %s of %s has not stopped, so this process is replaced", job.job_id, job.task
        )
        self._drain()

    def _on_overrun(self, job: JobContext) -> None:
        job._has_timed_out |= not job.cancelled
        self._ask_to_be_killed([job])

    def _drain(self) -> None:
        assert self._exchange
        healthy = self._exchange.executor.healthy
        if healthy != self._healthy_when_draining:
            self._healthy_when_draining = healthy
            self._exchange.stop_claiming()
            messages.send(self._channel, messages.Draining(healthy))

    async def _exchange_until_done(self, exchange: ExchangeLoop, until_idle: bool) -> None:
        await exchange.run(until_idle, until_stuck=True)
        if stuck := exchange.executor.stopper.stuck:
            self._ask_to_be_killed(stuck)

    def _ask_to_be_killed(self, stuck: Iterable[JobContext]) -> None:
        outcomes = [requeued(after_stop(job, None)) for job in stuck if not job._is_over]
        messages.send(self._channel, messages.KillMe(outcomes))
        threading.Event().wait()

    def _on_signal(self, number: int) -> None:
        # A terminal or systemd signals every process, so only the supervisor counts signals.
        if number == signal.SIGTERM:
            self.stop()
