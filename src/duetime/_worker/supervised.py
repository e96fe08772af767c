"""A worker process under a supervisor. Its one argument is the socket to the supervisor."""

import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import BinaryIO

from duetime._client.context import JobContext
from duetime._model.errors import DuetimeError
from duetime._store.exchange import ExchangeReply
from duetime._worker import messages
from duetime._worker.attempt import after_stop
from duetime._worker.deadlines import DeadlineBoard
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.loading import load_app
from duetime._worker.log import log_to_stderr, logger
from duetime._worker.member import Member
from duetime._worker.reports import requeued
from duetime._worker.worker import Worker

_SUSPECTS_EVERY = 0.2
_PEAK_MEMORY_UNIT = 1 if sys.platform == "darwin" else 1024


class SupervisedWorker(Worker):
    """The supervisor renews its lease, and hands back its jobs once the process is gone."""

    def __init__(self, assignment: messages.Assignment, channel: socket.socket) -> None:
        setup = assignment.setup
        app = load_app(setup.app)
        app._link = app._link.redirected(setup.url, setup.namespace)
        super().__init__(app, setup.options)
        self._id, self._kind, self._lineage = (
            assignment.worker_id,
            assignment.kind,
            assignment.lineage,
        )
        self._board = DeadlineBoard(setup.options.concurrency, assignment.board_descriptor)
        self._channel, self._max_memory, self._lent = channel, setup.max_memory, assignment.lent
        self._told_of_suspects = 0.0
        self._healthy_at_retirement: int | None = None

    def lend(self, slots: int) -> None:
        self._lent = slots
        if self._exchange:
            self._exchange.executor.lent = slots
            self._call_in_loop(self._exchange.wake)

    def hurry(self) -> None:
        self.stop()
        self._call_in_loop(self._out_of_grace.set)

    async def _join(self, member: Member, stack: AsyncExitStack) -> None:
        link = member.link
        joining = messages.Joining(link.target.address.url, link.namespace, link.options.timeout)
        messages.send(self._channel, joining)
        await link.arun(member.join())

    def _on_started(self) -> None:
        super()._on_started()
        self.lend(self._lent)
        messages.send(self._channel, messages.Started())

    def _on_reply(self, reply: ExchangeReply) -> None:
        assert self._exchange
        if reply.has_suspects and time.monotonic() > self._told_of_suspects + _SUSPECTS_EVERY:
            self._told_of_suspects = time.monotonic()
            messages.send(self._channel, messages.Suspects())
        if self._healthy_at_retirement is not None:
            self._retire()
        elif self._max_memory and self._exchange.executor.has_run_a_job:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_MEMORY_UNIT
            if peak > self._max_memory:
                logger.warning("This process has grown to %d MiB, and is replaced", peak // 2**20)
                self._retire()

    def _on_stuck(self, job: JobContext) -> None:
        logger.warning(
            "Job %s of %s has not stopped, so this process is replaced", job.job_id, job.task
        )
        self._retire()

    def _on_overrun(self, job: JobContext) -> None:
        job._has_timed_out |= not job.cancelled
        self._ask_to_be_killed([job])

    def _retire(self) -> None:
        assert self._exchange
        healthy = self._exchange.executor.healthy
        if healthy != self._healthy_at_retirement:
            self._healthy_at_retirement = healthy
            self._exchange.stop_claiming()
            messages.send(self._channel, messages.Retiring(healthy))

    async def _exchange_until_done(self, exchange: ExchangeLoop, until_idle: bool) -> None:
        await exchange.run(until_idle, until_stuck=True)
        if stuck := exchange.executor.stopper.stuck:
            self._ask_to_be_killed(stuck)

    def _ask_to_be_killed(self, stuck: Iterable[JobContext]) -> None:
        outcomes = [requeued(after_stop(job, None)) for job in stuck if not job._is_over]
        messages.send(self._channel, messages.Doomed(outcomes))
        threading.Event().wait()

    def _on_signal(self, number: int) -> None:
        # A terminal or systemd signals every process, so only the supervisor counts signals.
        if number == signal.SIGTERM:
            self.stop()


def _follow_supervisor(
    lines: BinaryIO, workers: list[SupervisedWorker], has_loaded: threading.Event
) -> None:
    try:
        for line in lines:
            message = messages.decode(line)
            has_loaded.wait()
            if isinstance(message, messages.Lent):
                workers[0].lend(message.slots)
            else:
                workers[0].hurry()
    finally:
        os._exit(1)  # nobody renews the lease now, so the jobs must not go on


def main() -> None:
    signal.signal(signal.SIGINT, lambda _number, _frame: None)
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    lines = channel.makefile("rb", buffering=0)
    assignment = messages.decode(lines.readline())
    assert isinstance(assignment, messages.Assignment)
    workers: list[SupervisedWorker] = []
    has_loaded, setup = threading.Event(), assignment.setup
    threading.Thread(
        target=_follow_supervisor, args=(lines, workers, has_loaded), daemon=True
    ).start()
    # Other Apps in this process, and programs that its jobs start, use the same server.
    for name, value in (("DUETIME_URL", setup.url), ("DUETIME_NAMESPACE", setup.namespace)):
        if value:
            os.environ[name] = value
    try:
        workers.append(SupervisedWorker(assignment, channel))
        has_loaded.set()
        log_to_stderr(setup.log_style, setup.log_level)
        workers[0].run()
    except DuetimeError as error:
        messages.send(channel, messages.Refused(str(error)))
        sys.exit(2)


if __name__ == "__main__":
    main()
