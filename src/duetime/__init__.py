"""duetime: jobs on time, and rules with backfills, on Redis or Valkey."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Loaded on first use, so that `duetime --help` and pytest's start do not wait for redis-py.
if TYPE_CHECKING:
    from duetime._exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name in ("django", "testing", "web"):
            return import_module(f"duetime.{name}")
        if name == "__all__" or not name.startswith("_"):
            exports = import_module("duetime._exports")
            globals().update({each: vars(exports)[each] for each in (*exports.__all__, "__all__")})
        if name not in globals():
            raise AttributeError(f"module 'duetime' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
