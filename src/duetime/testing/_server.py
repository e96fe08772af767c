"""The one private server that all harnesses of a process share."""

import atexit
import os
import tempfile
import threading
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from duetime._store.private_server import private_server

_starting = threading.Lock()


def server_url() -> str:
    with _starting:
        return _start()


@cache
def _start() -> str:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="duetime-test-"))
        url = stack.enter_context(private_server(Path(folder)))
        atexit.register(_stop, stack.pop_all(), os.getpid())
    return url


def _stop(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a fork inherits this hook
        stack.close()
