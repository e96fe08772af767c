"""Work that a job hands to a thread or a process. An attempt has not stopped until that has.

Python does not say who started what, so a worker wraps the few functions that start such work.
Outside a job the wrappers only pass the call on.
"""

import asyncio
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, wraps
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from duetime._client.context import running_attempt
from duetime._worker.attempt import Attempt
from duetime._worker.family import is_alive, send_to_all

_PRUNED_FROM = 64


class Offloads:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self.thread_ids: set[int] = set()
        self._futures: set[Future[Any]] = set()
        self._processes: set[psutil.Process] = set()
        self._prune_at = _PRUNED_FROM

    @property
    def is_busy(self) -> bool:
        return bool(self._futures) or any(map(is_alive, self._processes.copy()))

    def add_future(self, future: "Future[Any]") -> None:
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)

    def add_process(self, pid: int) -> None:
        if len(self._processes) >= self._prune_at:
            self._prune()
            self._prune_at = 2 * len(self._processes) + _PRUNED_FROM
        with suppress(psutil.Error):
            self._processes.add(psutil.Process(pid))

    def note_descendants(self) -> None:
        """Once a shell has been killed, nothing leads to the program that it ran."""
        self._prune()
        for process in self._processes.copy():
            with suppress(psutil.Error):
                self._processes.update(process.children(recursive=True))

    def end(self) -> bool:
        """Kill its processes and call off what has not begun. Returns whether all is over."""
        self.note_descendants()
        dying = send_to_all(self._processes.copy(), signal.SIGKILL)
        for future in self._futures.copy():
            future.cancel()
        return not (dying or self._futures)

    def _prune(self) -> None:
        self._processes -= {each for each in self._processes.copy() if not is_alive(each)}


_creating = threading.Lock()


def _of_this_job() -> Offloads | None:
    attempt = running_attempt.get()
    if not isinstance(attempt, Attempt):
        return None
    if not attempt.offloads:
        with _creating:
            attempt.offloads = attempt.offloads or Offloads()
    return attempt.offloads


def _noting_process(start: Callable[..., None]) -> Callable[..., None]:
    @wraps(start)
    def wrapper(process: Any, /, *args: Any, **kwargs: Any) -> None:
        start(process, *args, **kwargs)
        if (offloads := _of_this_job()) and getattr(process, "pid", None):
            offloads.add_process(process.pid)

    return wrapper


def _noting_transport(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        transport, protocol = await start(*args, **kwargs)
        if offloads := _of_this_job():
            offloads.add_process(transport.get_pid())
        return transport, protocol

    return wrapper


def _noting_future(submit: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(submit)
    def wrapper(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (offloads := _of_this_job()):
            return submit(pool, function, *args, **kwargs)
        if type(pool) is ThreadPoolExecutor:  # other pools may have to pickle it
            function = _noting_thread(function, offloads)
        # The pool may be shared, so a process that it starts now is not this job's.
        token = running_attempt.set(None)
        try:
            future = submit(pool, function, *args, **kwargs)
        finally:
            running_attempt.reset(token)
        offloads.add_future(future)
        return future

    return wrapper


def _noting_thread(function: Callable[..., Any], offloads: Offloads) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        offloads.thread_ids.add(threading.get_ident())
        try:
            return function(*args, **kwargs)
        finally:
            offloads.thread_ids.discard(threading.get_ident())

    return wrapper


@cache
def _wrap(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrap(getattr(owner, name)))


def track_offloads() -> None:
    """It lasts as long as the process."""
    _wrap(subprocess.Popen, "__init__", _noting_process)
    _wrap(BaseProcess, "start", _noting_process)
    _wrap(ThreadPoolExecutor, "submit", _noting_future)
    _wrap(ProcessPoolExecutor, "submit", _noting_future)
    loop_class: type = type(
        asyncio.get_running_loop()
    )  # uvloop starts its subprocesses without Popen
    _wrap(loop_class, "subprocess_exec", _noting_transport)
    _wrap(loop_class, "subprocess_shell", _noting_transport)
