"""Serving on a port, for the command line."""

import ipaddress
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette

from duetime import App, InvalidInput, ServerUnavailable
from duetime.web._guard import Guard
from duetime.web._monitoring import metrics
from duetime.web._routing import Endpoint, Visit
from duetime.web._site import Site

_CLOSING_SECONDS = 2


def listen(host: str, port: int, may_be_public: bool = False) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            raise InvalidInput(
                f"Other machines can reach {host!r}, so it needs a token. "
                "Set $DUETIME_TOKEN or give --token."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"Cannot listen on {host!r}, port {port}: {error}.") from error


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def local_names(listener: socket.socket) -> list[str] | None:
    """What a listener on loopback is called. Any other has names that we cannot know."""
    host = listener.getsockname()[0]
    is_local = ipaddress.ip_address(host).is_loopback
    return ["localhost", "127.0.0.1", "::1", host] if is_local else None


def server_for(site: Starlette) -> uvicorn.Server:
    config = uvicorn.Config(
        site,
        log_config=None,
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    return uvicorn.Server(config)


@contextmanager
def in_background(site: Starlette, listener: socket.socket) -> Iterator[None]:
    server = server_for(site)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def worker_site(app: App, trouble: Callable[[], str | None], hosts: list[str] | None) -> Starlette:
    """A worker stays healthy while the server is away, since restarting it would not help."""

    def health(_visit: Visit) -> dict[str, str]:
        if reason := trouble():
            raise ServerUnavailable(reason)
        return {"status": "ok"}

    endpoints = [
        Endpoint("GET", "/metrics", metrics),
        Endpoint("GET", "/healthz", health, is_public=True),
    ]
    return Site(app, Guard(None, True, hosts)).asgi(endpoints, [])
