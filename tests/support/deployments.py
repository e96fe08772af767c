"""Sentinel, Cluster and TLS, on loopback."""

import os
import shutil
import subprocess
from pathlib import Path

import redis
from redis.crc import key_slot

from duetime._store.server_binary import find_server_binary
from support.server import Server, free_port
from support.waiting import wait_until


def ask(server, *words):
    """The server's own reply, as text."""
    connection = redis.Connection("127.0.0.1", server.port, protocol=2, decode_responses=True)
    try:
        connection.send_command(*words)
        return connection.read_response()
    finally:
        connection.disconnect()


def is_in_sync(replica):
    return replica.client.info("replication").get("master_link_status") == "up"


class Deployment:
    def __init__(self, folder):
        self._folder, self.servers = folder, []

    def add(self, *settings, **options):
        self.servers.append(Server(self._folder / str(len(self.servers)), *settings, **options))
        return self.servers[-1]

    def close(self):
        for server in self.servers:
            server.kill()


class Sentinels(Deployment):
    """A primary, two replicas and three sentinels."""

    def start(self):
        primary = self.add()
        replicas = [self.add("--replicaof", "127.0.0.1", str(primary.port)) for _ in range(2)]
        wait_until(lambda: all(map(is_in_sync, replicas)))
        config = f"""
            sentinel monitor jobs 127.0.0.1 {primary.port} 2
            sentinel down-after-milliseconds jobs 2000
            sentinel failover-timeout jobs 3000
        """
        self.sentinels = [self.add(sentinel_config=config) for _ in range(3)]
        for sentinel in self.sentinels:
            ask(sentinel, "SENTINEL", "DEBUG", "info-period", 500, "publish-period", 500)
        for sentinel in self.sentinels:
            wait_until(lambda s=sentinel: len(ask(s, "SENTINEL", "SENTINELS", "jobs")) == 2)
        wait_until(self.is_agreed)
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/jobs/0"

    def primary_of(self, _namespace):
        _, port = ask(self.sentinels[-1], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "jobs")
        return next(server for server in self.servers if server.port == int(port))

    def fail_over(self):
        """A planned one. Returns when the old primary follows the new, and the sentinels know."""
        old = self.primary_of("")
        ask(self.sentinels[0], "SENTINEL", "FAILOVER", "jobs")
        wait_until(lambda: self.primary_of("") is not old)
        # It takes writes meanwhile. The sentinels would demote it only after many seconds.
        others = [each for each in self.servers[:3] if each not in (old, self.primary_of(""))]
        new_port = self.primary_of("").port
        wait_until(lambda: others[0].client.info("replication").get("master_port") == new_port)
        old.client.replicaof("127.0.0.1", new_port)
        wait_until(lambda: all(map(is_in_sync, [old, *others])) and self.is_agreed())

    def is_agreed(self):
        """Whether each sentinel knows that both replicas are in sync."""
        lists = (ask(sentinel, "SENTINEL", "REPLICAS", "jobs") for sentinel in self.sentinels)
        return all([replica.count("ok") for replica in each] == [1, 1] for each in lists)


class Cluster(Deployment):
    """Three primaries, each with a replica."""

    _SETTINGS = ("--cluster-enabled", "yes", "--cluster-node-timeout", "2000")

    def start(self):
        for number in range(3):
            primary = self._add_node()
            ask(
                primary,
                "CLUSTER",
                "ADDSLOTSRANGE",
                number * 16384 // 3,
                (number + 1) * 16384 // 3 - 1,
            )
        replicas = [self.add_replica_of(primary) for primary in list(self.servers)]
        wait_until(lambda: all(map(is_in_sync, replicas)) and self.is_agreed())
        self.url = self.servers[0].url

    def is_agreed(self):
        """Whether each node knows every other, and what it is."""
        views = [ask(node, "CLUSTER", "NODES") for node in self.servers]
        roles = [(view.count("master"), view.count("slave"), "handshake" in view) for view in views]
        is_up = all("cluster_state:ok" in ask(node, "CLUSTER", "INFO") for node in self.servers)
        return is_up and set(roles) == {(3, len(self.servers) - 3, False)}

    def _add_node(self):
        bus_port = free_port()
        node = self.add(*self._SETTINGS, "--cluster-port", str(bus_port))
        ask(node, "CLUSTER", "SET-CONFIG-EPOCH", len(self.servers))
        for other in self.servers[:-1]:
            ask(other, "CLUSTER", "MEET", "127.0.0.1", node.port, bus_port)
        return node

    def add_replica_of(self, primary):
        replica, primary_id = self._add_node(), ask(primary, "CLUSTER", "MYID")
        wait_until(lambda: primary_id in ask(replica, "CLUSTER", "NODES"))
        ask(replica, "CLUSTER", "REPLICATE", primary_id)
        return replica

    @staticmethod
    def slot_of(namespace):
        return key_slot(namespace.encode())

    def primary_of(self, namespace):
        alive = next(server for server in self.servers if server.process.poll() is None)
        for first, last, (_, port, *_), *_ in ask(alive, "CLUSTER", "SLOTS"):
            if first <= self.slot_of(namespace) <= last:
                return next(server for server in self.servers if server.port == port)
        return None

    def fail_over(self, namespace):
        """A planned one."""
        old = self.primary_of(namespace)
        infos = ((each, each.client.info("replication")) for each in self.servers)
        replica = next(each for each, info in infos if info.get("master_port") == old.port)
        ask(replica, "CLUSTER", "FAILOVER")
        wait_until(lambda: self.primary_of(namespace) is replica and is_in_sync(old))
        wait_until(self.is_agreed)

    def migrate(self, namespace):
        """Moves the namespace's slot to another primary, a few keys at a time."""
        slot, source = self.slot_of(namespace), self.primary_of(namespace)
        primaries = [
            s for s in self.servers if s.process.poll() is None and ask(s, "ROLE")[0] == "master"
        ]
        target = next(server for server in primaries if server is not source)
        target_id = ask(target, "CLUSTER", "MYID")
        ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", ask(source, "CLUSTER", "MYID"))
        ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 2):
            ask(source, "MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
        for server in dict.fromkeys([target, source, *primaries]):
            ask(server, "CLUSTER", "SETSLOT", slot, "NODE", target_id)


def make_certificates(folder, name="IP:127.0.0.1"):
    """A private CA in ca.pem, and the server's certificate and key beside it."""
    beside_server = str(Path(find_server_binary()).parent)
    openssl = shutil.which("openssl", path=os.pathsep.join([os.environ["PATH"], beside_server]))
    new = [
        openssl,
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    for arguments in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
        f"-addext subjectAltName={name} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run([*new, *arguments.split()], cwd=folder, check=True, capture_output=True)
