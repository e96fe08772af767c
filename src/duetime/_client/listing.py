"""Lists that are fetched a page at a time."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from typing import Any, Generic, TypeVar

from duetime._model.names import check_integer
from duetime._store.requests import Operation, Page
from duetime._store.store import Store

T = TypeVar("T")

LARGEST_PAGE = 500


class Listing(Generic[T]):
    """A lazy list. Iterate over it with `for` or `async for`, or await it for all its items."""

    def __init__(
        self, store: Store, fetch: Callable[[str | None, int], Operation[Page[T]]]
    ) -> None:
        self._store, self._fetch = store, fetch

    def page(self, cursor: str | None = None, size: int = 100) -> Page[T]:
        """Up to `size` items, and the cursor of the next page. A page may be short."""
        return self._store.run(self._page(cursor, size))

    async def apage(self, cursor: str | None = None, size: int = 100) -> Page[T]:
        """The async twin of `page`."""
        return await self._store.arun(self._page(cursor, size))

    def __iter__(self) -> Iterator[T]:
        page = self.page(None, LARGEST_PAGE)
        yield from page.items
        while page.cursor:
            page = self.page(page.cursor, LARGEST_PAGE)
            yield from page.items

    async def __aiter__(self) -> AsyncIterator[T]:
        async for page in self._pages():
            for item in page.items:
                yield item

    def __await__(self) -> Generator[Any, None, Sequence[T]]:
        return self._all().__await__()

    def _page(self, cursor: str | None, size: int) -> Operation[Page[T]]:
        return self._fetch(cursor, check_integer(size, "size", 1, LARGEST_PAGE))

    async def _pages(self) -> AsyncIterator[Page[T]]:
        yield (page := await self.apage(None, LARGEST_PAGE))
        while page.cursor:
            yield (page := await self.apage(page.cursor, LARGEST_PAGE))

    async def _all(self) -> Sequence[T]:
        pages = [page.items async for page in self._pages()]
        return pages[0] if len(pages) == 1 else [item for items in pages for item in items]


def whole(store: Store, fetch: Callable[[], Operation[Sequence[T]]]) -> Listing[T]:
    """A listing of what one operation returns."""

    def one_page(_cursor: str | None, _size: int) -> Operation[Page[T]]:
        return Page((yield from fetch()))

    return Listing(store, one_page)
