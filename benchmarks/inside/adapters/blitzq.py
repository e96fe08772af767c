import asyncio

import probe
from blitzq import Queue as Broker
from blitzq import RetryPolicy, Worker

from adapters import Adapter, Jobs


class Queue(Adapter):
    def __init__(self, url, settings):
        super().__init__(url, settings)
        no_wait = RetryPolicy(initial_delay=0, jitter=False)
        self.broker = Broker(redis_url=url, store_results=False, default_retry_policy=no_wait)
        self.tasks = {
            name: self.broker.task(name=name, retries=1)(body)
            for name, body in self.async_bodies().items()
        }

    async def enqueue(self, task, number, due):
        chosen = self.tasks[task].options(eta=due) if due else self.tasks[task]
        await chosen.enqueue(number, probe.TAG)

    async def enqueue_many(self, task: str, jobs: Jobs):
        if any(due for _, due in jobs):  # a bulk call has one due time for all
            for job in jobs:
                await self.enqueue(task, *job)
        else:
            await self.tasks[task].enqueue_many([(number, probe.TAG) for number, _ in jobs])

    def work(self):
        seconds = self.settings.get("poll_ms", 500) / 1000
        worker = Worker(self.broker, concurrency=self.concurrency, schedule_poll_interval=seconds)
        asyncio.run(worker.run())
