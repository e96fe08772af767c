"""A worker that looks after itself, in a process that it does not own and cannot replace."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing

from duetime._client.rule_info import unfed_rules
from duetime._model.text import indented
from duetime._worker.attempt import Attempt
from duetime._worker.board import Board
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.heartbeat import Heartbeat
from duetime._worker.log import logger
from duetime._worker.member import Member, new_lineage, new_worker_id
from duetime._worker.options import WorkerOptions
from duetime._worker.pool.forking import ForkServer
from duetime._worker.supervision import Block


class Unsupervised:
    """A job may rely on the memory of the program around it, so only `process=True` moves one.

    Without `may_fork`, not even that does.
    """

    has_turns, isolates_suspects = True, False
    isolated_tasks: frozenset[str] = frozenset()

    def __init__(self, options: WorkerOptions, may_fork: bool = True) -> None:
        self._lease, self._may_fork = options.lease, may_fork
        self.worker_id, self.lineage = new_worker_id(), new_lineage()
        self.board = Board(options.concurrency)
        self.launcher: ForkServer | None = None

    def isolate(self, task: str) -> None:
        """Only a task that has process=True has a process to crash."""

    @asynccontextmanager
    async def membership(self, member: Member) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._may_fork and member.core.registry.has_process_tasks:
                self.launcher = stack.enter_context(closing(ForkServer(member.core)))
            await member.store.arun(member.join())
            stack.callback(Heartbeat(member.store, self._lease, lambda: [self.worker_id]).stop)
            stack.push_async_callback(member.leave)
            for problem in await member.store.arun(unfed_rules(member.core)):
                logger.warning("%s", problem)
            yield

    def on_started(self, exchange: ExchangeLoop) -> None:
        """There is nobody to tell."""

    def on_reply(self) -> None:
        """There is nobody to tell."""

    def on_stuck(self, attempt: Attempt, stack: str) -> None:
        logger.warning(
            "Job %s of %s has not stopped. With no supervisor, this worker can only wait for it. "
            "Give the task process=True. It is at:%s",
            attempt.job_id,
            attempt.record.task,
            indented(stack),
        )

    def on_pool_failure(self, reason: str | None) -> None:
        """The pool has logged it."""

    def on_blocked(self, block: Block | None) -> None:
        """Only a supervisor can help. The watchdog has named the job."""
