"""Guarding against a fault in how servers load their append-only file.

A server that is killed while it writes a script's changes leaves them out when it starts. But it
keeps those that were written in the file, and applies them at the start after that. A rewrite of
the file drops them for good.
"""

from contextlib import suppress

from duetime._model.errors import DuetimeError
from duetime._store.requests import Operation, server_command


def may_hold_half_a_script(info: dict[str, str]) -> bool:
    """Whether the file has not been rewritten since the server started."""
    return info.get("aof_enabled") == "1" and info.get("aof_rewrites") == "0"


def ask_for_rewrite() -> Operation[None]:
    with suppress(DuetimeError):  # another worker has asked already, or this user may not
        yield server_command("BGREWRITEAOF")
