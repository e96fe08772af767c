"""Runs commands in forks of a process that has imported them, which is most of their time."""

import json
import os
import signal
import subprocess
import sys

from support.waiting import PATIENCE


class ForkedCli:
    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=os.path.dirname(os.path.dirname(__file__)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, arguments, environment, folder, scratch, stdin):
        files = [scratch / name for name in ("stdin", "stdout", "stderr")]
        files[0].write_text(stdin or "")
        request = [arguments, environment, str(folder), [*map(str, files)]]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        code = int(self._process.stdout.readline())
        return subprocess.CompletedProcess(arguments, code, *(f.read_text() for f in files[1:]))

    def close(self):
        self._process.communicate()


def _become_command(arguments, environment, folder, files):
    for descriptor, path in enumerate(files):
        with open(path, "w" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv[1:] = arguments
    signal.alarm(PATIENCE)


if __name__ == "__main__":
    from duetime._cli.importing import lasting_imports
    from duetime._cli.start import start

    with lasting_imports():
        import duetime._cli.main  # noqa: F401

    for line in open(os.dup(0)):  # noqa: SIM115
        if not (pid := os.fork()):
            _become_command(*json.loads(line))
            sys.exit(start())
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
