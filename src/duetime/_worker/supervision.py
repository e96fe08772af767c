"""What looks after a worker: its supervisor (see supervised.py), or else the worker itself."""

from collections.abc import Set
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from duetime._worker.attempt import Attempt
from duetime._worker.board import Board
from duetime._worker.member import Lineage, Member
from duetime._worker.pool.process import Launcher

if TYPE_CHECKING:
    from duetime._worker.exchange import ExchangeLoop


class Block(NamedTuple):
    """The event loop has been blocked for `seconds`, by this attempt if that can be told."""

    attempt: Attempt | None
    seconds: float
    stack: str


class Supervision(Protocol):
    worker_id: str
    lineage: Lineage
    board: Board
    has_turns: bool  # for suspects
    isolates_suspects: bool

    @property
    def launcher(self) -> Launcher | None:
        """Starts job processes. It is set once the worker has joined."""

    @property
    def isolated_tasks(self) -> Set[str]:
        """Those whose jobs get a process although they did not ask for one."""

    def isolate(self, task: str) -> None:
        """Add one to those."""

    def membership(self, member: Member) -> AbstractAsyncContextManager[None]:
        """Joins, and sees to the lease and to leaving."""

    def on_started(self, exchange: "ExchangeLoop") -> None: ...

    def on_reply(self) -> None: ...

    def on_stuck(self, attempt: Attempt, stack: str) -> None: ...

    def on_pool_failure(self, reason: str | None) -> None:
        """No process can start for `process=True` jobs or, with None, one has again."""

    def on_blocked(self, block: Block | None) -> None:
        """From the watchdog's thread, at each look while the loop is blocked and once after."""
