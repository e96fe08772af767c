"""What a supervisor and its worker processes tell each other, as lines of JSON on a socket."""

import socket
import threading
from contextlib import suppress
from typing import TypeAlias

import msgspec

from duetime._model.records import Blockage
from duetime._store.exchange import Outcome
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
    lineage: Lineage
    board_descriptor: int
    reserved_slots: int
    has_turns: bool
    isolated_tasks: list[str]


class JobAssignment(msgspec.Struct, tag=True):
    """The first and only line from a worker process to one of its job processes."""

    setup: Setup
    mark: str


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


class LoggedIn(msgspec.Struct, tag=True):
    """What the app's credential provider gives now: a password, perhaps after a user."""

    login: list[str]


class Started(msgspec.Struct, tag=True):
    """The lifespan has been entered, and jobs are being claimed."""


class Isolate(msgspec.Struct, tag=True):
    """A job of this task has got stuck or crashed, so each gets a process. It goes both ways."""

    task: str


class Blocked(msgspec.Struct, tag=True):
    """The event loop has been blocked for a lease's length or, with None, is free again."""

    blockage: Blockage | None


class PoolFailed(msgspec.Struct, tag=True):
    """Whether no process can start for `process=True` jobs."""

    is_so: bool


class Drain(msgspec.Struct, tag=True):
    """The process has been replaced."""


class Draining(msgspec.Struct, tag=True):
    """The process claims no more, and has so many healthy jobs left."""

    healthy: int


class KillMe(msgspec.Struct, tag=True):
    """Only killing the process ends its stuck jobs. These are to be recorded once it is dead."""

    outcomes: list[Outcome]


class Failed(msgspec.Struct, tag=True):
    """The process has raised, which is no job's fault. A refusal is one that the user can mend."""

    reason: str
    is_refusal: bool


Message: TypeAlias = (
    Assignment
    | JobAssignment
    | ReservedSlots
    | Hurry
    | Drain
    | Joining
    | LoggedIn
    | Started
    | Isolate
    | Blocked
    | PoolFailed
    | Draining
    | KillMe
    | Failed
)

decode = msgspec.json.Decoder(Message).decode
_sending = threading.Lock()


def send(channel: socket.socket, message: Message) -> None:
    with (
        _sending,
        suppress(OSError),
    ):  # the other side has ended, which its reader is about to notice
        channel.sendall(msgspec.json.encode(message) + b"\n")
