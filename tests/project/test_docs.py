import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from starlette.testclient import TestClient

import duetime
from duetime._cli.main import cli as command_line

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_quick_start(cli, tmp_path):
    readme = PAGES[0]
    (tmp_path / "tasks.py").write_text(blocks(readme, "python")[0])
    _, *arguments = blocks(readme, "sh")[1].replace("python", sys.executable).split()
    assert cli(*arguments, env={"DUETIME_URL": ""}).stdout == blocks(readme, "text")[0]


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda p: p.name
)
def test_the_python_examples_of_a_page_run_as_one_program(page, make_app, environment, tmp_path):
    program = ""
    for block in blocks(page, "python"):
        if source := re.match(r"# (examples/\S+)\n", block):
            assert block[source.end() :] in (ROOT / source[1]).read_text()
        else:
            program += block + "\n"
    (tmp_path / "example.py").write_text(program)
    runner = ["-m", "pytest", "-q"] if re.search(r"def test_", program) else []
    done = subprocess.run(
        [sys.executable, *runner, "example.py"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_lead_somewhere(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("duetime "):
            command, words = (
                typer.main.get_command(command_line),
                shlex.split(line.partition(" -- ")[0], comments=True)[1:],
            )
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            options = {
                name for each in command.params for name in (*each.opts, *each.secondary_opts)
            }
            assert {word for word in words if word.startswith("--")} <= options, line

    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference.md").read_text()
    assert [name for name in duetime.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_the_mounted_dashboard_turns_a_stranger_away():
    scope = {}
    exec(blocks(ROOT / "docs/dashboard.md", "python")[0], scope)
    assert TestClient(scope["site"]).get("/jobs/api/jobs").status_code == 401
