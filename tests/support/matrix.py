"""Runs the tests on Debian's Redis 7.0, and on conda-forge's current Redis and Valkey."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from duetime._store.server_binary import fetch_program


def unpack_debians_redis(folder):
    """Returns a shell command for it. Nothing is installed, so this needs no root."""
    subprocess.run(
        ["apt-get", "download", "redis-tools", "liblzf1", "libjemalloc2"], cwd=folder, check=True
    )
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, folder], check=True)
    program = shutil.copy(
        folder / "usr/bin/redis-check-rdb", folder / "redis-server"
    )  # one program
    libraries = os.pathsep.join(map(str, folder.glob("usr/lib/*-gnu")))
    return shlex.join(["env", f"LD_LIBRARY_PATH={libraries}", str(program)])


def main():
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        commands = [
            shlex.quote(fetch_program(name, "*")) for name in ("valkey-server", "redis-server")
        ]
        if shutil.which("apt-get"):
            commands.append(unpack_debians_redis(Path(scratch)))
        else:
            print("Debian's Redis is left out: this is no Debian system.")
        program = Path(scratch, "bin", "valkey-server")  # the first name that duetime looks for
        program.parent.mkdir()
        environment = os.environ | {
            "PATH": os.pathsep.join([str(program.parent), os.environ["PATH"]])
        }
        for command in commands:
            program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            program.chmod(0o755)
            version = subprocess.check_output([program, "--version"], text=True).partition(" sha")[
                0
            ]
            print(f"== {version}", flush=True)
            pytest = [
                sys.executable,
                "-m",
                "pytest",
                "--quiet",
                "--numprocesses",
                "4",
                *sys.argv[1:],
            ]
            if subprocess.run(pytest, env=environment).returncode:
                failed.append(version)
    sys.exit(f"Failed on: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
