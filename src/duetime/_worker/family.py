"""A process and all that it has started, which must end together."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

_MARKS = "DUETIME_STARTED_BY"
_DYING_SECONDS = 1  # one that takes longer is in the kernel, and runs no more code


def marked(environment: Mapping[str, str], mark: str) -> dict[str, str]:
    """The environment for the head of a family."""
    return {**environment, _MARKS: f"{environment.get(_MARKS, '')} {mark}".strip()}


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def send_to_all(processes: Iterable[psutil.Process], number: int) -> list[psutil.Process]:
    """Returns those that it has reached."""
    reached = []
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
            reached.append(process)
    return reached


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class Family(NamedTuple):
    """Its head leads a session, and has its mark in the environment.

    A program may leave its session, clear its environment or lose its parent. It is found unless
    it has done all three.
    """

    head: int
    mark: str

    def members(self) -> list[psutil.Process]:
        """All but the caller, parents first."""
        found, children = [], defaultdict(list)
        began = psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.create_time() >= began and pid != os.getpid():
                    if os.getsid(pid) == self.head or self._is_marked(process):
                        found.append(process)
                    else:
                        children[process.ppid()].append(process)
        found += children.pop(self.head, ())
        for process in found:  # it grows meanwhile
            found += children.pop(process.pid, ())
        return [process for process in found if is_alive(process)]

    def end(self) -> None:
        """Kill them, and return once they are dead."""
        seen: set[psutil.Process] = set()
        killed: list[psutil.Process] = []
        while new := [each for each in self.members() if each not in seen]:  # one may have forked
            seen.update(new)
            killed += send_to_all(new, signal.SIGKILL)
        deadline = time.monotonic() + _DYING_SECONDS
        while any(map(is_alive, killed)) and time.monotonic() < deadline:
            time.sleep(0.001)

    def end_with_caller(self) -> None:
        """For the head. Its threads may fork until it dies, so its group dies with it."""
        try:
            self.end()
        finally:
            os.killpg(self.head, signal.SIGKILL)

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            return self.mark in process.environ().get(_MARKS, "").split()
        except psutil.AccessDenied:
            return False
