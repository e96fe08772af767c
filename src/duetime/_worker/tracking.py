"""Noting what each job starts.

Python does not say who started what, so a worker wraps the few functions that start such work.
Outside a job the wrappers only pass the call on.
"""

import asyncio
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from typing import Any

from duetime._client.context import running_attempt
from duetime._worker.attempt import Attempt
from duetime._worker.offloads import Offloads

# Where it is set, it says whose the work is, whatever job is running.
_owner: ContextVar[Offloads | None] = ContextVar("duetime_offloads")
_creating = threading.Lock()


def _of_this_job() -> Offloads | None:
    attempt = running_attempt.get()
    if not isinstance(attempt, Attempt):
        return _owner.get(None)
    if not attempt.offloads:
        with _creating:
            attempt.offloads = attempt.offloads or Offloads()
    return _owner.get(attempt.offloads)


@contextmanager
def _owned_by(offloads: Offloads | None) -> Iterator[None]:
    token = _owner.set(offloads)
    try:
        yield
    finally:
        _owner.reset(token)


def _noting_process(start: Callable[..., None]) -> Callable[..., None]:
    def wrapper(process: Any, /, *args: Any, **kwargs: Any) -> None:
        start(process, *args, **kwargs)
        if (offloads := _of_this_job()) and getattr(process, "pid", None):
            offloads.add_process(process.pid)

    return wrapper


def _noting_transport(start: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        transport, protocol = await start(*args, **kwargs)
        if offloads := _of_this_job():
            offloads.add_process(transport.get_pid())
        return transport, protocol

    return wrapper


def _noting_pool(make: Callable[..., None]) -> Callable[..., None]:
    def wrapper(pool: Pool, /, *args: Any, **kwargs: Any) -> None:
        with _owned_by(None):
            make(pool, *args, **kwargs)
        if offloads := _of_this_job():
            offloads.pools.add(pool)

    return wrapper


def _noting_future(submit: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (offloads := _of_this_job()):
            return submit(pool, function, *args, **kwargs)
        if type(pool) is ThreadPoolExecutor:  # other pools may have to pickle it
            function = _noting_thread(function, offloads)
        # The pool may be shared, so a process that it starts now is not this job's.
        with _owned_by(None):
            future = submit(pool, function, *args, **kwargs)
        offloads.add_future(future)
        future.cancel = _noting_cancel(future, offloads)
        return future

    return wrapper


def _noting_thread(function: Callable[..., Any], offloads: Offloads) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        offloads.thread_ids.add(threading.get_ident())
        try:
            with _owned_by(offloads):
                return function(*args, **kwargs)
        finally:
            offloads.thread_ids.discard(threading.get_ident())

    return wrapper


def _noting_cancel(future: "Future[Any]", offloads: Offloads) -> Callable[[], bool]:
    reference = weakref.ref(future)  # a cycle would keep its result until a collection

    def cancel() -> bool:
        if not (future := reference()):
            return False
        offloads.note_abandoned(future)
        return type(future).cancel(future)

    return cancel


@cache
def _wrap(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(wrap(original)))


def track_offloads() -> None:
    """It lasts as long as the process."""
    _wrap(subprocess.Popen, "__init__", _noting_process)
    _wrap(BaseProcess, "start", _noting_process)
    _wrap(Pool, "__init__", _noting_pool)
    _wrap(ThreadPoolExecutor, "submit", _noting_future)
    _wrap(ProcessPoolExecutor, "submit", _noting_future)
    # uvloop starts its subprocesses without Popen.
    loop_class: type = type(asyncio.get_running_loop())
    _wrap(loop_class, "subprocess_exec", _noting_transport)
    _wrap(loop_class, "subprocess_shell", _noting_transport)
