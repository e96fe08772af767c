"""Finds a server program, or installs one into the user's cache."""

import asyncio
import fcntl
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from duetime._model.errors import ServerUnavailable

_OLDEST_MAJOR = 7
_INSTALL_IT = "Install valkey-server, or redis-server 7.0 or later"


def find_server_binary() -> str:
    for name in ("valkey-server", "redis-server"):
        if (path := shutil.which(name)) and _is_recent(path):
            return path

    return fetch_program("valkey-server", ">=9,<10")


def fetch_program(package: str, versions: str) -> str:
    """Installs a conda-forge package once, and returns the path of its program."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "duetime"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / package
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            _install(f"{package} {versions}", prefix)
            (prefix / "installed").touch()
    return str(prefix / "bin" / package)


def _is_recent(path: str) -> bool:
    version = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    found = re.search(r"v=(\d+)", version.stdout)
    return bool(found and int(found[1]) >= _OLDEST_MAJOR)


def _install(spec: str, prefix: Path) -> None:
    if not importlib.util.find_spec("rattler"):
        raise ServerUnavailable(
            f"There is no server program on PATH. {_INSTALL_IT}, "
            "or install duetime's `standard` extra, which fetches one."
        )
    # In a process of its own: the installer's threads must not live on in one that may fork.
    command = [sys.executable, "-m", __name__, spec, str(prefix)]
    installer = subprocess.run(command, capture_output=True, text=True, check=False)
    if installer.returncode:
        cause = installer.stderr.strip().rpartition("\n")[2]
        raise ServerUnavailable(f"Cannot fetch {spec} from conda-forge: {cause}. {_INSTALL_IT}.")


async def _fetch(spec: str, prefix: str) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)
    os._exit(0)  # those threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    asyncio.run(_fetch(*sys.argv[1:]))
