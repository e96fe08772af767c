import probe
from huey import RedisHuey

from adapters import Adapter, as_datetime


class Queue(Adapter):
    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.huey = RedisHuey("q", url=url, results=False)
        self.tasks = {
            "sync": self.huey.task()(probe.sync_noop),
            "io": self.huey.task()(probe.sync_io),
            "flaky": self.huey.task(retries=1)(probe.sync_flaky),
            "chain": self.huey.task()(self._chain),
        }

    def _chain(self, number: int, tag: str) -> None:
        if following := probe.next_in_chain(number):
            self.tasks["chain"](following, tag)

    async def enqueue(self, task, number, due):
        if due is None:
            self.tasks[task](number, probe.TAG)
        else:
            self.tasks[task].schedule((number, probe.TAG), eta=as_datetime(due))

    def work(self):
        self.huey.create_consumer(workers=self.concurrency, worker_type="thread").run()
