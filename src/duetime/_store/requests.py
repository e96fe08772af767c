"""An operation is a generator, written once, that the sync and the async runner both drive."""

import time
from collections.abc import Generator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec

from duetime._store.address import Node
from duetime._store.scripts import Script, load_script

T = TypeVar("T")
Argument: TypeAlias = bytes | str | int


class Request(msgspec.Struct):
    """A script with its arguments, or a plain command that may wait `blocks_for` seconds."""

    script: Script | None
    arguments: tuple[Argument, ...]
    blocks_for: float = 0


class Probe(msgspec.Struct):
    """One command to one node, on a connection of its own, to be answered by `deadline`."""

    node: Node
    words: tuple[Argument, ...]
    deadline: float

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)


Step: TypeAlias = Request | Probe | float  # a number is a pause of so many seconds
Operation: TypeAlias = Generator[Step, Any, T]  # it is sent the reply to each step


def script(name: str, *arguments: Argument) -> Request:
    return Request(load_script(name), arguments)


def command(*words: Argument, blocks_for: float = 0) -> Request:
    return Request(None, words, blocks_for)


class Page(msgspec.Struct, Generic[T]):
    """Part of a list. `cursor` fetches the next part, and is None after the last."""

    items: Sequence[T]
    cursor: str | None = None
