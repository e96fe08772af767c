import asyncio
import os
import sys
from pathlib import Path

import probe

from adapters import Adapter, Jobs, as_datetime
from duetime import App, Limit
from duetime._worker.tally import Tallies

# What a `feature` in the settings adds to the no-op task.
FEATURES = {
    "timeout": {"timeout": "1m"},
    "limit": {"limit": Limit(concurrency=10**6, rate="9999999/s")},
}


class Queue(Adapter):
    """Default settings, so results and statistics are kept. The peers are spared that."""

    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.app, self.feature = App(url), settings.get("feature")
        bodies = self.async_bodies() | {"hold": probe.hold}
        options = FEATURES.get(self.feature, {})
        self.tasks = {
            name: self.app.task(name=name, **options)(body) for name, body in bodies.items()
        }
        if settings.get("pool") == "prefork":
            for name, body in (("apart", probe.note_in_file), ("compute", probe.compute)):
                self.tasks[name] = self.app.task(name=name, process=True)(body)
        self.app.task(name="held", limit=Limit(rate="1/h"))(nothing)
        self.app.task(name="slow")(take_50_ms)
        self.app.task(name="nothing")(nothing)

    def _task(self, task, number, due):
        if self.feature == "key":
            return self.tasks[task].using(key=number)
        return self.tasks[task] if due is None else self.tasks[task].using(at=as_datetime(due))

    async def enqueue(self, task, number, due):
        if self.feature == "sync_client":
            self._task(task, number, due).enqueue(number, probe.TAG)
        else:
            await self._task(task, number, due).aenqueue(number, probe.TAG)

    async def enqueue_many(self, task: str, jobs: Jobs):
        await self.app.aenqueue_many(self._task(task, n, due).bind(n, probe.TAG) for n, due in jobs)

    def work(self):
        if self.feature == "supervised":
            os.chdir(Path(probe.__file__).parent)
            command = [
                "worker",
                "supervised:app",
                "--concurrency",
                str(self.concurrency),
                "--log-level",
                "ERROR",
            ]
            os.execve(
                sys.executable,
                [sys.executable, "-m", "duetime", *command],
                os.environ | {"PLAN": sys.argv[1]},
            )
        if self.feature == "no_statistics":
            Tallies.note_start = Tallies.note_end = "".format  # a call that does nothing, in C
        self.app.worker(concurrency=self.concurrency).run()


async def nothing() -> None:
    pass


async def take_50_ms() -> None:
    await asyncio.sleep(0.05)
