"""A fresh PostgreSQL server, for a peer that needs one."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack


def start_postgres(stack: ExitStack, port: int) -> str:
    """Returns its URL. It waits for no disk, just as the other peers' server does not."""
    if not shutil.which("initdb"):
        raise RuntimeError("PostgreSQL's initdb is not on PATH")
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    options = {"user": "nobody" if os.getuid() == 0 else None, "cwd": folder}  # it refuses root
    if options["user"]:
        shutil.chown(folder, options["user"])
    create = ["initdb", "--auth=trust", "--username=bench", "--no-sync", folder]
    subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
    settings = ["synchronous_commit=off", "listen_addresses=127.0.0.1", "unix_socket_directories="]
    command = ["postgres", "-D", folder, "-p", str(port), *(f"--{each}" for each in settings)]
    server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, **options))
    stack.callback(server.send_signal, signal.SIGQUIT)
    if not any(b"ready to accept" in line for line in server.stderr):
        raise RuntimeError("PostgreSQL did not start")
    return f"postgresql://bench@127.0.0.1:{port}/postgres"
