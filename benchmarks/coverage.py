"""What a rule's coverage costs to keep and to draw."""

import logging
import random
import statistics
import time
from datetime import UTC, datetime, timedelta

import redis

from benchmarks.measures import Figures
from benchmarks.web import open_site
from duetime import App, Run

_START = datetime(2020, 1, 1, tzinfo=UTC)
_FIVE_MINUTES, _YEAR = timedelta(minutes=5), 105_120
_REALLY_RUN = 20_000


def _coverage_bytes(app: App, server, windows: int) -> int:
    """Running ten million takes minutes, so the first ones are marked as done and the rest run."""
    rule = app.rules.put(f"r{windows}", task="nothing", every="1s", live=False)
    end = _START + timedelta(seconds=windows)
    run_from = end - timedelta(seconds=min(windows, _REALLY_RUN))
    if run_from > _START:
        rule.mark_done(_START, run_from)
    app.backfills.start([{"rule_id": rule.id, "start": run_from, "end": end}], concurrency=50)
    app.worker(100).run(until_idle=True)
    assert {each.status for each in rule.coverage(_START, end)} == {"complete"}
    return sum(server.memory_usage(key) for key in server.keys(f"*:{rule.id}"))


def coverage() -> Figures:
    with (
        open_site() as (app, http),
        redis.Redis.from_url(app._core.store.target.address.shown) as server,
    ):
        app.task(name="nothing")(lambda: None)
        figures = {
            f"coverage_{size}_bytes": _coverage_bytes(app, server, windows)
            for size, windows in [("small", 10), ("large", 10_000_000)]
        }
        failing = {_START + n * _FIVE_MINUTES for n in random.Random(1).sample(range(_YEAR), 1000)}

        @app.rule(id="year", every="5m", live=False, retries=0)
        async def year(run: Run) -> None:
            if run.window_start in failing:
                raise ValueError("failed on purpose")

        request = {"rule_id": "year", "start": _START, "end": _START + _YEAR * _FIVE_MINUTES}
        group = app.backfills.start([request], concurrency=100)
        logging.disable(logging.ERROR)
        try:
            while group.info().status != "failed":  # it pauses at the thousandth failure
                group.resume()
                app.worker(200).run(until_idle=True)
        finally:
            logging.disable(logging.NOTSET)
        assert app.rules.get("year").info().gap_count > 950

        def page_ms() -> float:
            began = time.perf_counter()
            http.get("/rule?id=year").raise_for_status()
            return (time.perf_counter() - began) * 1000

        return figures | {"year_page_ms": statistics.median(page_ms() for _ in range(9))}
