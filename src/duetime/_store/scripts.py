"""Assembles each Lua script from its file and the files it includes."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_INCLUDE = re.compile(r"^-- include: (.+)$", re.MULTILINE)
_FLAGS = re.compile(r"^-- flags: (.+)$", re.MULTILINE)


class Script(NamedTuple):
    source: bytes
    sha: bytes
    takes_receipt: bool
    writes: bool


def _read(path: str) -> str:
    return (files("duetime._store") / f"lua/{path}.lua").read_text(encoding="utf-8")


def _gather(source: str, included: dict[str, str]) -> None:
    for name in " ".join(_INCLUDE.findall(source)).split():
        if name not in included:
            library = _read(f"lib/{name}")
            _gather(library, included)
            included[name] = library


@cache
def load_script(name: str) -> Script:
    body, included = _read(name), dict[str, str]()
    _gather(body, included)
    flags = ",".join(_FLAGS.findall(body))
    source = "\n".join([f"#!lua flags={flags}", *included.values(), body]).encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    return Script(source, sha, "once" in included, "no-writes" not in flags)
