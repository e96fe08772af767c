"""Stopping on SIGTERM and SIGINT, in a way that processes forked by jobs do not inherit."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


class _Handler:
    def __init__(self, handle: Callable[[int], None]) -> None:
        self._handle = handle

    def __call__(self, number: int, _frame: object) -> None:
        self._handle(number)


@contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread can take signals. In any other this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _guard_forks()
    before = {number: signal.signal(number, _Handler(handle)) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, old_handler in before.items():
            signal.signal(number, old_handler)


@cache
def _guard_forks() -> None:
    """`multiprocessing.Pool` ends its processes with SIGTERM, and hangs if one misses that.

    Python drops a signal that reaches a child early, so they are blocked until it is ready.
    """
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_reset)


def _block() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset() -> None:
    for number in _STOP_SIGNALS:
        if isinstance(signal.getsignal(number), _Handler):
            signal.signal(number, signal.SIG_DFL)
    _unblock()
