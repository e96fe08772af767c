"""Sitting out a time when the server is away."""

import time
from collections.abc import Callable
from typing import TypeVar

from duetime._model.errors import ServerUnavailable
from duetime._store.requests import Operation
from duetime._worker.log import logger

T = TypeVar("T")

_PAUSE = 0.2


class Outage:
    """Logs once when the server goes, and once when it is back."""

    def __init__(self) -> None:
        self._since: float | None = None

    def begin(self, cause: object) -> None:
        if self._since is None:
            self._since = time.monotonic()
            logger.warning("Lost the connection to the server, and will keep trying: %s", cause)

    def end(self) -> None:
        if self._since is not None:
            logger.warning("Reconnected to the server after %.1f s", time.monotonic() - self._since)
            self._since = None


def persist(attempt: Callable[[], Operation[T]], outage: Outage | None = None) -> Operation[T]:
    """Repeat an operation, which must be safe to repeat, until the server answers it."""
    while True:
        try:
            result = yield from attempt()
        except ServerUnavailable as error:
            if outage:
                outage.begin(error)
            yield _PAUSE
        else:
            if outage:
                outage.end()
            return result
