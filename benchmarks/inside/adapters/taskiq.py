import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import probe
from taskiq import SimpleRetryMiddleware, TaskiqScheduler
from taskiq.api import run_scheduler_task
from taskiq.receiver import Receiver
from taskiq_redis import ListRedisScheduleSource, RedisStreamBroker

from adapters import Adapter, as_datetime


class Queue(Adapter):
    """Its broker has no delays, so for those its scheduler runs in the worker's process."""

    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.broker = RedisStreamBroker(url).with_middlewares(SimpleRetryMiddleware())
        self.source = ListRedisScheduleSource(url)
        self.tasks = {
            name: self.broker.task(name, **{"retry_on_error": True} if name == "flaky" else {})(
                body
            )
            for name, body in self.async_bodies().items()
        }

    async def connect(self, stack):
        await self.broker.startup()
        stack.push_async_callback(self.broker.shutdown)

    async def enqueue(self, task, number, due):
        if due is None:
            await self.tasks[task].kiq(number, probe.TAG)
        else:
            await self.tasks[task].schedule_by_time(
                self.source, as_datetime(due), number, probe.TAG
            )

    def work(self):
        asyncio.run(self._work())

    async def _work(self):
        self.broker.is_worker_process = True
        receiver = Receiver(
            self.broker,
            ThreadPoolExecutor(),
            validate_params=False,
            max_async_tasks=self.concurrency,
            max_prefetch=self.concurrency,
        )
        loops = [receiver.listen(asyncio.Event())]
        if seconds := self.settings.get("scheduler_s"):
            scheduler = TaskiqScheduler(self.broker, [self.source])
            loops.append(run_scheduler_task(scheduler, interval=timedelta(seconds=seconds)))
        await asyncio.gather(*loops)
