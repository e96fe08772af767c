import asyncio
from concurrent.futures import ThreadPoolExecutor

import probe
from dbos import DBOS, DBOSClient, SetWorkflowID

from adapters import Adapter


@DBOS.step()
def step(number: int) -> None:
    probe.hit(number)


@DBOS.workflow()
def steps(number: int) -> None:
    for each in probe.step_numbers(number):
        step(each)


@DBOS.workflow()
def receive(number: int) -> None:
    DBOS.recv("go", 600)
    probe.hit(number)


@DBOS.step()
async def async_step(number: int) -> None:
    probe.hit(number)


@DBOS.workflow()
async def async_steps(number: int) -> None:
    for each in probe.step_numbers(number):
        await async_step(each)


@DBOS.workflow()
async def async_receive(number: int) -> None:
    await DBOS.recv_async("go", 600)
    probe.hit(number)


class Queue(Adapter):
    """Its worker starts the workflows itself, which spares it a queue and its polling."""

    async def connect(self, stack):
        self.client = DBOSClient(system_database_url=self.url)
        stack.callback(self.client.destroy)

    async def enqueue(self, task, number, due):
        if task == "signal":
            self.client.send(str(number), None, "go")

    def work(self):
        DBOS(config={"name": "bench", "system_database_url": self.url, "log_level": "ERROR"})
        DBOS.launch()
        asyncio.run(self._start_workflows())

    async def _start_workflows(self):
        is_sync, waits = self.settings.get("kind") == "sync", self.settings.get("waits")
        count = probe.expected() if waits else probe.expected() // probe.STEPS
        slots = asyncio.Semaphore(count if waits else self.concurrency)

        async def run(number):
            async with slots:
                with SetWorkflowID(str(number)):
                    await (async_receive if waits else async_steps)(number)

        def run_sync(number):
            with SetWorkflowID(str(number)):
                (receive if waits else steps)(number)

        probe.hit(probe.WARM_UP)
        if is_sync:
            with ThreadPoolExecutor(count if waits else self.concurrency) as pool:
                list(pool.map(run_sync, range(count)))
        else:
            await asyncio.gather(*map(run, range(count)))
        await asyncio.Event().wait()
