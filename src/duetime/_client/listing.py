"""The async form of a list."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class AsyncListing(Generic[T]):
    """Use it in `async for`, or await it for the sequence that the sync method returns."""

    def __init__(self, fetch: Callable[[], Awaitable[Sequence[T]]]) -> None:
        self._fetch = fetch

    def __await__(self) -> Generator[Any, None, Sequence[T]]:
        return self._fetch().__await__()

    async def __aiter__(self) -> AsyncIterator[T]:
        for item in await self._fetch():
            yield item
