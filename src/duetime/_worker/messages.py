"""What a supervisor and its worker processes tell each other, as lines of JSON on a socket."""

import socket
from contextlib import suppress
from typing import TypeAlias

import msgspec

from duetime._store.exchange import Outcome
from duetime._store.membership import WorkerKind
from duetime._worker.log import LogStyle
from duetime._worker.member import Lineage
from duetime._worker.options import WorkerOptions


class Setup(msgspec.Struct):
    """What is the same for every process of a supervisor. `max_memory` is in bytes."""

    app: str
    url: str | None
    namespace: str | None
    options: WorkerOptions
    log_style: LogStyle = "text"
    log_level: str = "INFO"
    max_memory: int | None = None


class Assignment(msgspec.Struct, tag=True):
    """The first line to a process. The URL comes this way to stay out of `ps`."""

    setup: Setup
    worker_id: str
    kind: WorkerKind
    lineage: Lineage
    board_descriptor: int
    reserved_slots: int


class ReservedSlots(msgspec.Struct, tag=True):
    """So many slots are still filled by the processes that this one replaces."""

    slots: int


class Hurry(msgspec.Struct, tag=True):
    """End the grace period now."""


class Joining(msgspec.Struct, tag=True):
    """Where the process's lease is to be renewed."""

    url: str
    namespace: str
    timeout: float


class Started(msgspec.Struct, tag=True):
    """The lifespan has been entered, and jobs are being claimed."""


class Suspects(msgspec.Struct, tag=True):
    """Jobs are waiting to run alone."""


class Draining(msgspec.Struct, tag=True):
    """The process claims no more, and has so many healthy jobs left."""

    healthy: int


class KillMe(msgspec.Struct, tag=True):
    """Only killing the process ends its stuck jobs. These are to be recorded once it is dead."""

    outcomes: list[Outcome]


class Refused(msgspec.Struct, tag=True):
    """The process cannot work, for a reason that the user can mend."""

    reason: str


Message: TypeAlias = (
    Assignment | ReservedSlots | Hurry | Joining | Started | Suspects | Draining | KillMe | Refused
)

decode = msgspec.json.Decoder(Message).decode


def send(channel: socket.socket, message: Message) -> None:
    with suppress(OSError):  # the other side has ended, which its reader is about to notice
        channel.sendall(msgspec.json.encode(message) + b"\n")
