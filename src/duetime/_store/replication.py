"""Which replicas a change waits for, so that whichever is promoted has it."""

import time
from collections.abc import Iterable

from redis import exceptions

from duetime._store.address import Node
from duetime._store.requests import FAILURES, Operation, Probe

_EXCUSED_SECONDS = 5
_PROBE_SECONDS, _PROBE_AGAIN_SECONDS = 0.5, 0.1


class FailingOver(exceptions.RedisError):
    """A replica has been promoted, so what the old primary has just taken may be lost."""


class Replicas:
    """`wanted` is a number that the user has given, or None for all that are healthy."""

    def __init__(self, wanted: int | None) -> None:
        self.wanted, self.can_wait = wanted, True
        self.healthy: list[Node] = []  # as the sentinels or the cluster say
        self._excused, self._excused_until = 0, 0.0

    def count(self) -> int | None:
        """How many a change is to wait for. None if it need not be confirmed at all."""
        if self.wanted is not None:
            return self.wanted or None
        if not (self.healthy and self.can_wait):
            return None
        excused = self._excused if time.monotonic() < self._excused_until else 0
        return max(len(self.healthy) - excused, 0)

    def note_healthy(self, nodes: Iterable[Node]) -> None:
        if (healthy := sorted(nodes)) != self.healthy:
            self.healthy, self._excused_until = healthy, 0

    def accept(self, confirmed: int, awaited: int) -> Operation[None]:
        """Those that have not confirmed are dead or behind, unless one has become the primary.

        The topology is slower to notice either, so each replica is asked.
        """
        healthy = self.healthy
        if confirmed >= len(healthy):
            self._excused_until = 0
            return
        seconds = _PROBE_SECONDS if confirmed < awaited else _PROBE_AGAIN_SECONDS
        for node in healthy:
            if (yield from _role_of(node, seconds)) == b"master":
                raise FailingOver(f"a failover to {node.host}:{node.port} is under way")
        if confirmed < awaited and healthy is self.healthy:
            self._excused = len(healthy) - confirmed
            self._excused_until = time.monotonic() + _EXCUSED_SECONDS


def _role_of(node: Node, seconds: float) -> Operation[bytes | None]:
    """ROLE and INFO are often denied, and HELLO never is."""
    try:
        hello = yield Probe(node, ("HELLO",), time.monotonic() + seconds)
    except FAILURES:
        return None
    role: bytes | None = dict(zip(hello[::2], hello[1::2], strict=True)).get(b"role")
    return role
