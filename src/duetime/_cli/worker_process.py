"""The program of a worker process or a job process. Its one argument is a socket to its parent."""

import os
import socket
import sys
import threading
import traceback
from collections.abc import Iterable

from duetime._cli.importing import lasting_imports

with lasting_imports():
    from duetime._cli.loading import load_app
    from duetime._client.core import Core
    from duetime._model.errors import DuetimeError
    from duetime._worker import messages
    from duetime._worker.family import Family
    from duetime._worker.green import refuse_green_threads
    from duetime._worker.log import flush_each_line, flush_output, log_to_stderr
    from duetime._worker.loops import run_on_new_loop
    from duetime._worker.pool.channel import Channel, Unable
    from duetime._worker.pool.runner import Runner
    from duetime._worker.signals import on_stop_signals
    from duetime._worker.supervised import Supervised
    from duetime._worker.worker import Worker


def _load(setup: messages.Setup) -> Core:
    try:
        core = load_app(setup.app)._core
    finally:
        refuse_green_threads()  # a patch can break the import itself
    core.store = core.store.redirected(setup.url, setup.namespace)
    log_to_stderr(setup.log_style, setup.log_level)
    return core


def _follow_supervisor(lines: Iterable[bytes], supervised: Supervised) -> None:
    try:
        for line in lines:
            supervised.obey(messages.decode(line))
    finally:  # nobody renews the lease now, so the jobs must not go on
        Family(os.getpid(), supervised.worker_id).end_with_caller()


def _work(assignment: messages.Assignment, channel: socket.socket, lines: Iterable[bytes]) -> None:
    setup = assignment.setup
    # Other Apps in this process, and programs that its jobs start, use the same server.
    for name, value in (("DUETIME_URL", setup.url), ("DUETIME_NAMESPACE", setup.namespace)):
        if value:
            os.environ[name] = value
    supervised = Supervised(assignment, channel)
    threading.Thread(target=_follow_supervisor, args=(lines, supervised), daemon=True).start()
    try:
        worker = Worker(_load(setup), setup.options, supervised, supervised.shutdown)
        # systemd may signal every process, so only the supervisor counts signals.
        with on_stop_signals(lambda _number: worker.stop()):
            run_on_new_loop(worker.arun(), setup.options.concurrency)
    except Exception as error:
        is_refusal = isinstance(error, DuetimeError)
        if not is_refusal:
            traceback.print_exc()
        flush_output()
        messages.send(
            channel, messages.Failed(str(error) if is_refusal else repr(error), is_refusal)
        )
        sys.exit(1)


def _run_jobs(assignment: messages.JobAssignment, channel: socket.socket) -> None:
    try:
        core = _load(assignment.setup)
    except Exception as error:
        traceback.print_exc()
        Channel(channel).send(Unable(f"importing the app raised {error!r}"))
    else:
        Runner(core, channel, assignment.mark, assignment.setup.max_memory).serve()


def main() -> None:
    flush_each_line()
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    lines = channel.makefile("rb", buffering=0)
    assignment = messages.decode(lines.readline())
    if isinstance(assignment, messages.Assignment):
        _work(assignment, channel, lines)
    elif isinstance(assignment, messages.JobAssignment):
        _run_jobs(assignment, channel)


if __name__ == "__main__":
    main()
