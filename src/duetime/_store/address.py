"""Where the server is: finding its URL, and reading it without ever showing the password."""

import copy
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import parse_qs, unquote, urlsplit

import redis
import redis.asyncio

from duetime._model.errors import InvalidInput, ServerUnavailable
from duetime._store import tls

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
    "rediss": (tls.Connection, tls.AsyncConnection),
    "unix": (redis.UnixDomainSocketConnection, redis.asyncio.UnixDomainSocketConnection),
}
# These are duetime's to set, or belong to a pool that it does not use.
_RESERVED_OPTIONS = {
    *("connection_class", "decode_responses", "health_check_interval", "max_connections"),
    *("protocol", "encoding", "retry", "retry_on_error", "retry_on_timeout", "timeout"),
    *("socket_connect_timeout", "socket_timeout", "ssl"),
}
_SERVER_PORT, _SENTINEL_PORT = 6379, 26379
_ENCODE_IT = (
    "If the password holds any of @ / # ? % [ ], percent-encode it: "
    'urllib.parse.quote(password, safe="").'
)


class Credentials(Protocol):
    """A `CredentialProvider` of redis-py."""

    def get_credentials(self) -> tuple[str] | tuple[str, str]: ...


class Node(NamedTuple):
    """A server or a sentinel. With no host, it is the one that the URL names."""

    host: str = ""
    port: int = 0
    is_sentinel: bool = False


class Address:
    """A server's URL, and connections to it. `shown` is safe to print."""

    def __init__(
        self, url: str, advice: str = "Check the URL and that the server is running."
    ) -> None:
        self.url, self.advice = url, advice
        scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
        if not (known := _SCHEMES.get(scheme.lower().removesuffix("+sentinel"))):
            raise InvalidInput(
                "The server's URL must start with redis://, rediss://, valkey://, valkeys://, "
                "unix:// or redis+sentinel://, as in redis://localhost:6379/0."
            )
        self.service: str | None = None
        self.seeds = [Node()]  # whom to ask where the namespace is
        try:
            parts = urlsplit(f"{known}://{rest}")
            known = _scheme_with(known, parse_qs(parts.query).get("ssl", [""])[-1])
            credentials, at, hosts = parts.netloc.rpartition("@")
            self.shown, path = f"{scheme}://{hosts}{parts.path}", parts.path
            if scheme.lower().endswith("+sentinel"):
                self.seeds = _nodes(hosts, _SENTINEL_PORT, is_sentinel=True)
                path = self._read_service(path)
            elif "," in hosts:
                self.seeds = _nodes(hosts, _SERVER_PORT, is_sentinel=False)
            hosts = hosts.partition(",")[0]
            plain_url = f"{known}://{credentials}{at}{hosts}{path}?{parts.query}"
            options: dict[str, Any] = dict(redis.asyncio.connection.parse_url(plain_url))
        except InvalidInput:
            raise
        except ValueError:  # its text may quote the password
            raise InvalidInput(f"The server's URL cannot be read. {_ENCODE_IT}") from None
        has_stray_path = (
            hosts or (at and "@" in path)
            if known == "unix"
            else path.strip("/") and not path.strip("/").isdigit()
        )
        if (
            has_stray_path
            or parts.fragment
            or ("@" in parts.query and "=" not in parts.query)
            or self.service == ""
        ):
            ending = "host:port,host:port/service" if self.service is not None else "host:port"
            form = "unix:///path/to/socket" if known == "unix" else f"{scheme}://{ending}/database"
            raise InvalidInput(f"The server's URL must be like {form}. {_ENCODE_IT}")

        self.host: str = options.get("host", "localhost")
        self._classes = _CONNECTIONS[known]
        self._for_sentinels = {"db": 0, "credential_provider": None} | {
            name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")
        }
        self._options = {name: options[name] for name in options.keys() - _RESERVED_OPTIONS}
        if "ssl_cert_reqs" in options:  # Celery's users have CERT_NONE
            self._options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
        self._options |= {"protocol": 2, "driver_info": None}
        self._for_nodes: dict[str, str] = {}
        self._check_options(may_name_them="@" not in parts.query)

    def with_credentials(self, credentials: Credentials | None) -> "Address":
        """They take the place of any user and password in the URL."""
        if not credentials:
            return self
        address = copy.copy(self)
        login = {"credential_provider": credentials, "username": None, "password": None}
        address._options = self._options | login
        return address

    def verify_by_url(self) -> None:
        """For nodes that announce IP addresses, and have a certificate for the URL's host."""
        self._for_nodes["certified_name"] = self.host

    def _check_options(self, may_name_them: bool) -> None:
        """Without `may_name_them`, what looks like an option may be part of a password."""
        is_plain = self._classes is not _CONNECTIONS["rediss"]
        for name, value in self._options.items():
            try:
                self._classes[0](**{name: value})
            except (TypeError, redis.RedisError):
                if may_name_them and re.fullmatch("[a-z_]+", name):
                    advice = (
                        " Options for TLS need rediss://."
                        if name.startswith("ssl") and is_plain
                        else ""
                    )
                    problem = f"redis-py does not take the option {name} as given.{advice}"
                else:
                    problem = f"redis-py does not take one of its options. {_ENCODE_IT}"
                raise InvalidInput(f"The server's URL cannot be used: {problem}") from None

    def connection(self, node: Node, timeout: float) -> Any:
        """redis-py's connections do not retry unless told to."""
        return self._classes[0](
            socket_timeout=timeout, socket_connect_timeout=timeout, **self._options_for(node)
        )

    def async_connection(self, node: Node) -> Any:
        # redis-py's own timeouts can swallow a cancellation on Python 3.11.
        return self._classes[1](
            socket_timeout=None, socket_connect_timeout=None, **self._options_for(node)
        )

    def _options_for(self, node: Node) -> dict[str, Any]:
        place = {"host": node.host, "port": node.port, **self._for_nodes} if node.host else {}
        return self._options | place | (self._for_sentinels if node.is_sentinel else {})

    def _read_service(self, path: str) -> str:
        """Returns the part of the path that names the database."""
        service, _, database = path.lstrip("/").partition("/")
        self.service = "" if "@" in service else unquote(service)
        return f"/{database}"


def _scheme_with(scheme: str, ssl: str) -> str:
    """`?ssl=True` asks for TLS too. `?ssl=False` does not take it away."""
    if ssl.lower() not in ("", "true", "1", "yes", "false", "0", "no"):
        raise InvalidInput("In the server's URL, give ssl=True or ssl=False, or use rediss://.")
    return "rediss" if scheme == "redis" and ssl.lower() in ("true", "1", "yes") else scheme


def _nodes(hosts: str, default_port: int, is_sentinel: bool) -> list[Node]:
    places = (urlsplit(f"//{each}") for each in hosts.split(","))
    return [
        Node(place.hostname or "localhost", place.port or default_port, is_sentinel)
        for place in places
    ]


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
