"""What runs around each job: the app's middleware and, at debug level, two log lines."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from time import monotonic
from typing import TypeAlias

from duetime._client.context import JobContext
from duetime._client.registry import Layer, Registry
from duetime._model.control import Suspend
from duetime._worker.log import logger

Layers: TypeAlias = Iterable[Layer]  # they are false if there are none


def layers_of(registry: Registry) -> Layers:
    """The level is read once, so that the lines cost a job nothing while they are off."""
    is_logged = logger.isEnabledFor(logging.DEBUG)
    return _Logged(registry.middleware) if is_logged else registry.middleware


class _Logged:
    def __init__(self, middleware: list[Layer]) -> None:
        self._middleware = middleware  # a test may add to it

    def __iter__(self) -> Iterator[Layer]:
        return chain([_log_start_and_end], self._middleware)


@contextmanager
def _log_start_and_end(job: JobContext) -> Iterator[None]:
    which, began, ending = (job.job_id, job.task, job.attempt), monotonic(), "has returned"
    logger.debug("Job %s of %s, attempt %d, starts", *which)
    try:
        yield
    except BaseException as error:
        ending = "waits" if isinstance(error, Suspend) else f"has raised {type(error).__name__}"
        raise
    finally:
        seconds = monotonic() - began
        message = "Job %s of %s, attempt %d, %s after %.1f ms"
        logger.debug(message, *which, ending, seconds * 1000, extra={"duration": seconds})
