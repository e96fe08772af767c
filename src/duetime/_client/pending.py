"""A coroutine that tells when it is dropped without having been awaited."""

from collections.abc import Callable, Coroutine, Generator
from typing import Any


class PendingCall(Coroutine[Any, Any, Any]):
    """Python only warns of that, and the task would go on as if its step or wait were done."""

    __slots__ = ("_coroutine", "_is_used", "_on_drop", "_subject")

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], on_drop: Callable[[Any], None], subject: object
    ) -> None:
        self._coroutine, self._on_drop, self._subject = coroutine, on_drop, subject
        self._is_used = False

    def __await__(self) -> Generator[Any, Any, Any]:
        self._is_used = True
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        self._is_used = True
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self._is_used = True
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._is_used = True
        self._coroutine.close()

    def __bool__(self) -> bool:
        self._on_drop(self._subject)
        raise TypeError("A step or a wait is used as a condition, and lacks its `await`.")

    def __del__(self) -> None:
        if not self._is_used:
            self._coroutine.close()
            self._on_drop(self._subject)
