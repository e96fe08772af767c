"""A server for one project: on loopback, with a random password and an append-only file."""

import fcntl
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import redis

from duetime._model.errors import Conflict, ServerUnavailable
from duetime._store.address import URL_FILE, Address, Node
from duetime._store.server_binary import find_server_binary

_START_SECONDS = 120  # a large append-only file takes a while to load
_STOP_SECONDS = 30


@contextmanager
def private_server(folder: Path) -> Iterator[str]:
    """Run a server with its data in `folder`, and yield its URL."""
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"`duetime dev` is already running in {folder.parent}. "
                "For another worker, run `duetime worker`."
            ) from None
        url = _choose_url(folder / URL_FILE)
        process = _start(folder, url)
        try:
            _wait_until_ready(process, url, folder)
            yield url
        finally:
            process.terminate()
            process.wait()


def _choose_url(url_file: Path) -> str:
    """The last URL if it can be had, so that programs which are running reconnect."""
    password, port = secrets.token_urlsafe(24), 0
    if url_file.exists():
        last_url = url_file.read_text()
        _stop_orphan(last_url)
        parts = urlsplit(last_url)
        password, port = parts.password or password, parts.port or 0
    url = f"redis://:{password}@127.0.0.1:{_free_port(port) or _free_port(0)}/0"
    with open(url_file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(url)
    return url


def _free_port(wanted: int) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", wanted)) as probe:
        return int(probe.getsockname()[1])
    return 0


def _ask(url: str, word: str) -> bool:
    connection = Address(url).connection(Node(), 1)
    try:
        connection.send_command(word)
        connection.read_response()
    except redis.RedisError:
        return False
    finally:
        connection.disconnect()
    return True


def _stop_orphan(url: str) -> None:
    """A killed `duetime dev` leaves its server behind, and two must not share the files."""
    if _ask(url, "PING"):
        _ask(url, "SHUTDOWN")
        deadline = time.monotonic() + _STOP_SECONDS
        while not _free_port(urlsplit(url).port or 0) and time.monotonic() < deadline:
            time.sleep(0.01)


def _start(folder: Path, url: str) -> "subprocess.Popen[bytes]":
    parts = urlsplit(url)
    settings = f"""
        bind 127.0.0.1
        port {parts.port}
        requirepass {parts.password}
        appendonly yes
        save ""
    """
    binary = find_server_binary()
    with (folder / "server.log").open("w") as log:
        # Its own session, so that Ctrl-C reaches the workers first. The password stays out of `ps`.
        process = subprocess.Popen(
            [binary, "-"],
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},  # Redis 8 exits if the locale is not installed
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdin
    with process.stdin:
        process.stdin.write(settings.encode())
    return process


def _wait_until_ready(process: "subprocess.Popen[bytes]", url: str, folder: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _ask(url, "PING"):
        if process.poll() is not None or time.monotonic() > deadline:
            raise ServerUnavailable(
                f"The private server did not start: see {folder / 'server.log'}."
            )
        time.sleep(0.01)
