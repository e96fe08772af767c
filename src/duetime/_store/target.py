"""A namespace on a deployment, and which of its servers holds the namespace now."""

import re
import time
from typing import Any, NamedTuple

from redis import exceptions
from redis.crc import key_slot

from duetime._store.address import Address, Node
from duetime._store.requests import Operation, Probe

FAILURES = (exceptions.RedisError, OSError)  # OSError includes asyncio's TimeoutError

# After a planned failover the old primary takes writes for a while, and they are lost.
_ASK_SENTINELS_EVERY = 1
_PROBE_SECONDS = 1


class StoreOptions(NamedTuple):
    timeout: float
    replicas: int = 0
    allow_eviction: bool = False


class Target:
    def __init__(self, address: Address, namespace: str, options: StoreOptions) -> None:
        self.address, self.options = address, options
        self.prefix = f"duetime:{{{namespace}}}:"  # lua/runtime/keys.lua names the keys under it
        self.keys = (b"2", f"{self.prefix}meta".encode(), f"{self.prefix}absent".encode())
        # From our monotonic clock to the server's. A script corrects it when it is far out.
        self.clock_offset = time.time() - time.monotonic()
        self._node: Node | None = None
        self._trusted_until = 0.0
        self.evicts_by: str | None = None
        self._to_ask = address.seeds
        # The library is called by EVALSHA until then, since the server would not have functions.
        self.functions_refused_until = 0.0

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
                self.evicts_by = yield from _eviction_policy(node, now + patience)
        except FAILURES:
            self._to_ask = [*(other for other in self._to_ask if other != asked), asked]
            if not known:
                raise
            return known
        trusted_for = _ASK_SENTINELS_EVERY if asked.is_sentinel else float("inf")
        self._node, self._trusted_until = node, time.monotonic() + trusted_for
        return node

    def _ask_sentinel(self, sentinel: Node, deadline: float) -> Operation[Node]:
        service = self.address.service or ""
        found = yield Probe(sentinel, ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service), deadline)
        if not found:
            raise exceptions.ConnectionError(f"the sentinel knows no service {service!r}")
        return Node(found[0].decode(), int(found[1]))

    def _ask_server(self, server: Node, deadline: float) -> Operation[Node]:
        try:
            ranges = yield Probe(server, ("CLUSTER", "SLOTS"), deadline)
        except exceptions.ResponseError as error:
            if error.status_code == "BUSY":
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
        for first, last, primary, *_ in ranges:
            if first <= slot <= last:
                return node_of(primary)
        raise exceptions.ConnectionError("no node of the cluster serves this namespace's slot")


def parse_info(text: bytes) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):(.*?)\r?$", text.decode(errors="replace"), re.MULTILINE))


def evicting_policy(info: dict[str, str]) -> str | None:
    """No key of ours has a TTL, so only the `allkeys` policies can take jobs."""
    policy = info.get("maxmemory_policy", "")
    return policy if policy.startswith("allkeys") and info.get("maxmemory", "0") != "0" else None


def _eviction_policy(node: Node, deadline: float) -> Operation[str | None]:
    try:
        return evicting_policy(parse_info((yield Probe(node, ("INFO", "memory"), deadline))))
    except exceptions.ResponseError:  # this user may not ask
        return None
