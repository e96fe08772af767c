import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.waiting import PATIENCE, wait_until

APPS = Path(__file__).parent.parent / "apps"
DUETIME = [sys.executable, "-m", "duetime"]


class Process:
    """A program in a process group of its own, with its output in a file."""

    def __init__(self, command, log, environment, cwd=APPS):
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self._log.read_text()

    def wait_for_output(self, text, times=1):
        wait_until(lambda: self.output.count(text) >= times or self.popen.poll() is not None)
        assert self.output.count(text) >= times, self.output
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def wait(self):
        return self.popen.wait(PATIENCE)

    def kill(self):
        with suppress(ProcessLookupError):
            self.signal_group(signal.SIGKILL)
        self.popen.wait()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")
