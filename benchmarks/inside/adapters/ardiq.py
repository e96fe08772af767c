import asyncio

import probe
from ardiq import Ardiq

from adapters import Adapter, Jobs


class Queue(Adapter):
    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.app = Ardiq(
            url,
            concurrency=self.concurrency,
            poll_block_ms=settings.get("poll_ms"),
            result_ttl_ms=0,
        )
        self.tasks = {
            name: self.app.task(name=name, backoff_ms=1)(body)
            for name, body in self.async_bodies().items()
        }

    def _task(self, task, due):
        return self.tasks[task].options(schedule_ms=round(due * 1000)) if due else self.tasks[task]

    async def enqueue(self, task, number, due):
        await self._task(task, due).enqueue(number, probe.TAG)

    async def enqueue_many(self, task: str, jobs: Jobs):
        await self.app.enqueue_many(self._task(task, due).prepare(n, probe.TAG) for n, due in jobs)

    def work(self):
        asyncio.run(self.app.run())
