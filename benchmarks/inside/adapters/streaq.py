import probe
from streaq import StreaqRetry, Worker

from adapters import Adapter, Jobs, as_datetime


async def flaky(number: int, tag: str) -> None:
    if probe.should_fail(number):
        raise StreaqRetry(delay=0)


class Queue(Adapter):
    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.worker = Worker(url, concurrency=self.concurrency, anyio_kwargs={"use_uvloop": True})

        async def chain(number: int, tag: str) -> None:
            if following := probe.next_in_chain(number):
                await self.enqueue("chain", following, None)

        bodies = {
            "async": probe.async_noop,
            "sync": probe.sync_noop,
            "flaky": flaky,
            "chain": chain,
        }
        self.tasks = {
            name: self.worker.task(ttl=0, silent=True)(body) for name, body in bodies.items()
        }

    async def connect(self, stack):
        await stack.enter_async_context(self.worker)

    def _call(self, task, number, due):
        return self.tasks[task].enqueue(number, probe.TAG).start(schedule=as_datetime(due))

    async def enqueue(self, task, number, due):
        await self._call(task, number, due)

    async def enqueue_many(self, task: str, jobs: Jobs):
        await self.worker.enqueue_many([self._call(task, *job) for job in jobs])

    def work(self):
        self.worker.run_sync()
