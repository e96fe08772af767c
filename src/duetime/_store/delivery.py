"""One request's way to the server: what to send, how long to wait, and when to send it again."""

import secrets
import time
from collections.abc import Callable
from typing import Any

import hiredis
import msgspec
from redis import exceptions

from duetime._model.errors import DuetimeError, ServerUnavailable
from duetime._store.address import Address
from duetime._store.requests import Request

FAILURES = (exceptions.RedisError, OSError)  # OSError includes asyncio's TimeoutError

_PASSING_REFUSALS = {
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
    "READONLY",
    "TRYAGAIN",
}
_LONGEST_PAUSE = 0.2
_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_pack = msgspec.msgpack.Encoder().encode


class Forbidden(DuetimeError):
    """The server does not let this user run a command."""


class Target:
    """A namespace on a server."""

    def __init__(self, address: Address, namespace: str, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        prefix = f"duetime:{{{namespace}}}:"  # lua/lib/keys.lua names the keys under it
        self.keys = (b"2", f"{prefix}meta".encode(), f"{prefix}absent".encode())
        # From our monotonic clock to the server's. A script corrects it when it is far out.
        self.clock_offset = time.time() - time.monotonic()


class Line:
    """A connection that carries one request at a time, and numbers them for their receipts."""

    def __init__(self) -> None:
        self.sender = secrets.token_urlsafe(12)
        self.number = 0
        self.connection: Any = None
        self.patience = 0.0


class Delivery:
    __slots__ = (
        "_began",
        "_failures",
        "_line",
        "_request",
        "_target",
        "_with_source",
        "is_in_doubt",
        "is_sent",
    )

    def __init__(self, request: Request, target: Target, line: Line, began: float) -> None:
        self._request, self._target, self._line, self._began = request, target, line, began
        self._failures = 0
        self._with_source = self.is_sent = self.is_in_doubt = False
        line.number += 1

    def command(self) -> bytes:
        script, arguments, target = self._request.script, self._request.arguments, self._target
        if script is None:
            return _pack_command(arguments)
        if script.takes_receipt:
            sent_at = int((self._began + target.clock_offset) * 1000)
            window = int(target.timeout * 1000) + 1000
            receipt = _pack((self._line.sender, self._line.number, sent_at, window))
            arguments = (receipt[1:], *arguments)  # Lua reads the values without their array
        call = (b"EVAL", script.source) if self._with_source else (b"EVALSHA", script.sha)
        return _pack_command((*call, *target.keys, *arguments))

    def patience(self) -> float:
        """Half the time, so that a connection gone silent leaves enough to try another."""
        patience = min(self._target.timeout / 2, self._time_left())
        return max(patience, 0.001) + self._request.blocks_for

    def keeps_connection(self, error: Exception) -> bool:
        """After any other error, a new connection may reach a healthier server."""
        return getattr(error, "status_code", None) in ("NOSCRIPT", "CLOCK")

    def pause_after(self, error: Exception) -> float:
        """Return how long to wait before sending again, or raise what the caller should see."""
        code = getattr(error, "status_code", None)
        self.is_in_doubt |= self.is_sent and not code
        self.is_sent = False
        if code == "NOSCRIPT" and not self._with_source:
            self._with_source = True
            return 0
        if code == "CLOCK":
            self._target.clock_offset = int(str(error).split()[1]) / 1000 - time.monotonic()
        elif refusal := self._lasting_refusal(error, code):
            raise refusal from error

        pause = min(0.01 * self._failures**2, _LONGEST_PAUSE)
        self._failures += 1
        if self._time_left() <= pause:
            raise self._gave_up(error, code) from error
        return pause

    def _time_left(self) -> float:
        return self._began + self._target.timeout - time.monotonic()

    def _gave_up(self, error: Exception, code: str | None) -> ServerUnavailable:
        address, script = self._target.address, self._request.script
        cause = (str(error) or "no answer").rstrip(".")
        if code:
            message = f"The server at {address.shown} is refusing requests ({code}): {cause}."
        else:
            message = f"Cannot reach the server at {address.shown}: {cause}. {address.advice}"
        if self.is_in_doubt and script and script.writes:
            message += " The request was sent, so its outcome is unknown."
        return ServerUnavailable(message)

    def _lasting_refusal(self, error: Exception, code: str | None) -> DuetimeError | None:
        server = f"The server at {self._target.address.shown}"
        if isinstance(error, exceptions.AuthenticationError):
            return ServerUnavailable(
                f"{server} refused the login. Check the URL's user and password."
            )
        if code in _PASSING_REFUSALS or not isinstance(error, exceptions.ResponseError):
            return None
        if code == "OOM":
            return ServerUnavailable(
                f"{server} is full, and stored nothing. Let workers drain it, or raise maxmemory."
            )
        if code == "FORMAT":
            _, found, known = str(error).split()[:3]
            return DuetimeError(
                f"{server} holds data in format {found}, and this duetime reads format {known} "
                "at most. Upgrade duetime."
            )
        if code == "NOPERM" or "unknown command" in str(error):
            return Forbidden(f"{server} does not allow a command that duetime needs: {error}")
        if "unexpected symbol near '#'" in str(error):
            return DuetimeError(f"{server} is too old. duetime needs Redis 7.0 or Valkey.")
        return DuetimeError(f"{server} refused a request: {code or ''} {error}")
