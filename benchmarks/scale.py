"""What a job costs the server as things grow tenfold, and the rates for other inputs."""

import asyncio
import time
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import pydantic

from benchmarks.cell import Cell, open_cell, wait_for
from benchmarks.measures import Figures
from benchmarks.peers import DEFAULT, DUETIME
from duetime import App

_JOBS = 100_000


def _server_us_per_job(
    backlog: int = _JOBS, workers: int = 1, idle_queues: int = 20, per_second: int = 0
) -> float:
    """The drain of the first 100,000 jobs or, with `per_second`, three seconds of delayed ones."""
    with open_cell(DUETIME, DEFAULT) as cell:
        app = App(cell.url)
        task = app.task(name="nothing")(lambda: None)
        app.enqueue_many(task.using(queue=str(n), delay="1d").bind() for n in range(idle_queues))
        for _ in range(workers):
            cell.start_worker(1)
        wait_for(lambda: len(app.workers.list()) == workers, 60)
        app.queues.pause("default")
        if per_second:
            count = 3 * per_second
            jobs = app.enqueue_many(
                task.using(delay=0.2 + n / per_second).bind() for n in range(count)
            )
        else:
            count, jobs = _JOBS, app.enqueue_many([task.bind()] * backlog)
        before = cell.server_counters()["cpu"]
        app.queues.resume("default")
        while jobs[count - 1].info().status != "complete":
            time.sleep(0.05)
        cpu = cell.server_counters()["cpu"] - before
        return (
            cpu
            / (backlog - sum(q.ready for q in app.queues.list()) if not per_second else count)
            * 1e6
        )


def tenfold() -> Figures:
    return {
        "cost_base": _server_us_per_job(),
        "cost_backlog": _server_us_per_job(backlog=10 * _JOBS),
        "cost_queues": _server_us_per_job(idle_queues=200),
        "cost_workers": _server_us_per_job(workers=10),
        "cost_timed_two_workers": _server_us_per_job(workers=2, per_second=500),
        "cost_timed_twenty_workers": _server_us_per_job(workers=20, per_second=500),
    }


@dataclass
class Line:
    sku: UUID
    price: Decimal
    count: int


class Order(pydantic.BaseModel):
    id: UUID
    lines: list[Line]


def _rates(
    cell: Cell,
    annotation: object,
    value: object,
    count: int,
    concurrency: int = 100,
    spread: str = "",
) -> tuple[float, float]:
    """Jobs a second: enqueued in bulk, and then drained by a worker in this process."""
    app = App(cell.url, namespace=f"n{time.monotonic_ns()}")

    async def take(value):
        await asyncio.sleep(0)

    take.__annotations__ = {"value": annotation}
    task = app.task(take)
    spreads = {
        "": [{}],
        "queue": [{"queue": str(n)} for n in range(200)],
        "priority": [{"priority": n - 100} for n in range(200)],
    }
    routes = [task.using(**options) for options in spreads[spread]]
    began = time.perf_counter()
    app.enqueue_many(routes[n % len(routes)].bind(value) for n in range(count))
    enqueued = time.perf_counter()
    app.worker(concurrency).run(until_idle=True)
    return count / (enqueued - began), count / (time.perf_counter() - enqueued)


def inputs() -> Figures:
    line = Line(UUID(int=1), Decimal("9.90"), 2)
    cases = {
        "10_bytes": (bytes, bytes(10), 50_000),
        "1_kB": (bytes, bytes(1000), 50_000),
        "10_kB": (bytes, bytes(10_000), 20_000),
        "100_kB": (bytes, bytes(100_000), 3000),
        "1_MB": (bytes, bytes(1_000_000), 300),
        "uuid": (UUID, line.sku, 50_000),
        "dataclass": (Line, line, 50_000),
        "pydantic": (Order, Order(id=line.sku, lines=[line] * 3), 20_000),
        "dict_of_100": (dict[str, int], {str(n): n for n in range(100)}, 20_000),
        "concurrency_1": (int, 1, 5000, 1),
        "concurrency_32": (int, 1, 50_000, 32),
        "200_queues": (int, 1, 50_000, 100, "queue"),
        "200_priorities": (int, 1, 50_000, 100, "priority"),
    }
    figures = {}
    for name, case in cases.items():
        with open_cell(DUETIME, DEFAULT) as cell:
            figures[f"bulk_of_{name}"], figures[f"run_of_{name}"] = _rates(cell, *case)
    return figures
