"""What a user installs. Only duetime is installed afresh; its dependencies are those at hand."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.waiting import PATIENCE

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(kind, source, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder, cwd=source)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The sdist, unpacked. All else is made from it, so what it lacks is missed."""
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", ROOT, folder)) as sdist:
        sdist.extractall(folder / "unpacked", filter="data")
    return next((folder / "unpacked").iterdir())


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    return build("wheel", source, tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def git_url(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


def test_the_wheel_has_every_file_of_the_package_and_the_licence(wheel):
    files = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src/duetime").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if name.startswith("duetime/")} == files
    assert {"duetime/py.typed", "duetime/_store/lua/main.lua"} <= names
    assert any(name.endswith("/licenses/LICENSE") for name in names)


def first_block(language):
    readme = (ROOT / "README.md").read_text()
    return re.search(rf"^```{language}\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[1]


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_installed_copy_runs_the_quick_start(origin, request, tmp_path):
    venv, project = tmp_path / "venv", tmp_path / "project"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    # A folder named in a .pth file has its own .pth files ignored, which hides the checkout.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["pip", "install", "--no-deps", "--no-build-isolation", "--no-cache"]
    run(sys.executable, "-m", "uv", *install, "--python", venv, request.getfixturevalue(origin))

    project.mkdir()
    (project / "tasks.py").write_text(first_block("python"))
    path = {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    there = {"cwd": project, "env": os.environ | path}
    assert str(venv) in run("python", "-c", "import duetime; print(duetime.__file__)", **there)
    output = run("duetime", "dev", "tasks:app", "--", "python", "tasks.py", **there)
    assert output == first_block("text")
