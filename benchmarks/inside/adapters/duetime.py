import asyncio
import os
import sys
from pathlib import Path

import probe

from adapters import Adapter, Jobs, as_datetime
from duetime import App, Limit, current
from duetime._worker.tally import Tallies

# What a `feature` in the settings adds to the no-op task.
FEATURES = {
    "timeout": {"timeout": "1m"},
    "limit": {"limit": Limit(concurrency=10**6, rate="9999999/s")},
    "order": {"ordered_by": "tag"},
    "two_limits": {"limit": [Limit(rate="9999999/s"), Limit(concurrency=4, per="tag")]},
}
VALUES = 10_000  # of the tag, for the last two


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
        is_sync = settings.get("kind") == "sync"
        for name, *twins in (("steps", async_steps, steps), ("receive", async_receive, receive)):
            self.tasks[name] = self.app.task(name=name)(twins[is_sync])
        self.app.task(name="waits")(wait_for_ever)
        self.app.task(name="held", limit=Limit(rate="1/h"))(nothing)
        self.app.task(name="slow")(take_50_ms)
        self.app.task(name="nothing")(nothing)

    def _task(self, task, number, due):
        if self.feature == "key" or task == "receive":
            return self.tasks[task].using(key=number)
        return self.tasks[task] if due is None else self.tasks[task].using(at=as_datetime(due))

    async def enqueue(self, task, number, due):
        if task == "signal":
            await self.tasks["receive"].asignal(number, "go")
        elif self.feature == "sync_client":
            self._task(task, number, due).enqueue(number, probe.TAG)
        else:
            await self._task(task, number, due).aenqueue(number, probe.TAG)

    async def enqueue_many(self, task: str, jobs: Jobs):
        has_values = self.feature in ("order", "two_limits")
        await self.app.aenqueue_many(
            self._task(task, n, due).bind(n, f"user-{n % VALUES}" if has_values else probe.TAG)
            for n, due in jobs
        )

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


def steps(number: int, tag: str) -> None:
    for each in probe.step_numbers(number):
        current().step("a", probe.sync_noop, each, tag)


async def async_steps(number: int, tag: str) -> None:
    for each in probe.step_numbers(number):
        await current().astep("a", probe.async_noop, each, tag)


def receive(number: int, tag: str) -> None:
    current().receive("go", "10m")
    probe.hit(number)


async def async_receive(number: int, tag: str) -> None:
    await current().areceive("go", "10m")
    probe.hit(number)


async def wait_for_ever() -> None:
    await current().areceive("never")


async def nothing() -> None:
    pass


async def take_50_ms() -> None:
    await asyncio.sleep(0.05)
