"""An operation is a generator, written once, that the sync and the async runner both drive."""

import time
from collections.abc import Generator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec
from redis import exceptions

from duetime._store.address import Node
from duetime._store.library import Access

T = TypeVar("T")
Argument: TypeAlias = bytes | str | int

FAILURES = (exceptions.RedisError, OSError)  # OSError includes asyncio's TimeoutError


def is_busy(error: Exception) -> bool:
    """Whether the server has refused for now, and so has told nothing about itself."""
    return getattr(error, "status_code", None) == "BUSY" or "max number of clients" in str(error)


class Script(msgspec.Struct, frozen=True):
    """A file of lua/commands.

    One that `needs_receipt` would do harm if it ran twice. One that `stores_work` is refused on a
    server that may evict it.
    """

    name: str
    access: Access
    needs_receipt: bool
    stores_work: bool


class Request(msgspec.Struct):
    """A script with its blobs and `request`, or a server command with its words.

    A server command may wait `blocks_for` seconds.
    """

    script: Script | None
    arguments: tuple[Argument, ...]
    request: object = None
    blocks_for: float = 0


class Probe(msgspec.Struct):
    """One server command to one node, on a connection of its own, to be answered by `deadline`."""

    node: Node
    words: tuple[Argument, ...]
    deadline: float

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)


Step: TypeAlias = Request | Probe | float  # a number is a pause of so many seconds
Operation: TypeAlias = Generator[Step, Any, T]  # it is sent the reply to each step


def server_command(*words: Argument, blocks_for: float = 0) -> Request:
    return Request(None, words, None, blocks_for)


class Page(msgspec.Struct, Generic[T]):
    """Part of a list. `cursor` fetches the next part, and is None after the last."""

    items: Sequence[T]
    cursor: str | None = None
