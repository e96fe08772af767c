"""Putting a worker's parts together, and taking them apart in the right order."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from duetime._client.core import Core
from duetime._worker.exchange import ExchangeLoop
from duetime._worker.log import add_job_fields
from duetime._worker.member import Member
from duetime._worker.options import WorkerOptions
from duetime._worker.supervision import Supervision
from duetime._worker.tracking import track_offloads
from duetime._worker.watchdog import Watchdog


@asynccontextmanager
async def assembled(
    core: Core, options: WorkerOptions, supervision: Supervision
) -> AsyncIterator[ExchangeLoop]:
    """Inside, the worker has joined and entered the lifespan, and is ready to make exchanges."""
    add_job_fields()
    member = Member(core, options, supervision.worker_id, supervision.lineage)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(member.store.aclose)
        await stack.enter_async_context(supervision.membership(member))
        state = await stack.enter_async_context(core.lifespan()) if core.lifespan else None
        add_job_fields()  # the lifespan may have set up logging
        track_offloads()
        exchange = ExchangeLoop(member, options, supervision, state)
        stack.push_async_callback(exchange.close)
        if exchange.executor.processes and core.registry.has_process_tasks:
            await exchange.executor.processes.warm_up()
        stack.callback(Watchdog(exchange.executor, supervision).stop)
        supervision.on_started(exchange)
        yield exchange
