import warnings

import probe
from celery import Celery

from adapters import Adapter, as_datetime


def flaky(task, number: int, tag: str) -> None:
    if probe.should_fail(number):
        raise task.retry(countdown=0)


def chain(task, number: int, tag: str) -> None:
    if following := probe.next_in_chain(number):
        task.delay(following, tag)


class Queue(Adapter):
    def __init__(self, url, settings):
        super().__init__(url, settings)
        self.app = Celery(broker=url)
        self.app.conf.update(
            task_acks_late=True,
            task_ignore_result=True,
            worker_prefetch_multiplier=settings.get("prefetch", 1000),
        )
        self.tasks = {
            "sync": self.app.task(probe.sync_noop),
            "io": self.app.task(probe.sync_io),
            "apart": self.app.task(probe.note_in_file),
            "compute": self.app.task(probe.compute),
            "flaky": self.app.task(bind=True)(flaky),
            "chain": self.app.task(bind=True)(chain),
        }

    async def enqueue(self, task, number, due):
        self.tasks[task].apply_async((number, probe.TAG), eta=as_datetime(due))

    def work(self):
        warnings.simplefilter("ignore")  # as root, it warns at every start
        pool = ["--pool", self.settings["pool"], "--concurrency", str(self.concurrency)]
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        self.app.worker_main(["worker", *pool, *quiet])
