"""Parts of lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from duetime import Listing
from duetime._client.listing import LARGEST_PAGE
from duetime._model.names import check_integer
from duetime.web._routing import whole_number

T = TypeVar("T")

PAGE_SIZE = 100


@dataclass(frozen=True)
class Paged(Generic[T]):
    """Part of a list. It may be short or empty: the list ends where `next_cursor` is null."""

    items: Sequence[T]
    next_cursor: str | None


def page_of(items: Listing[T] | Sequence[T], cursor: str | None, limit: int) -> Paged[T]:
    check_integer(limit, "limit", 1, LARGEST_PAGE)
    if isinstance(items, Listing):
        page = items.page(cursor, limit)
        return Paged(page.items, page.cursor)
    start = whole_number(cursor or "0", "cursor")
    stop = start + limit
    return Paged(items[start:stop], str(stop) if stop < len(items) else None)
