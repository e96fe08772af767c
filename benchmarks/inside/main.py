"""A producer or a worker, in a peer's own environment. Its one argument is the plan, as JSON."""

import asyncio
import importlib
import json
import logging
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import probe
import uvloop
from adapters import Adapter

Plan = dict[str, Any]
BULK = 1000


async def warm_up(adapter: Adapter, plan: Plan) -> None:
    await adapter.enqueue(plan["kind"], probe.WARM_UP, None)
    while not Path(plan["folder"], "ready").exists():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)


async def measure_rate(adapter: Adapter, plan: Plan) -> Plan:
    task, is_bulk = plan["kind"], plan["mode"] == "bulk"
    if is_bulk and not adapter.enqueue_many:
        return {"rate": None}
    await adapter.enqueue(task, probe.WARM_UP, None)
    count, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < plan["seconds"]:
        if is_bulk:
            await adapter.enqueue_many(task, [(count + n, None) for n in range(BULK)])
        else:
            await adapter.enqueue(task, count, None)
        count += BULK if is_bulk else 1
    return {"rate": count / elapsed}


async def measure_shared_rate(adapter: Adapter, plan: Plan) -> Plan:
    rates = await asyncio.gather(*(measure_rate(adapter, plan) for _ in range(plan["coroutines"])))
    return {"rate": sum(each["rate"] for each in rates)}


async def send_paced(adapter: Adapter, plan: Plan) -> Plan:
    began, times = time.time(), []
    for number in range(plan["count"]):
        await asyncio.sleep(max(0, began + number / plan["rate"] - time.time()))
        times.append(time.time())
        await adapter.enqueue(plan.get("task", plan["kind"]), number, None)
    return {"times": times}


async def load(adapter: Adapter, plan: Plan) -> Plan:
    """With a `lead`, the jobs are due from then on, over `spread` seconds, on whole ms."""
    task, count, began = plan.get("task", plan["kind"]), plan["count"], time.time()
    times = [
        round(began + plan["lead"] + plan["spread"] * n / count, 3) if "lead" in plan else None
        for n in range(count)
    ]
    jobs, step = list(enumerate(times)), BULK if adapter.enqueue_many else 16
    for batch in (jobs[at : at + step] for at in range(0, count, step)):
        if adapter.enqueue_many:
            await adapter.enqueue_many(task, batch)
        else:
            await asyncio.gather(*(adapter.enqueue(task, *job) for job in batch))
    return {"times": times, "elapsed": time.time() - began}


MODES = {
    "serial": measure_rate,
    "bulk": measure_rate,
    "paced": send_paced,
    "load": load,
    "together": measure_shared_rate,
}


async def produce(adapter: Adapter, plan: Plan) -> Plan:
    async with AsyncExitStack() as stack:
        await adapter.connect(stack)
        if plan.get("warm"):
            await warm_up(adapter, plan)
        return await MODES[plan["mode"]](adapter, plan)


def main() -> None:
    plan = json.loads(sys.argv[1])
    logging.disable()
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    adapter = importlib.import_module(f"adapters.{plan['peer']}").Queue(
        plan["url"], plan["settings"]
    )
    if plan["mode"] == "work":
        probe.arm(Path(plan["folder"]), plan["count"])
        adapter.work()
    else:
        produced = asyncio.run(produce(adapter, plan))
        Path(plan["folder"], "produced.json").write_text(json.dumps(produced))


main()
