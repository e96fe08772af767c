import asyncio

import probe
from arq import Retry, Worker, create_pool, func
from arq.connections import RedisSettings

from adapters import Adapter, as_datetime


async def noop(context, number: int, tag: str) -> None:
    probe.hit(number)


async def flaky(context, number: int, tag: str) -> None:
    if probe.should_fail(number):
        raise Retry(defer=0)


async def chain(context, number: int, tag: str) -> None:
    if following := probe.next_in_chain(number):
        await context["redis"].enqueue_job("chain", following, tag)


class Queue(Adapter):
    async def connect(self, stack):
        self.pool = await create_pool(RedisSettings.from_dsn(self.url))
        stack.push_async_callback(self.pool.aclose)

    async def enqueue(self, task, number, due):
        await self.pool.enqueue_job(task, number, probe.TAG, _defer_until=as_datetime(due))

    def work(self):
        asyncio.run(self._work())

    async def _work(self):
        await Worker(
            [func(noop, name="async"), func(flaky, name="flaky"), func(chain, name="chain")],
            redis_settings=RedisSettings.from_dsn(self.url),
            max_jobs=self.concurrency,
            poll_delay=self.settings["poll_ms"] / 1000,
            keep_result=0,
        ).async_run()
