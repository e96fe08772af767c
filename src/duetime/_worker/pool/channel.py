"""What a worker process and one of its job processes tell each other."""

import select
import socket
from collections.abc import Sequence
from math import inf
from typing import TypeAlias

import msgspec

from duetime._store.exchange import Outcome
from duetime._store.stored import Record, State, StoredStep, pack

_LENGTH_BYTES = 4


class Ready(msgspec.Struct, tag=True, array_like=True):
    """The lifespan has been entered. `memory` is the bytes that the process takes."""

    memory: int


class Unable(msgspec.Struct, tag=True, array_like=True):
    """The process cannot start."""

    reason: str


class Start(msgspec.Struct, tag=True, array_like=True):
    job_id: str
    record: Record
    past: State | None
    times_out_at: float  # by the monotonic clock, which processes share
    steps: Sequence[StoredStep]


class Stepped(msgspec.Struct, tag=True, array_like=True):
    """A step to store. If it `is_awaited`, the answer is `Confirmed`."""

    step: bytes
    is_awaited: bool


class Confirmed(msgspec.Struct, tag=True, array_like=True):
    pass


class Progressed(msgspec.Struct, tag=True, array_like=True):
    progress: tuple[int | float, ...]


class Ended(msgspec.Struct, tag=True, array_like=True):
    """`ending` is a packed result, an outcome, or the stack at which the job was stopped."""

    ending: bytes | Outcome | None
    stack: str
    duration: float
    is_last: bool  # the process takes no more jobs


Message: TypeAlias = Ready | Unable | Start | Stepped | Confirmed | Progressed | Ended

_decode = msgspec.msgpack.Decoder(Message).decode


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # whatever default the app has set
        self.socket, self._poll = connection, select.poll()
        self._poll.register(connection, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Returns whether `receive` has something to return."""
        return bool(self._poll.poll(None if seconds == inf else max(seconds, 0) * 1000))

    def send(self, message: Message) -> None:
        packed = pack(message)
        self.socket.sendall(len(packed).to_bytes(_LENGTH_BYTES) + packed)

    def receive(self) -> Message | None:
        """None once the other side has ended. It raises if that has left something unread."""
        length = int.from_bytes(self._read(_LENGTH_BYTES))
        packed = self._read(length)
        message: Message | None = _decode(packed) if 0 < length == len(packed) else None
        return message

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and (more := self.socket.recv(size - len(data), socket.MSG_WAITALL)):
            data += more
        return data
