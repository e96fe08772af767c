"""What a supervisor owes to the system around it: a terminal, or a container without an init."""

import os
import signal
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from duetime._worker.family import Family, send_to_all


@contextmanager
def signal_alarm() -> Iterator[socket.socket]:
    """A socket that turns readable on any signal, a child's death included."""
    with ExitStack() as stack:
        alarm, sender = (stack.enter_context(each) for each in socket.socketpair())
        sender.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        before = signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        stack.callback(signal.signal, signal.SIGCHLD, before)
        yield alarm


@contextmanager
def passing_on_ctrl_z(families: Callable[[], list[Family]]) -> Iterator[None]:
    """Worker processes have sessions of their own, which the terminal does not signal."""

    def suspend(_number: int, _frame: object) -> None:
        members = [member for family in families() for member in family.members()]
        send_to_all(members, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        send_to_all(members, signal.SIGCONT)

    before = signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, before)


@contextmanager
def on_hang_up(stop: Callable[[], None]) -> Iterator[None]:
    """Closing the terminal stops it in good order, unless it runs under `nohup`."""
    before = signal.getsignal(signal.SIGHUP)
    if before != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda _number, _frame: stop())
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


def reap_orphans(own_children: Collection[int]) -> None:
    """Process 1 inherits them. Children in its own session are ones that it has started."""
    if os.getpid() == 1:
        for child in psutil.Process().children():
            with suppress(OSError):
                if child.pid not in own_children and os.getsid(child.pid) != os.getsid(0):
                    os.waitpid(child.pid, os.WNOHANG)
