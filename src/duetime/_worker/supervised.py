"""A worker process's side of its supervision."""

import socket
import threading
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

from duetime._model.errors import DuetimeError
from duetime._model.records import Blockage
from duetime._model.text import indented
from duetime._worker import messages
from duetime._worker.attempt import Attempt
from duetime._worker.board import Board
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.failures import outcome_of_stop
from duetime._worker.handoff import call_in_loop
from duetime._worker.log import flush_output, logger
from duetime._worker.login import pass_on_logins
from duetime._worker.member import Member
from duetime._worker.options import EXIT_SECONDS, STUCK_AFTER_SECONDS
from duetime._worker.pool.memory import peak_memory
from duetime._worker.relief import Relief
from duetime._worker.reports import requeued
from duetime._worker.shutdown import Shutdown
from duetime._worker.spawning import Spawner
from duetime._worker.supervision import Block

_LOGIN_SECONDS = 10


class Supervised:
    """The supervisor renews the lease, and hands back the jobs once the process is gone.

    A process that is to be replaced *drains*: it claims no more, and ends when its jobs have.
    """

    isolates_suspects = True
    _exchange: ExchangeLoop
    _relief: Relief

    def __init__(self, assignment: messages.Assignment, channel: socket.socket) -> None:
        self._setup, self._channel = assignment.setup, channel
        self.worker_id, self.lineage = assignment.worker_id, assignment.lineage
        self.board = Board(self._setup.options.concurrency, assignment.board_descriptor)
        self.has_turns, self.isolated_tasks = assignment.has_turns, set(assignment.isolated_tasks)
        self.launcher = Spawner(self._setup)
        self.shutdown = Shutdown(self._setup.options.grace)
        self._reserved_slots = assignment.reserved_slots
        self._has_started = self._is_draining = False
        self._healthy_told: int | None = None
        self._blockage: Blockage | None = None
        self._cancel_seen: tuple[Attempt, float] | None = None

    def obey(self, message: messages.Message) -> None:
        """From the thread that reads what the supervisor says."""
        if isinstance(message, messages.Hurry):
            self.shutdown.hurry()
        elif isinstance(message, messages.Isolate):
            self.isolated_tasks.add(message.task)
        elif isinstance(message, messages.Drain):
            self._is_draining = True
        elif isinstance(message, messages.ReservedSlots):
            self._reserved_slots = message.slots
        if self._has_started:
            call_in_loop(self._exchange.loop, self._follow_orders)

    def isolate(self, task: str) -> None:
        if task not in self.isolated_tasks:
            self.isolated_tasks.add(task)
            self._tell(messages.Isolate(task))

    @asynccontextmanager
    async def membership(self, member: Member) -> AsyncIterator[None]:
        store = member.store
        if provider := store.options.credentials:
            seconds = min(self._setup.options.lease / 4, _LOGIN_SECONDS)
            pass_on_logins(provider, seconds, lambda login: self._tell(messages.LoggedIn(login)))
        self._tell(
            messages.Joining(store.target.address.url, store.namespace, store.options.timeout)
        )
        await store.arun(member.join())
        yield
        if self._exchange.executor.running:  # their threads or tasks could hold up the exit
            self._ask_to_be_killed(())
        # So could a thread that a job has left behind.
        timer = threading.Timer(EXIT_SECONDS, self._ask_to_be_killed, [()])
        timer.daemon = True
        timer.start()

    def on_started(self, exchange: ExchangeLoop) -> None:
        self._exchange, self._has_started = exchange, True
        self._relief = Relief(
            exchange.member.store, self.worker_id, exchange.executor, exchange.loop
        )
        self._follow_orders()
        self._tell(messages.Started())

    def on_reply(self) -> None:
        executor, most = self._exchange.executor, self._setup.max_memory
        if most and executor.has_run_a_job and not self._is_draining and peak_memory() > most:
            logger.warning("This process has grown to %d MiB, and is replaced", peak_memory() >> 20)
            self._is_draining = True
        if self._is_draining:
            self._drain(executor.healthy)
            if executor.running and not (executor.healthy or executor.unreported):
                self._ask_to_be_killed(executor.stopper.stuck.items())

    def on_stuck(self, attempt: Attempt, stack: str) -> None:
        logger.warning(
            "Job %s of %s has not stopped, so this process is replaced, and the task's jobs get "
            "processes of their own, as with process=True. It is at:%s",
            attempt.job_id,
            attempt.record.task,
            indented(stack),
        )
        self.isolate(attempt.record.task)
        self._drain(self._exchange.executor.healthy)

    def on_pool_failure(self, reason: str | None) -> None:
        self._tell(messages.PoolFailed(reason is not None))

    def on_blocked(self, block: Block | None) -> None:
        blocker, relief = block.attempt if block else None, self._relief
        is_overdue = bool(block and blocker and self._is_overdue(blocker, block.seconds))
        blockage = _blockage(block) if block and block.seconds > self._setup.options.lease else None
        if blockage != self._blockage:
            self._tell(messages.Blocked(blockage))
        if blockage and not self._blockage:
            logger.warning("This process is replaced, since %s", blockage)
        # The blocker may yet finish. Another process serves the queue, and the jobs beside it.
        has_stood_still = bool(blockage and self._blockage)
        self._blockage = blockage
        if blocker and (blockage or is_overdue):
            self.isolate(blocker.record.task)
        if block:
            relief.look_after_others(blocker, hands_back=has_stood_still)
        if blockage or is_overdue:
            self._drain(len(relief.others_running(blocker)))
        if has_stood_still or is_overdue:
            relief.note_unreported()
        with suppress(DuetimeError):  # the next look tries again
            relief.send(blockage)
        if block and blocker and is_overdue:
            logger.warning(
                "Job %s still blocks the loop, so its process is killed, and other jobs go back",
                blocker.job_id,
            )
            self._ask_to_be_killed([(blocker, block.stack)])
        if has_stood_still and not (blocker or relief.others_running(None)):
            self._ask_to_be_killed(())  # no job needs it

    def _is_overdue(self, blocker: Attempt, seconds: float) -> bool:
        """Whether it has gone on for too long after its timeout or a cancel."""
        now, watch = time.monotonic(), self._exchange.executor.stopper.watches.get(blocker)
        if watch and blocker.cancelled:
            return now > watch.deadline and seconds > STUCK_AFTER_SECONDS
        if watch:
            # If its time ran out before it began to block, that went to another job.
            began, timeout = now - seconds, (blocker.timeout or 0) / 1000
            deadline = watch.deadline if watch.deadline > began else began + timeout
            if now > deadline + STUCK_AFTER_SECONDS:
                blocker.has_timed_out = True
                return True
        if blocker.job_id not in self._relief.reply.cancels:
            return False
        if not (self._cancel_seen and self._cancel_seen[0] is blocker):
            self._cancel_seen = blocker, now
        return now > self._cancel_seen[1] + STUCK_AFTER_SECONDS

    def _follow_orders(self) -> None:
        self._exchange.executor.slots.reserved = self._reserved_slots
        self._exchange.is_claiming &= not self._is_draining
        self._exchange.wake()

    def _drain(self, healthy: int) -> None:
        self._is_draining, self._exchange.is_claiming = True, False
        if healthy != self._healthy_told:
            self._healthy_told = healthy
            self._tell(messages.Draining(healthy))

    def _ask_to_be_killed(self, stuck: Iterable[tuple[Attempt, str]]) -> NoReturn:
        outcomes = [requeued(outcome_of_stop(*each)) for each in stuck if not each[0].is_over]
        flush_output()
        self._tell(messages.KillMe(outcomes))
        while True:
            threading.Event().wait()

    def _tell(self, message: messages.Message) -> None:
        messages.send(self._channel, message)


def _blockage(block: Block) -> Blockage:
    if attempt := block.attempt:
        return Blockage(job_id=attempt.job_id, task=attempt.record.task, stack=block.stack)
    return Blockage(stack=block.stack)
