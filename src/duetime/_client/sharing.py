"""Coroutines that enqueue at the same moment share a round trip."""

import asyncio

from duetime._store.enqueue import NewJob, enqueue_many, enqueue_one
from duetime._store.store import Store

_Waiting = list[tuple[NewJob, "asyncio.Future[str]"]]


class SharedSends:
    """A lone call goes at once. Those made while one is under way go together, a turn later."""

    def __init__(self) -> None:
        self._alone: set[asyncio.AbstractEventLoop] = set()
        self._waiting: dict[asyncio.AbstractEventLoop, _Waiting] = {}
        self._senders: set[asyncio.Task[None]] = set()

    async def send(self, store: Store, job: NewJob) -> str:
        loop = asyncio.get_running_loop()
        if loop not in self._alone:
            self._alone.add(loop)
            try:
                return await store.arun(enqueue_one(job, None))
            finally:
                self._alone.discard(loop)
        if loop not in self._waiting:
            waiting = self._waiting.setdefault(loop, [])
            # Not by the loop's factory, which may start it at once.
            sender = asyncio.Task(self._send_together(store, loop), loop=loop)
            self._senders.add(sender)
            sender.add_done_callback(lambda _: self._close(sender, loop, waiting))
        future = loop.create_future()
        self._waiting[loop].append((job, future))
        job_id: str = await future
        return job_id

    async def _send_together(self, store: Store, loop: asyncio.AbstractEventLoop) -> None:
        waiting = [(job, future) for job, future in self._waiting.pop(loop) if not future.done()]
        ids: list[str] = []
        try:
            await store.arun(enqueue_many([job for job, _ in waiting], None, ids))
        except Exception as error:
            for _, future in waiting[len(ids) :]:
                if not future.done():
                    future.set_exception(error)
        for (_, future), job_id in zip(waiting, ids, strict=False):
            if not future.done():
                future.set_result(job_id)

    def _close(
        self, sender: "asyncio.Task[None]", loop: asyncio.AbstractEventLoop, waiting: _Waiting
    ) -> None:
        self._senders.discard(sender)
        if sender.cancelled():  # as when the loop shuts down
            if self._waiting.get(loop) is waiting:
                del self._waiting[loop]
            for _, future in waiting:
                future.cancel()
