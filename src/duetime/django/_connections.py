"""Gives a job's database connections the care that Django gives a request's."""

import asyncio
from collections.abc import Iterator

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import close_old_connections, connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper

from duetime import JobContext


def close_stale_connections(job: JobContext) -> Iterator[None]:
    yield from _around_coroutine() if asyncio._get_running_loop() else _around_function()


def _is_in_transaction(connection: BaseDatabaseWrapper) -> bool:
    return connection.in_atomic_block and not connection.closed_in_transaction


def _around_function() -> Iterator[None]:
    if any(map(_is_in_transaction, connections.all(initialized_only=True))):
        yield  # it is a test's, in whose thread the job runs inline
        return
    reset_queries()
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


def _around_coroutine() -> Iterator[None]:
    """As under ASGI, the job's queries get a thread of their own, and so their own connections.

    This is `async with ThreadSensitiveContext()`, for middleware, which cannot await.
    """
    scope = ThreadSensitiveContext()
    token = SyncToAsync.thread_sensitive_context.set(scope)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if thread := SyncToAsync.context_to_thread_executor.pop(scope, None):
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)
