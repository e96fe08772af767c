"""What a worker process and one of its job processes tell each other."""

import socket
from typing import TypeAlias

import msgspec

from duetime._store.exchange import Outcome
from duetime._store.stored import Record, State, pack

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


class Progressed(msgspec.Struct, tag=True, array_like=True):
    progress: tuple[int | float, ...]


class Ended(msgspec.Struct, tag=True, array_like=True):
    """`ending` is a packed result, an outcome, or the stack at which the job was stopped."""

    ending: bytes | Outcome | None
    stack: str
    duration: float
    is_last: bool  # the process takes no more jobs


Message: TypeAlias = Ready | Unable | Start | Progressed | Ended

_decode = msgspec.msgpack.Decoder(Message).decode


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._reader = connection, connection.makefile("rb")

    def send(self, message: Message) -> None:
        packed = pack(message)
        self.socket.sendall(len(packed).to_bytes(_LENGTH_BYTES) + packed)

    def receive(self) -> Message | None:
        """None once the other side has ended."""
        try:
            length = int.from_bytes(self._reader.read(_LENGTH_BYTES))
            packed = self._reader.read(length)
        except OSError:
            return None
        message: Message | None = _decode(packed) if 0 < length == len(packed) else None
        return message

    def close(self) -> None:
        self._reader.close()
        self.socket.close()
