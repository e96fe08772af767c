"""TLS connections whose certificate may be for another name than the one they connect to."""

from collections.abc import Mapping
from typing import Any

import redis
import redis.asyncio


class Connection(redis.SSLConnection):
    def __init__(self, *, certified_name: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._certified_name = certified_name

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        host = self.host
        self.host = self._certified_name or host  # which is what redis-py verifies
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = host


class AsyncConnection(redis.asyncio.SSLConnection):
    def __init__(self, *, certified_name: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._certified_name = certified_name

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._certified_name}
