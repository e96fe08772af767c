import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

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

    def descendants(self):
        with suppress(psutil.Error):
            return (
                psutil.Process(self.pid).children(recursive=True)
                if self.popen.poll() is None
                else []
            )
        return []

    def signal_all(self, number):
        """As a container's runtime does, whatever sessions its processes have."""
        descendants = self.descendants()
        with suppress(ProcessLookupError):
            self.signal_group(number)
        for process in descendants:
            with suppress(psutil.Error):
                process.send_signal(number)

    def wait(self):
        return self.popen.wait(PATIENCE)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.popen.wait()


def kill_my_container():
    """From inside a job: its supervisor and all below it, as an out-of-memory kill does."""
    supervisor = next(each for each in psutil.Process().parents() if "worker" in each.cmdline())
    for process in [supervisor, *supervisor.children(recursive=True)]:
        with suppress(psutil.Error):
            if process.pid != os.getpid():
                process.kill()
    signal.raise_signal(signal.SIGKILL)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
