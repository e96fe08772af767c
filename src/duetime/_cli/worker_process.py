"""The program that a supervisor starts. Its one argument is the socket to the supervisor."""

import os
import signal
import socket
import sys
import threading
from typing import BinaryIO

from duetime._cli.importing import lasting_imports

with lasting_imports():
    from duetime._cli.loading import load_app
    from duetime._model.errors import DuetimeError
    from duetime._worker import messages
    from duetime._worker.log import log_to_stderr
    from duetime._worker.supervised import SupervisedWorker


def _follow_supervisor(
    lines: BinaryIO, workers: list[SupervisedWorker], has_loaded: threading.Event
) -> None:
    try:
        for line in lines:
            message = messages.decode(line)
            has_loaded.wait()
            if isinstance(message, messages.ReservedSlots):
                workers[0].reserve_slots(message.slots)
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
        workers.append(SupervisedWorker(load_app(setup.app)._core, assignment, channel))
        has_loaded.set()
        log_to_stderr(setup.log_style, setup.log_level)
        workers[0].run()
    except DuetimeError as error:
        messages.send(channel, messages.Refused(str(error)))
        sys.exit(2)


if __name__ == "__main__":
    main()
