"""What a supervisor and its worker processes tell each other, as lines of JSON on a socket."""

import socket
from contextlib import suppress
from typing import TypeAlias

import msgspec

from duetime._store.workers import WorkerKind
from duetime._worker.log import LogStyle
from duetime._worker.options import WorkerOptions


class Assignment(msgspec.Struct, tag=True):
    """The first line to a process. The URL comes this way to stay out of `ps`."""

    app: str
    url: str | None
    namespace: str | None
    options: WorkerOptions
    log_style: LogStyle = "text"
    worker_id: str = ""
    kind: WorkerKind = "supervised"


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


class Refused(msgspec.Struct, tag=True):
    """The process cannot work, for a reason that the user can mend."""

    reason: str


Message: TypeAlias = Assignment | Hurry | Joining | Started | Suspects | Refused

decode = msgspec.json.Decoder(Message).decode


def send(channel: socket.socket, message: Message) -> None:
    with suppress(OSError):  # the other side has ended, which its reader is about to notice
        channel.sendall(msgspec.json.encode(message) + b"\n")
