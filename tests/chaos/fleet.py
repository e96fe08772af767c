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
    """`harms` says which worker, by its number, was hit from when until when.

    Harm is *tidy* if the supervisor has outlived it, and so has ended what the jobs had started.
    """

    def __init__(self, folder, namespace, urls, concurrency, sabotage=""):
        self.ledgers = folder / "ledgers"
        self.ledgers.mkdir()
        (folder / "locks").mkdir()
        self._folder, self._urls, self._concurrency = folder, urls, concurrency
        self._environment = os.environ | {
            "DUETIME_NAMESPACE": namespace,
            "CHAOS_LEDGERS": str(self.ledgers),
            "CHAOS_LOCKS": str(folder / "locks"),
            "CHAOS_SABOTAGE": sabotage,
        }
        self._numbers = itertools.count()
        self.harms = []
        self.workers = [self._start(index) for index in range(len(urls))]

    def _start(self, index):
        options = f"--lease {LEASE_SECONDS} --concurrency {self._concurrency} --log-level WARNING"
        clock_error = [0, 120, -120][index % 3]
        number = next(self._numbers)
        environment = self._environment | {
            # The first always has the new code, and the others change theirs as they restart.
            "CHAOS_VERSION": str(1 if index and number % 2 else 2),
            "CHAOS_WORKER": str(number),
            "DUETIME_URL": self._urls[index],
            "CHAOS_CLOCK_ERROR": str(clock_error),
        }
        log = self._folder / f"worker-{number}.log"
        command = [*DUETIME, "worker", "chaos.workload:app", *options.split()]
        worker = Process(command, log, environment, cwd=Path(__file__).parent.parent)
        worker.number = number
        return worker

    def index_of(self, pid):
        for index, worker in enumerate(self.workers):
            if any(process.pid == pid for process in worker.descendants()):
                return index
        return None

    def note_harm(self, index, since, is_tidy=False):
        self.harms.append(
            SimpleNamespace(
                worker=self.workers[index].number, since=since, until=time.time(), is_tidy=is_tidy
            )
        )

    def replace(self, index, how=signal.SIGKILL):
        since, old = time.time(), self.workers[index]
        if old.popen.poll() is None:
            old.signal_all(how)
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
