import socket
import subprocess

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from duetime._store.server_binary import find_server_binary
from support.waiting import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """A real server on loopback. `client` is an administrator's connection to it."""

    def __init__(self, folder, *settings, sentinel_config=None):
        folder.mkdir(exist_ok=True, parents=True)
        self._config = []
        if sentinel_config:
            (folder / "sentinel.conf").write_text(sentinel_config)
            self._config = ["sentinel.conf", "--sentinel"]
        self.folder, self.settings = folder, settings
        # Another process may take the port between our probe and the server's bind.
        while not self._try_port(free_port()):
            assert "already in use" in (folder / "log").read_text(), (folder / "log").read_text()

    def _try_port(self, port):
        self.port, self.url = port, f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 1), protocol=2)
        return self.start()

    def start(self):
        listen = ["--bind", "127.0.0.1", "--port", str(self.port)]
        listen += [] if self._config else ["--save", "", "--repl-diskless-sync-delay", "0"]
        log = self.folder / "log"
        with log.open("w") as output:
            command = [find_server_binary(), *self._config, *listen, *self.settings]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        ready = "+monitor" if self._config else "eady to accept"
        wait_until(lambda: self.process.poll() is not None or ready in log.read_text(), 120)
        return self.process.poll() is None

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.client.close()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def now(self):
        seconds, micros = self.client.time()
        return seconds + micros / 1e6
