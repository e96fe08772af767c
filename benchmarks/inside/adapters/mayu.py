import sys

import probe
from mayu import App, cli
from mayu.exceptions import Retry

from adapters import Adapter, as_datetime


def flaky(number: int, tag: str) -> None:
    if probe.should_fail(number):
        raise Retry(countdown=0)


class Queue(Adapter):
    """It keeps results, as duetime does."""

    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.app = App(broker=url)

        def chain(number: int, tag: str) -> None:
            if following := probe.next_in_chain(number):
                self.tasks["chain"].send(following, tag)

        bodies = {"sync": probe.sync_noop, "io": probe.sync_io, "flaky": flaky, "chain": chain}
        self.tasks = {name: self.app.task(name=name)(body) for name, body in bodies.items()}

    async def enqueue(self, task, number, due):
        self.tasks[task].send(number, probe.TAG, eta=as_datetime(due))

    def work(self):
        sys.modules[__name__].app = self.app  # its command line takes the app by name
        options = {
            "--mode": "thread",
            "--threads": self.concurrency,
            "--prefetch-multiplier": self.settings.get("prefetch", 100),
            "--log-level": "ERROR",
        }
        cli.main(["worker", f"{__name__}:app", *(f"{k}={v}" for k, v in options.items())])
