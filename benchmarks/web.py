"""What the web side costs, through a real `duetime web` process."""

import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import msgspec

from benchmarks.cell import Stalled, free_port, open_cell, start_process
from benchmarks.measures import Figures
from benchmarks.peers import PEERS
from duetime import App, Run

_BATCH, _BULK_JOBS, _ROUNDS = 10_000, 200_000, 9
_PATHS = (
    *("/", "/?span=1d", "/queues", "/workers", "/metrics", "/healthz"),
    *("/jobs", "/jobs/{job}", "/jobs?search=absent", "/jobs?task=absent"),
    *(f"/jobs?status={status}" for status in ("scheduled", "ready", "complete", "failed")),
    *("/rules", "/rule?id=rollup", "/backfills", "/backfills/new", "/backfills/{group}"),
    *("/api/jobs", "/api/jobs?status=failed", "/api/jobs?search=absent", "/api/stats"),
    *("/api/queues", "/api/workers", "/api/rules", "/api/backfills"),
    "/api/backfills/{group}/schedule?rule_id=rollup",
)


@contextmanager
def open_site() -> Iterator[tuple[App, httpx.Client]]:
    """A fresh server, an App on it, and a client of its `duetime web`."""
    with open_cell(next(peer for peer in PEERS if peer.name == "duetime"), {}) as cell:
        stack, url, port = cell.stack, cell.url, free_port()
        command = [sys.executable, "-m", "duetime", "web", "--url", url, "--port", str(port)]
        web = start_process(stack, [*command, "--token", "bench"], stderr=subprocess.PIPE)
        if b"dashboard is at" not in web.stderr.readline():
            raise Stalled("duetime web did not start")
        app, headers = App(url), {"Authorization": "Bearer bench"}
        stack.callback(app.close)
        address = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as http:
            yield app, http


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _fill(app: App, count: int) -> dict[str, str]:
    """`count` jobs, a quarter ended and the rest ready or scheduled, and as many windows."""

    @app.task(name="work", retries=0)
    async def work(number: int) -> None:
        if number < 100:
            raise ValueError("failed on purpose")

    @app.rule(id="rollup", every="1m", live=False)
    async def rollup(run: Run) -> None:
        pass

    jobs = app.enqueue_many(work.bind(number) for number in range(count // 4))
    logging.disable(logging.ERROR)  # the failures are meant
    try:
        app.worker(concurrency=500).run(until_idle=True)
    finally:
        logging.disable(logging.NOTSET)
    app.enqueue_many(work.bind(number) for number in range(count // 4))
    later = work.using(delay="1h")
    app.enqueue_many(later.bind(number) for number in range(count // 2))
    start = datetime(2020, 1, 1, tzinfo=UTC)
    request = {"rule_id": "rollup", "start": start, "end": start + timedelta(minutes=count)}
    return {"job": jobs[0].id, "group": app.backfills.start([request], "synchronized").id}


def page_times() -> dict[str, tuple[float, float]]:
    """Each path's best time with a thousand jobs and with a million, taken in turns."""
    with open_site() as small, open_site() as large:
        sites = [(http, _fill(app, n)) for (app, http), n in ((small, 1000), (large, 1_000_000))]

        def time_of(path: str, http: httpx.Client, ids: dict[str, str]) -> float:
            return _seconds(lambda: http.get(path.format_map(ids)).raise_for_status())

        times = {}
        for path in _PATHS:
            rounds = [[time_of(path, *site) for site in sites] for _ in range(_ROUNDS)]
            few, many = map(min, zip(*rounds, strict=True))
            times[path] = (few, many)
        return times


def pages() -> Figures:
    times = page_times().values()
    return {
        "page_cost_ratio": max(many / few for few, many in times),
        "slowest_page_ms": 1000 * max(many for _, many in times),
    }


def http_bulk() -> Figures:
    """Jobs a second in batches of 10,000. Both count the making of calls and reading of ids."""

    def in_python(app: App, _http: httpx.Client) -> Callable[[], object]:
        @app.task(name="work")
        async def work(number: int) -> None:
            pass

        return lambda: app.enqueue_many(work.bind(number) for number in range(_BATCH))

    def over_http(_app: App, http: httpx.Client) -> Callable[[], object]:
        return partial(_post_batch, http)

    figures = {}
    for name, prepare in (("python_bulk", in_python), ("http_bulk", over_http)):
        with open_site() as site:
            send = prepare(*site)
            send()  # connections and scripts are ready after this
            figures[name] = _BULK_JOBS / sum(_seconds(send) for _ in range(_BULK_JOBS // _BATCH))
    return figures


def _post_batch(http: httpx.Client) -> object:
    body = msgspec.json.encode([{"task": "work", "args": [number]} for number in range(_BATCH)])
    return msgspec.json.decode(http.post("/api/jobs", content=body).raise_for_status().content)
