"""Assembles each Lua script from the core, the modules that it can reach, and its own file."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_MODULE = re.compile(r"\blib\.([a-z_]+)")
_COMMENT = re.compile(r"^\s*--.*$", re.MULTILINE)
_FLAGS = re.compile(r"^-- flags: (.+)$", re.MULTILINE)
_COMMAND = re.compile(r'(?:call\(\s*|command = \{ )"([A-Z]+)"')
_STORE_WORK = {"enqueue", "join", "put_rule", "start_group"}


class Script(NamedTuple):
    source: bytes
    sha: bytes
    takes_receipt: bool
    writes: bool
    stores_work: bool


@cache
def _read(path: str) -> str:
    return (files("duetime._store") / f"lua/{path}.lua").read_text(encoding="utf-8")


@cache
def _code(path: str) -> str:
    return _COMMENT.sub("", _read(path))


def _presized(module: str) -> str:
    """A module's table is made anew at each call, and growing it costs more than filling it."""
    code = _code(f"lib/{module}")
    fields = "".join(f"{name}=nil," for name in re.findall(rf"function {module}\.(\w+)", code))
    return code.replace(f"local {module} = {{", f"local {module} = {{{fields}", 1)


def _reachable(code: str, found: set[str]) -> set[str]:
    for name in _MODULE.findall(code):
        if name not in found:
            found.add(name)
            _reachable(_code(f"lib/{name}"), found)
    return found


@cache
def load_script(name: str) -> Script:
    flags, core, body = ",".join(_FLAGS.findall(_read(name))), _code("core"), _code(name)
    modules = "".join(
        f'if module == "{module}" then\n{_presized(module)}\nend\n'
        for module in sorted(_reachable(core + body, set()))
    )
    source = f"#!lua flags={flags}\n{core.replace('MODULES()', modules)}\n{body}".encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    return Script(
        source, sha, "lib.once.apply" in body, "no-writes" not in flags, name in _STORE_WORK
    )


@cache
def commands_used() -> list[str]:
    """Every server command that a script may call."""
    folders = (files("duetime._store") / folder for folder in ("lua", "lua/lib"))
    sources = (path for folder in folders for path in folder.iterdir() if path.is_file())
    return sorted({name for path in sources for name in _COMMAND.findall(path.read_text("utf-8"))})
