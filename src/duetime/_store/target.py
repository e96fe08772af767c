"""A namespace on a deployment, and which of its servers holds the namespace now."""

import time
from typing import Any, NamedTuple

from redis import exceptions
from redis.crc import key_slot

from duetime._store.address import Address, Credentials, Node
from duetime._store.append_only import may_hold_half_a_script
from duetime._store.eviction import evicting_policy, parse_info
from duetime._store.replication import Replicas
from duetime._store.requests import FAILURES, Operation, Probe, is_busy

_ASK_SENTINELS_EVERY, _ASK_CLUSTER_EVERY = 1, 10
_PROBE_SECONDS = 1


class StoreOptions(NamedTuple):
    timeout: float
    replicas: int | None = None
    allow_eviction: bool = False
    credentials: Credentials | None = None


class Target:
    def __init__(self, address: Address, namespace: str, options: StoreOptions) -> None:
        self.address, self.options = address.with_credentials(options.credentials), options
        self.replicas = Replicas(options.replicas)
        self._is_cluster = False
        self.prefix = f"duetime:{{{namespace}}}:"  # lua/runtime/keys.lua names the keys under it
        self.keys = (b"2", f"{self.prefix}meta".encode(), f"{self.prefix}absent".encode())
        # From our monotonic clock to the server's. A script corrects it when it is far out.
        self.clock_offset = time.time() - time.monotonic()
        self._node: Node | None = None
        self._trusted_until = 0.0
        self.evicts_by: str | None = None
        self.needs_rewrite = False
        self._to_ask = address.seeds
        # The library is called by EVALSHA until then, since the server would not have functions.
        self.functions_refused_until = 0.0

    @property
    def is_replicated(self) -> bool:
        """Whether sentinels or a cluster say who the replicas are."""
        return self._is_cluster or self.address.service is not None

    def trusted_node(self) -> Node | None:
        return self._node if time.monotonic() < self._trusted_until else None

    def lose_node(self) -> None:
        self._node = None

    def share_nodes_of(self, other: "Target") -> None:
        self._to_ask = other._to_ask

    def locate(self, patience: float) -> Operation[Node]:
        """Asks one node. If that fails, the next call asks another."""
        asked, known, now = self._to_ask[0], self._node, time.monotonic()
        self._trusted_until = now + _ASK_SENTINELS_EVERY  # only one caller need check a known node
        deadline = now + (min(patience, _PROBE_SECONDS) if self._to_ask[1:] else patience)
        try:
            ask = self._ask_sentinel if asked.is_sentinel else self._ask_server
            node = yield from ask(asked, deadline)
            if node != known:
                yield from self._examine(node, now + patience)
        except FAILURES:
            self._to_ask = [*(other for other in self._to_ask if other != asked), asked]
            if not known:
                raise
            return known
        trusted_for = _ASK_CLUSTER_EVERY if self._is_cluster else float("inf")
        trusted_for = _ASK_SENTINELS_EVERY if asked.is_sentinel else trusted_for
        self._node, self._trusted_until = node, time.monotonic() + trusted_for
        return node

    def _examine(self, node: Node, deadline: float) -> Operation[None]:
        info = parse_info((yield from _ask_if_allowed(Probe(node, ("INFO",), deadline))) or b"")
        self.evicts_by, self.needs_rewrite = evicting_policy(info), may_hold_half_a_script(info)
        if self.replicas.wanted != 0 and (self.replicas.wanted or self.is_replicated):
            confirmed = yield from _ask_if_allowed(Probe(node, ("WAIT", 0, 1), deadline))
            self.replicas.can_wait = confirmed is not None

    def _ask_sentinel(self, sentinel: Node, deadline: float) -> Operation[Node]:
        service = self.address.service or ""
        found = yield Probe(sentinel, ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service), deadline)
        if not found:
            raise exceptions.ConnectionError(f"the sentinel knows no service {service!r}")
        primary = Node(found[0].decode(), int(found[1]))
        if self.replicas.wanted is None:
            listed = yield Probe(sentinel, ("SENTINEL", "REPLICAS", service), deadline)
            self.replicas.note_healthy({*filter(None, map(_if_healthy, listed))} - {primary})
        return primary

    def _ask_server(self, server: Node, deadline: float) -> Operation[Node]:
        try:
            ranges = yield Probe(server, ("CLUSTER", "SLOTS"), deadline)
        except exceptions.ResponseError as error:
            if is_busy(error):
                raise
            if self._to_ask[1:]:  # several unrelated servers would each get some of the jobs
                raise exceptions.ConnectionError(
                    f"a list of hosts is for a cluster: {error}"
                ) from error
            return server  # it is no cluster

        def node_of(entry: list[Any]) -> Node:
            return Node((entry[0] or b"").decode() or server.host or self.address.host, entry[1])

        members = {node_of(entry) for _, _, *entries in ranges for entry in entries}
        self._to_ask = [server, *sorted({*self.address.seeds, *members} - {server})]
        slot = key_slot(self.keys[1])
        self._is_cluster = True
        for first, last, primary, *replicas in ranges:  # it lists none that has failed
            if first <= slot <= last:
                self.replicas.note_healthy(map(node_of, replicas))
                return node_of(primary)
        raise exceptions.ConnectionError("no node of the cluster serves this namespace's slot")


def _if_healthy(entry: list[bytes]) -> Node | None:
    """A replica as a sentinel describes it. A former primary has no link until it is one.

    One that is only "disconnected" counts, since a promotion cuts the sentinel's connection.
    """
    fields = dict(zip(entry[::2], entry[1::2], strict=True))
    is_down = b"s_down" in fields[b"flags"].split(b",")
    if is_down or fields.get(b"master-link-status") != b"ok":
        return None
    return Node(fields[b"ip"].decode(), int(fields[b"port"]))


def _ask_if_allowed(probe: Probe) -> Operation[Any]:
    try:
        return (yield probe)
    except exceptions.ResponseError as error:
        if is_busy(error) or error.status_code in ("LOADING", "MASTERDOWN"):
            raise
        return None
