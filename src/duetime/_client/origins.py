"""Where a task is declared, and the name that it gets from that."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from duetime._model.errors import InvalidInput, brief

_MAIN = ("__main__", "__mp_main__")


class Origin(NamedTuple):
    """One run of a module, or of a notebook's cell, which has no `file`."""

    module: str
    file: str | None
    code: CodeType | None

    def is_rerun_of(self, other: "Origin") -> bool:
        """As when a module is reloaded, or a script is imported while it runs."""
        is_same_module = self.file == other.file or self.module == other.module
        return is_same_module and self.code is not None and self.code is not other.code


def running_module() -> Origin:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if not frame:
        return Origin("", "", None)
    file = frame.f_globals.get("__file__")
    return Origin(frame.f_globals.get("__name__", ""), file and os.path.abspath(file), frame.f_code)


def default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__name__"):
        raise InvalidInput(f'{brief(function)} has no name. Give one: app.task(name="...").')
    module = function.__module__
    if module in _MAIN:
        spec, file = (getattr(sys.modules[module], each, None) for each in ("__spec__", "__file__"))
        module = spec.name if spec else _module_of_script(file) if file else "__main__"
    return f"{module}.{function.__name__}"


def name_in_script(function: Callable[..., Any], origin: Origin) -> str | None:
    """The default name if its file is run by path, in case that file is a script.

    A script cannot tell that a folder with no __init__.py is part of its module's name.
    """
    file = getattr(sys.modules.get(function.__module__), "__file__", None)
    is_script = origin.code and "__main__" in origin.code.co_consts
    if not (file and is_script and os.path.abspath(file) == origin.file):
        return None
    return f"{_module_of_script(file)}.{function.__name__}"


def _module_of_script(file: str) -> str:
    path = Path(file).absolute()
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)
