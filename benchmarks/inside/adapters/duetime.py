import probe

from adapters import Adapter, Jobs, as_datetime
from duetime import App


class Queue(Adapter):
    """Default settings, so results are kept. The peers are spared that."""

    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.app = App(url)
        bodies = {"async": probe.async_noop, "sync": probe.sync_noop, "flaky": probe.async_flaky}
        self.tasks = {name: self.app.task(name=name)(body) for name, body in bodies.items()}

    def _task(self, task, due):
        return self.tasks[task] if due is None else self.tasks[task].using(at=as_datetime(due))

    async def enqueue(self, task, number, due):
        await self._task(task, due).aenqueue(number, probe.TAG)

    async def enqueue_many(self, task: str, jobs: Jobs):
        await self.app.aenqueue_many(self._task(task, due).bind(n, probe.TAG) for n, due in jobs)

    def work(self):
        self.app.worker(concurrency=self.concurrency).run()
