import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

import probe
from docket import CurrentDocket, Docket, Retry, Worker

from adapters import Adapter, Jobs, as_datetime

TWO_ATTEMPTS, THE_DOCKET = Retry(attempts=2), CurrentDocket()


async def flaky(number: int, tag: str, retry: Retry = TWO_ATTEMPTS) -> None:
    probe.sync_flaky(number, tag)


async def chain(number: int, tag: str, docket: Docket = THE_DOCKET) -> None:
    if following := probe.next_in_chain(number):
        await docket.add(chain)(following, tag)


TASKS = {"async": probe.async_noop, "flaky": flaky, "chain": chain}


class Queue(Adapter):
    async def connect(self, stack):
        docket = Docket(url=f"{self.url}?max_connections=4000", execution_ttl=timedelta(0))
        self.docket = await stack.enter_async_context(docket)
        for task in TASKS.values():
            self.docket.register(task)

    async def enqueue(self, task, number, due):
        await self.docket.add(TASKS[task], when=as_datetime(due))(number, probe.TAG)

    async def enqueue_many(self, task: str, jobs: Jobs):
        calls = [
            self.docket.call(TASKS[task], when=as_datetime(due))(n, probe.TAG) for n, due in jobs
        ]
        await self.docket.add_many(calls)

    def work(self):
        asyncio.run(self._work())

    async def _work(self):
        poll = timedelta(milliseconds=self.settings.get("poll_ms", 250))
        async with AsyncExitStack() as stack:
            await self.connect(stack)
            worker = Worker(
                self.docket,
                concurrency=self.concurrency,
                minimum_check_interval=poll,
                scheduling_resolution=poll,
            )
            await (await stack.enter_async_context(worker)).run_forever()
