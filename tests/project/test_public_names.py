import ast
import importlib.metadata
import inspect
import re
import subprocess
import sys
import textwrap

import pytest
import typer.main

import duetime
from duetime._cli.main import cli as commands


def modules_loaded_by(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.mark.parametrize("code", ["from duetime import *; App()", "import duetime.testing"])
def test_the_library_loads_no_front_end(code):
    loaded = modules_loaded_by(code)
    assert "duetime._app" in loaded
    front_ends = {"duetime._cli", "typer", "rich", "duetime.web", "starlette", "uvicorn", "jinja2"}
    assert not loaded & (front_ends | {"django", "pytest"})


@pytest.mark.parametrize(
    "code",
    [
        "import duetime._pytest_plugin",
        "import runpy; sys.argv[1:] = ['--help']; runpy.run_module('duetime')",
    ],
)
def test_help_and_the_pytest_plugin_load_no_dependency(code):
    assert not modules_loaded_by(code) & {"redis", "msgspec", "typer", "rich"}


def test_help_lists_the_commands_as_they_describe_themselves(cli):
    listed = dict(re.findall(r"^  (\w+) +(.*)", cli("--help").stdout, re.MULTILINE))
    real = typer.main.get_command(commands).commands
    assert listed == {name: command.help.splitlines()[0] for name, command in real.items()}


def test_version(cli):
    assert cli("--version").stdout == f"duetime {importlib.metadata.version('duetime')}\n"


def test_dir_has_the_public_names_and_others_are_errors():
    assert {"App", "current", "__version__"} <= set(dir(duetime))
    with pytest.raises(AttributeError, match="no attribute 'Ap'"):
        _ = duetime.Ap


def has_docstring(value):
    """Read from the source, since dataclasses and their kin make one up."""
    return bool(ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]))


def public_parts(value):
    yield value
    for owner in getattr(value, "__mro__", ()):
        for name, member in vars(owner).items():
            member = member.fget if isinstance(member, property) else member
            is_ours = inspect.isfunction(member) and member.__module__.startswith("duetime")
            if is_ours and not name.startswith("_"):
                yield member


def test_every_public_name_and_method_has_a_docstring():
    modules = [duetime, duetime.testing, duetime.web]
    values = [getattr(module, name) for module in modules for name in module.__all__]
    values += [type(part) for name, part in vars(duetime.App()).items() if not name.startswith("_")]
    values += [type(duetime.App().worker()), type(duetime.App().producer())]
    parts = {part for value in values for part in public_parts(value)}
    assert len(parts) > 100
    assert sorted(part.__qualname__ for part in parts if not has_docstring(part)) == []
