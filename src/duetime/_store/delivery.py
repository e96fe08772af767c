"""One request's way to the server: what to send, how long to wait, and when to send it again."""

import re
import secrets
import time
from collections.abc import Callable
from typing import Any

import hiredis
import msgspec
from redis import exceptions

from duetime._model.errors import DuetimeError, ServerUnavailable
from duetime._store.address import Node
from duetime._store.eviction import EVICTION_FIX
from duetime._store.functions import load_functions
from duetime._store.library import Access, library
from duetime._store.replication import FailingOver
from duetime._store.requests import FAILURES, Operation, Request, is_busy
from duetime._store.target import Target

_PASSING_REFUSALS = {
    *("BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "READONLY", "UNBLOCKED"),
    *("ASK", "CLUSTERDOWN", "MOVED", "TRYAGAIN"),
}
# After any other error, a new connection may reach a healthier server.
_CONNECTION_IS_FINE = {"ASK", "CLOCK", "NOSCRIPT", "TRYAGAIN"}
_NO_FUNCTION = "Function not found"
_LOAD_AGAIN_SECONDS = 60  # after a server has refused functions for now, as a full one does
_LONGEST_PAUSE = 0.2
_REPLICAS_SECONDS = 0.5  # one that takes longer is not waited for, by default
_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_pack = msgspec.msgpack.Encoder().encode


class Forbidden(DuetimeError):
    """The server does not let this user run a command."""


class ServerFull(ServerUnavailable):
    """The server has reached maxmemory, and has not run the request."""


class OlderFormat(DuetimeError):
    """The stored data must be migrated before the request is sent again."""


class _TooFewReplicas(exceptions.RedisError):
    pass


class Sender:
    """A connection that carries one request at a time, and numbers them for their receipts."""

    def __init__(self) -> None:
        self.id = secrets.token_urlsafe(12)
        self.number = 0
        self.connection: Any = None
        self.node: Node | None = None
        self.patience = 0.0


class Delivery:
    """With `replicas`, the command is followed by a WAIT.

    The runner then calls `await_replicas` between the two replies, and `check_replicas` after.
    """

    __slots__ = (
        "_began",
        "_cause",
        "_failures",
        "_is_awaiting_replicas",
        "_is_in_doubt",
        "_is_sent",
        "_request",
        "_sender",
        "_target",
        "_with_source",
        "replicas",
    )

    def __init__(self, request: Request, target: Target, sender: Sender, began: float) -> None:
        self._request, self._target, self._sender, self._began = request, target, sender, began
        self._failures = 0
        self._cause: Exception | None = None
        self._with_source = self._is_sent = self._is_in_doubt = self._is_awaiting_replicas = False
        self.replicas: int | None = None
        sender.number += 1

    def command(self) -> bytes:
        """Call it just before sending."""
        script, arguments, target = self._request.script, self._request.arguments, self._target
        self._is_sent = True
        if script is None:
            return _pack_command(arguments)
        if target.evicts_by and script.stores_work and not target.options.allow_eviction:
            target.lose_node()  # so that the next call sees it mended
            raise DuetimeError(
                f"The server at {target.address.shown} may evict jobs: its policy is "
                f"{target.evicts_by}. {EVICTION_FIX}, or accept that with App(allow_eviction=True)."
            )
        head: tuple[object, ...] = (script.name, self._request.request)
        if script.needs_receipt:
            self.replicas = target.replicas.count()
            if self.replicas and not target.replicas.can_wait:
                target.lose_node()
                raise Forbidden(
                    f"The server at {target.address.shown} does not allow WAIT, which "
                    f"App(replicas={self.replicas}) needs. Nothing was stored."
                )
            sent_at = int((self._began + target.clock_offset) * 1000)
            window = int(target.options.timeout * 1000) + 1000
            head += (self._sender.id, self._sender.number, sent_at, window)
        entry = library().entries[script.access]
        if self._with_source:
            call = (b"EVAL", entry.script)
        elif self._began < target.functions_refused_until:
            call = (b"EVALSHA", entry.sha)
        else:
            call = (b"FCALL", entry.function)
        # Lua reads the values of the head without their array.
        command = _pack_command((*call, *target.keys, _pack(head)[1:], *arguments))
        if self.replicas is not None:
            # The server ends a WAIT only at its next tick, so it gets half the time.
            seconds = self.patience() / 2
            if target.replicas.wanted is None:
                seconds = min(seconds, _REPLICAS_SECONDS)
            return command + _pack_command(("WAIT", self.replicas, int(seconds * 1000) + 1))
        return command

    def await_replicas(self) -> None:
        self._is_awaiting_replicas = True

    def check_replicas(self, count: int) -> Operation[None]:
        replicas, awaited = self._target.replicas, self.replicas or 0
        if replicas.wanted is None:
            yield from replicas.accept(count, awaited)
        elif count < awaited:
            raise self._too_few(count)

    def _too_few(self, count: int) -> _TooFewReplicas:
        return _TooFewReplicas(
            f"only {count} of {self.replicas} replicas are known to have the write"
        )

    def patience(self) -> float:
        """Half the time, so that a connection gone silent leaves enough to try another."""
        patience = min(self._target.options.timeout / 2, self._time_left())
        return max(patience, 0.001) + self._request.blocks_for

    def keeps_connection(self, error: Exception) -> bool:
        is_fine = getattr(error, "status_code", None) in _CONNECTION_IS_FINE
        return (is_fine or str(error) == _NO_FUNCTION) and self.replicas is None

    def prepare_resend(self, error: Exception) -> Operation[None]:
        """Mends what the error calls for, or waits a little, or raises what the caller sees."""
        code = getattr(error, "status_code", None)
        self._is_in_doubt |= self._is_sent and (not code or code == "UNBLOCKED")
        self._is_sent = False
        try:
            if (yield from self._supply_library(error, code)):
                return
        except FAILURES as failure:
            error, code = failure, getattr(failure, "status_code", None)
        yield self._pause_after(error, code)

    def _supply_library(self, error: Exception, code: str | None) -> Operation[bool]:
        """Returns whether it was the library that the server lacked."""
        target, node = self._target, self._sender.node
        if code == "NOSCRIPT" and not self._with_source:
            self._with_source = True
        elif _is_denial(error) and re.search("['`]fcall['`]", str(error), re.IGNORECASE):
            target.functions_refused_until = float("inf")
        elif str(error) == _NO_FUNCTION and node:
            try:
                yield from load_functions(library(), node, time.monotonic() + self.patience())
            except exceptions.ResponseError as refusal:
                seconds = float("inf") if _is_denial(refusal) else _LOAD_AGAIN_SECONDS
                target.functions_refused_until = time.monotonic() + seconds
            return self._time_left() > 0
        else:
            return False
        return True

    def _pause_after(self, error: Exception, code: str | None) -> float:
        if code == "CLOCK":
            self._target.clock_offset = int(str(error).split()[1]) / 1000 - time.monotonic()
        elif refusal := self._lasting_refusal(error, code):
            raise refusal from error
        if "IP address mismatch" in str(error):
            self._target.address.verify_by_url()
        if code not in _CONNECTION_IS_FINE:
            self._target.lose_node()

        pause = min(0.01 * self._failures**2, _LONGEST_PAUSE)
        self._failures += 1
        # The last try has little time, so its running out says less than what went before.
        is_timeout = isinstance(error, TimeoutError | exceptions.TimeoutError)
        if code != "CLOCK" and not (is_timeout and self._cause and self._time_left() <= pause):
            # A server that has answered the script is in reach, however late its WAIT ends.
            self._cause = self._too_few(0) if is_timeout and self._is_awaiting_replicas else error
        self._is_awaiting_replicas = False
        if self._time_left() <= pause:
            raise self._gave_up(self._cause or error) from self._cause
        return pause

    def _time_left(self) -> float:
        return self._began + self._target.options.timeout - time.monotonic()

    def _doubt(self) -> str:
        script = self._request.script
        is_unknown = self._is_in_doubt and script and script.access is not Access.READ
        return " The request was sent, so its outcome is unknown." if is_unknown else ""

    def _gave_up(self, error: Exception) -> ServerUnavailable:
        code = getattr(error, "status_code", None)
        address, cause = self._target.address, (str(error) or "no answer").rstrip(".")
        if code:
            message = f"The server at {address.shown} is refusing requests ({code}): {cause}."
        elif isinstance(error, _TooFewReplicas | FailingOver):
            message = f"At {address.shown}, {cause}. Check them with `duetime doctor`."
        else:
            message = f"Cannot reach the server at {address.shown}: {cause}. {address.advice}"
        return ServerUnavailable(message + self._doubt())

    def _lasting_refusal(self, error: Exception, code: str | None) -> DuetimeError | None:
        server = f"The server at {self._target.address.shown}"
        if isinstance(error, exceptions.AuthenticationError):
            if not self._target.options.credentials:
                return ServerUnavailable(
                    f"{server} refused the login. Check the URL's user and password."
                )
            # A token may have expired, and a new connection asks for another.
            cause = f"{server} refused the login that credential_provider gave."
            return ServerUnavailable(cause) if self._failures else None
        is_passing = is_busy(error) or code in _PASSING_REFUSALS or str(error) == _NO_FUNCTION
        if is_passing or not isinstance(error, exceptions.ResponseError):
            return None
        if code == "MIGRATE":
            return OlderFormat(f"{server} holds data in an older format.")
        if code == "SCRIPT":
            return DuetimeError(
                f"{server} met an error in duetime's script, at {str(error).partition(' ')[2]}. "
                "The request may have taken effect in part."
            )
        if code == "OOM":
            return (ServerUnavailable if self._is_in_doubt else ServerFull)(
                f"Redis is full: the server at {self._target.address.shown} has reached maxmemory. "
                f"Let workers drain it, or raise that.{self._doubt()}"
            )
        if code == "FORMAT":
            _, found, known = str(error).split()[:3]
            return DuetimeError(
                f"{server} holds data in format {found}, and this duetime reads format {known} "
                "at most. Upgrade duetime."
            )
        if "unknown command" in str(error) and re.search(
            "'(SENTINEL|EVALSHA)'", str(error), re.IGNORECASE
        ):
            return DuetimeError(
                f"{server} is not what its URL says: redis+sentinel:// is for sentinels, "
                "and redis:// for servers that run scripts."
            )
        if _is_denial(error):
            return Forbidden(
                f"{server} denies this user a permission: {error}. "
                f"duetime needs +@scripting and more: {acl_rule(self._target)}"
            )
        if "unexpected symbol near '#'" in str(error):
            return DuetimeError(f"{server} is too old. duetime needs Redis 7.0 or Valkey.")
        return DuetimeError(f"{server} refused a request: {error}")


def _is_denial(error: Exception) -> bool:
    return getattr(error, "status_code", None) == "NOPERM" or "unknown command" in str(error)


def acl_rule(target: Target) -> str:
    return f"ACL SETUSER name ~{target.prefix}* +@all -@dangerous -@admin +info +bgrewriteaof"
