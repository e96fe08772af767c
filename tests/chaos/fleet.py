"""The supervised workers of a run, and a record of the harm done to them."""

import itertools
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

from support.processes import DUETIME, Process

LEASE_SECONDS = 3


class Fleet:
    """`harms` says which process group was hit from when until when."""

    def __init__(self, folder, namespace, urls, concurrency, sabotage=""):
        self.ledgers = folder / "ledgers"
        self.ledgers.mkdir()
        self._folder, self._urls, self._concurrency = folder, urls, concurrency
        self._environment = os.environ | {
            "DUETIME_NAMESPACE": namespace,
            "CHAOS_LEDGERS": str(self.ledgers),
            "CHAOS_SABOTAGE": sabotage,
        }
        self._numbers = itertools.count()
        self.harms = []
        self.workers = [self._start(index) for index in range(len(urls))]

    def _start(self, index):
        options = f"--lease {LEASE_SECONDS} --concurrency {self._concurrency} --log-level WARNING"
        clock_error = [0, 120, -120][index % 3]
        environment = self._environment | {
            "DUETIME_URL": self._urls[index],
            "CHAOS_CLOCK_ERROR": str(clock_error),
        }
        log = self._folder / f"worker-{next(self._numbers)}.log"
        command = [*DUETIME, "worker", "chaos.workload:app", *options.split()]
        return Process(command, log, environment, cwd=Path(__file__).parent.parent)

    def note_harm(self, index, since):
        self.harms.append(
            SimpleNamespace(group=self.workers[index].pid, since=since, until=time.time())
        )

    def replace(self, index, how=signal.SIGKILL):
        since, old = time.time(), self.workers[index]
        if old.popen.poll() is None:
            old.signal_group(how)
        old.wait()
        if how == signal.SIGKILL:
            self.note_harm(index, since)
        self.workers[index] = self._start(index)

    def revive(self):
        """As an init system would: a worker that starts during an outage exits."""
        for index, worker in enumerate(self.workers):
            if worker.popen.poll() is not None:
                assert "Traceback" not in worker.output, worker.output
                self.workers[index] = self._start(index)

    def close(self):
        for worker in self.workers:
            worker.kill()
