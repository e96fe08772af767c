"""A worker process under a supervisor. Its one argument is the socket to the supervisor."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import AsyncExitStack
from typing import BinaryIO

from duetime._model.errors import DuetimeError
from duetime._worker import messages
from duetime._worker.loading import load_app
from duetime._worker.log import log_to_stderr
from duetime._worker.member import Member
from duetime._worker.worker import Worker

_SUSPECTS_EVERY = 0.2


class SupervisedWorker(Worker):
    """The supervisor renews its lease, and hands back its jobs once the process is gone."""

    def __init__(self, assignment: messages.Assignment, channel: socket.socket) -> None:
        app = load_app(assignment.app)
        app._link = app._link.redirected(assignment.url, assignment.namespace)
        super().__init__(app, assignment.options, assignment.worker_id)
        self._kind, self._channel = assignment.kind, channel
        self._told_of_suspects = 0.0

    def hurry(self) -> None:
        self.stop()
        self._call_in_loop(self._out_of_grace.set)

    async def _join(self, member: Member, stack: AsyncExitStack) -> None:
        link = member.link
        joining = messages.Joining(link.target.address.url, link.namespace, link.timeout)
        messages.send(self._channel, joining)
        await link.arun(member.join())

    def _on_started(self) -> None:
        super()._on_started()
        messages.send(self._channel, messages.Started())

    def _on_suspects(self) -> None:
        if time.monotonic() > self._told_of_suspects + _SUSPECTS_EVERY:
            self._told_of_suspects = time.monotonic()
            messages.send(self._channel, messages.Suspects())

    def _on_signal(self, number: int) -> None:
        # A terminal or systemd signals every process, so only the supervisor counts signals.
        if number == signal.SIGTERM:
            self.stop()


def _follow_supervisor(lines: BinaryIO, workers: list[SupervisedWorker]) -> None:
    try:
        for _hurry in lines:
            for worker in workers:
                worker.hurry()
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
    threading.Thread(target=_follow_supervisor, args=(lines, workers), daemon=True).start()
    # Other Apps in this process, and programs that its jobs start, use the same server.
    for name, value in (
        ("DUETIME_URL", assignment.url),
        ("DUETIME_NAMESPACE", assignment.namespace),
    ):
        if value:
            os.environ[name] = value
    try:
        workers.append(SupervisedWorker(assignment, channel))
        log_to_stderr(assignment.log_style)
        workers[0].run()
    except DuetimeError as error:
        messages.send(channel, messages.Refused(str(error)))
        sys.exit(2)


if __name__ == "__main__":
    main()
