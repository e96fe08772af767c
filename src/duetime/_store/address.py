"""Where the server is: finding its URL, and reading it without ever showing the password."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio

from duetime._model.errors import InvalidInput, ServerUnavailable

DEV_FOLDER = ".duetime"
URL_FILE = "url"

_SCHEMES = {
    "redis": "redis",
    "valkey": "redis",
    "rediss": "rediss",
    "valkeys": "rediss",
    "unix": "unix",
}
_CONNECTIONS: dict[str, tuple[Any, Any]] = {
    "redis": (redis.Connection, redis.asyncio.Connection),
    "rediss": (redis.SSLConnection, redis.asyncio.SSLConnection),
    "unix": (redis.UnixDomainSocketConnection, redis.asyncio.UnixDomainSocketConnection),
}
# These are duetime's to set, or belong to a pool that it does not use.
_RESERVED_OPTIONS = {
    "connection_class",
    "decode_responses",
    "health_check_interval",
    "max_connections",
    "protocol",
    "retry_on_error",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_timeout",
    "timeout",
}
_ENCODE_IT = (
    "If the password holds any of @ / # ? % [ ], percent-encode it: "
    'urllib.parse.quote(password, safe="").'
)


class Address:
    """A server's URL, and connections to it. `shown` is safe to print."""

    def __init__(
        self, url: str, advice: str = "Check the URL and that the server is running."
    ) -> None:
        self.url, self.advice = url, advice
        scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
        if not (known := _SCHEMES.get(scheme.lower())):
            raise InvalidInput(
                "The server's URL must start with redis://, rediss://, valkey://, valkeys:// "
                "or unix://, as in redis://localhost:6379/0."
            )
        try:
            parts = urlsplit(f"{known}://{rest}")
            options = dict(redis.asyncio.connection.parse_url(f"{known}://{rest}"))
        except ValueError:  # its text may quote the password
            raise InvalidInput(f"The server's URL cannot be read. {_ENCODE_IT}") from None
        stray = parts.path if known != "unix" and not parts.path.strip("/").isdigit() else ""
        if stray.strip("/") or parts.fragment or ("@" in parts.query and "=" not in parts.query):
            raise InvalidInput(f"The server's URL must end in host:port/database. {_ENCODE_IT}")

        self.shown = f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._classes = _CONNECTIONS[known]
        self._options = {name: options[name] for name in options.keys() - _RESERVED_OPTIONS}
        self._options |= {"protocol": 2, "driver_info": None}
        try:
            self.connection(1)
        except (TypeError, redis.RedisError):
            raise InvalidInput(
                f"The server's URL has an option that redis-py does not take. {_ENCODE_IT}"
            ) from None

    def connection(self, timeout: float) -> Any:
        """redis-py's connections do not retry unless told to."""
        return self._classes[0](
            socket_timeout=timeout, socket_connect_timeout=timeout, **self._options
        )

    def async_connection(self) -> Any:
        # redis-py's own timeouts can swallow a cancellation on Python 3.11.
        return self._classes[1](socket_timeout=None, socket_connect_timeout=None, **self._options)


def find_address() -> Address:
    """$DUETIME_URL, else the server that `duetime dev` started here or in a folder above."""
    if url := os.environ.get("DUETIME_URL"):
        return Address(url, "Check $DUETIME_URL and that the server is running.")
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / DEV_FOLDER / URL_FILE
        # Somebody else's file in a shared folder such as /tmp must not attract our jobs.
        if os.path.isfile(path) and path.stat().st_uid == os.getuid():
            advice = (
                f"It is this project's private server: start it with `duetime dev` in {folder}."
            )
            return Address(path.read_text(), advice)
    raise ServerUnavailable(
        "No server is configured. Run `duetime dev module:app` for a private one, "
        "set DUETIME_URL=redis://host:6379/0, or pass a URL to App()."
    )
