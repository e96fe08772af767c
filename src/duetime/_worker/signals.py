"""Stopping on SIGTERM and SIGINT."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread can take signals. In any other this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    own_pid = os.getpid()

    def handler(number: int, _frame: object) -> None:
        if os.getpid() == own_pid:
            handle(number)
        else:  # a process that a job has forked
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    before = {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, old_handler in before.items():
            signal.signal(number, old_handler)
