"""Job processes for a worker with no supervisor, whose app may not be importable.

A fork of a process in which jobs run could inherit a held lock or another job's pipe. So the
worker forks once, before it has run anything, and that idle copy forks the job processes.
"""

import errno
import os
import signal
import socket
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from duetime._client.core import Core
from duetime._worker.family import Family, marked
from duetime._worker.log import flush_output
from duetime._worker.pool.runner import Runner
from duetime._worker.signals import on_stop_signals

_LONGEST_LINE = 64


class ForkServer:
    """A request is a mark with a socket, or the id of a process to wait for."""

    def __init__(self, core: Core) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        self._lock = threading.Lock()

        def fork() -> None:
            self._pid = _fork(lambda: self._serve(core, theirs))

        # A new thread has no running loop, and none of this one's database connections.
        with theirs:
            thread = threading.Thread(target=fork, name="MainThread")
            thread.start()
            thread.join()

    def start(self, ours: socket.socket, theirs: socket.socket, mark: str) -> int:
        if (pid := self._ask(mark, [theirs.fileno()])) < 0:
            raise OSError(-pid, os.strerror(-pid))
        return pid

    def wait(self, pid: int) -> int:
        return self._ask(str(pid), [])

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # other forks may have the socket open
            os.waitpid(self._pid, 0)
        self._socket.close()

    def _ask(self, request: str, descriptors: list[int]) -> int:
        with self._lock:
            socket.send_fds(self._socket, [request.encode()], descriptors)
            if not (reply := self._socket.recv(_LONGEST_LINE)):
                raise OSError("the process that forks them has ended")
            return int(reply)

    def _serve(self, core: Core, requests: socket.socket) -> None:
        self._socket.close()
        requests.settimeout(None)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        marks: dict[int, str] = {}
        with on_stop_signals(lambda _number: None), suppress(OSError):
            while (request := socket.recv_fds(requests, _LONGEST_LINE, 1))[0]:
                text, descriptors = request[0].decode(), request[1]
                if descriptors:
                    with socket.socket(fileno=descriptors[0]) as connection:
                        try:
                            reply = _fork(partial(_run_jobs, core, requests, connection, text))
                            marks[reply] = text
                        except OSError as error:
                            reply = -(error.errno or errno.EAGAIN)
                else:
                    del marks[int(text)]
                    reply = os.waitstatus_to_exitcode(os.waitpid(int(text), 0)[1])
                requests.sendall(b"%d" % reply)
        for pid, mark in marks.items():
            Family(pid, mark).end()


def _run_jobs(core: Core, requests: socket.socket, connection: socket.socket, mark: str) -> None:
    requests.close()
    os.environ.update(marked(os.environ, mark))
    Runner(core, connection, mark).serve()


def _fork(work: Callable[[], None]) -> int:
    """The child leads a session, and never returns into its parent's code or exit handlers."""
    flush_output()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
        if pid := os.fork():
            return pid
    try:
        os.setsid()
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
