"""The Lua of lua/ as one program: a function library, and the same source as scripts."""

import enum
import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

NAME_PREFIX = "duetime_"

_LOADER = """\
local sources, loaded = {}, {}
local function require(name)
  if not loaded[name] then loaded[name] = sources[name]() end
  return loaded[name]
end
"""


class Access(enum.StrEnum):
    """What a command may do. Each value is the server's flag for that."""

    READ = "no-writes"
    WRITE = "allow-oom"  # so that workers can drain a full server
    ADD = ""  # a full server refuses it


class Entry(NamedTuple):
    """The two ways to call the library with one kind of access."""

    function: bytes
    script: bytes
    sha: bytes


class Library:
    def __init__(self, modules: Mapping[str, str]) -> None:
        """`modules` has the text of each file, by its path under lua/."""
        body = _concatenate(modules)
        self.name = NAME_PREFIX + _sha(body.encode())[:16].decode()
        self.entries = {access: self._entry(body, access) for access in Access}
        self.source = "\n".join(
            [f"#!lua name={self.name}", body, *map(self._registration, Access)]
        ).encode()

    def _entry(self, body: str, access: Access) -> Entry:
        script = f"#!lua flags={access}\n{body}\n{_run('KEYS, ARGV', access)}".encode()
        return Entry(f"{self.name}_{access.name.lower()}".encode(), script, _sha(script))

    def _registration(self, access: Access) -> str:
        name, flags = self.entries[access].function.decode(), f'"{access}"' if access else ""
        callback = f"function(keys, args) {_run('keys, args', access)} end"
        return (
            f'redis.register_function({{ function_name = "{name}", '
            f"callback = {callback}, flags = {{ {flags} }} }})"
        )


def _run(arguments: str, access: Access) -> str:
    return f'return require("main")({arguments}, {"true" if access is Access.READ else "false"})'


def _sha(text: bytes) -> bytes:
    return hashlib.sha1(text, usedforsecurity=False).hexdigest().encode()


def _concatenate(modules: Mapping[str, str]) -> str:
    """Each file becomes a function that `require` calls once. No line of it is changed."""
    lines, first_lines = _LOADER.splitlines(), []
    for path, text in sorted(modules.items()):
        lines.append(f'sources["{path.removesuffix(".lua").replace("/", ".")}"] = function()')
        first_lines.append(f'["{path}"] = {len(lines) + 2}')  # the "#!" line comes before all
        lines += [*text.splitlines(), "end"]
    lines.append(f"sources.line_numbers = function() return {{ {', '.join(first_lines)} }} end")
    return "\n".join(lines)


def _walk(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for path in folder.iterdir():
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/")
        elif path.name.endswith(".lua"):
            yield prefix + path.name, path.read_text(encoding="utf-8")


def read_modules() -> dict[str, str]:
    return dict(_walk(files("duetime._store") / "lua"))


@cache
def library() -> Library:
    return Library(read_modules())
