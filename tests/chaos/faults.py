"""The faults. Each begins, lasts a moment and ends."""

import os
import shutil
import signal
import socket
import time
from contextlib import contextmanager, suppress

from chaos.fleet import LEASE_SECONDS
from duetime import ServerUnavailable
from support.deployments import ask, is_in_sync
from support.server import Server
from support.waiting import wait_until

BALLAST_BYTES = 32 * 2**20
PAST_THE_LEASE = LEASE_SECONDS + 1.5


class Faults:
    """`proxies` has one for each worker, and last the creator's. `steps` records the clock's."""

    def __init__(self, dice, server, proxies, fleet, app, prefix):
        self._dice, self._server, self._proxies, self._fleet = dice, server, proxies, fleet
        self._app, self._meta = app, f"{prefix}meta"
        self.steps, self.poisons, self._skew = [], [], 0

    def all(self):
        """By weight. Those that take long come seldom."""
        often = [self.kill_process, self.lose_reply, self.cut_connections, self.flush_scripts]
        seldom = [self.freeze_worker, self.cut_off_worker, self.restart_server, self.kill_server]
        others = [self.kill_container, self.deploy, self.silence_connections, self.freeze_server]
        others += [self.turn_read_only, self.refuse_writes, self.fill_server, self.step_clock]
        seldom += [self.poison_process, self.poison_container, self.fail_over]
        return [*often, *often, *often, *others, *others, *seldom]

    def _any_worker(self):
        return self._dice.randrange(len(self._fleet.workers))

    def _busiest_worker(self):
        with suppress(ServerUnavailable, ValueError):
            busiest = max(self._app.workers.list(), key=lambda worker: worker.running)
            if (index := self._fleet.index_of(busiest.pid)) is not None:
                return index
        return self._any_worker()

    def _linger(self):
        time.sleep(self._dice.uniform(0.1, 0.6))

    @contextmanager
    def _setting(self, name, value):
        self._server.client.config_set(name, value)
        yield
        self._server.client.config_set(name, 0)

    def kill_process(self):
        index, since = self._any_worker(), time.time()
        with suppress(ServerUnavailable):
            for worker in self._app.workers.list():
                with suppress(ProcessLookupError):
                    if self._fleet.index_of(worker.pid) == index:
                        os.kill(worker.pid, signal.SIGKILL)
                        self._fleet.note_harm(index, since, is_tidy=True)

    def poison_process(self):
        with suppress(ServerUnavailable):
            self.poisons.append(self._app.enqueue("poison", ["process"]))

    def poison_container(self):
        """One at a time: between them, two such jobs could use up the chances of a third."""
        with suppress(ServerUnavailable):
            self.poisons.append(self._app.enqueue("poison", ["container"], key="only"))

    def kill_container(self):
        self._fleet.replace(self._any_worker())

    def deploy(self):
        self._fleet.replace(self._any_worker(), signal.SIGTERM)

    def freeze_worker(self):
        index, since = self._any_worker(), time.time()
        with suppress(ProcessLookupError):
            self._fleet.workers[index].signal_all(signal.SIGSTOP)
            time.sleep(PAST_THE_LEASE)
            self._fleet.workers[index].signal_all(signal.SIGCONT)
        self._fleet.note_harm(index, since)

    def cut_off_worker(self):
        index, since = self._busiest_worker(), time.time()
        self._proxies[index].is_refusing = True
        self._proxies[index].cut_open_connections()
        time.sleep(PAST_THE_LEASE)
        self._proxies[index].is_refusing = False
        self._fleet.note_harm(index, since)

    def lose_reply(self):
        self._dice.choice(self._proxies).lose_reply_to(b"FCALL")

    def cut_connections(self):
        self._dice.choice(self._proxies).cut_open_connections()

    def silence_connections(self):
        self._dice.choice(self._proxies).silence_open_connections()

    def flush_scripts(self):
        self._server.client.script_flush()
        self._server.client.function_flush()

    def restart_server(self):
        self._server.stop()
        self._linger()
        assert self._server.start()

    def kill_server(self):
        self._server.kill()
        assert self._server.start()

    def freeze_server(self):
        self._server.process.send_signal(signal.SIGSTOP)
        self._linger()
        self._server.process.send_signal(signal.SIGCONT)

    def turn_read_only(self):
        with socket.socket() as nobody:  # bound and not listening
            nobody.bind(("127.0.0.1", 0))
            self._server.client.replicaof(*nobody.getsockname())
            self._linger()
            self._server.client.replicaof("NO", "ONE")

    def refuse_writes(self):
        with self._setting("min-replicas-to-write", 1):
            self._linger()

    def fill_server(self):
        """With another program's data, and with no room for what the load adds."""
        client = self._server.client
        client.set("ballast", bytes(BALLAST_BYTES))
        info = client.info("memory")
        with self._setting("maxmemory", info["used_memory"] - BALLAST_BYTES // 2):
            self._linger()
            client.unlink("ballast")

    def fail_over(self):
        """A planned one to a standby and back, behind endpoints that follow it."""
        home = self._server
        standby = Server(home.folder / "standby", "--replicaof", "127.0.0.1", str(home.port))
        try:
            for old, new in ((home, standby), (standby, home)):
                wait_until(lambda new=new: is_in_sync(new), 120)
                ask(old, "FAILOVER", "TO", "127.0.0.1", new.port)
                wait_until(lambda new=new: new.client.info("replication")["role"] == "master", 120)
                for proxy in self._proxies:
                    proxy.upstream_port = new.port
                self._linger()
        finally:
            standby.kill()
            shutil.rmtree(standby.folder)

    def step_clock(self):
        step = -self._skew or self._dice.choice([5000, -2000])
        self._skew += step
        self._server.client.hset(self._meta, "skew", self._skew)
        self.steps.append((time.time(), step / 1000))
