"""What it costs to wait for replicas."""

import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.measures import Figures
from duetime import App
from support.deployments import Sentinels


def replication() -> Figures:
    """Enqueues a second on Sentinel with two replicas, by default and with `replicas=0`."""
    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, closing(Sentinels(Path(folder))) as sentinels:
        sentinels.start()
        for name, replicas in [("waiting", None), ("not_waiting", 0)] * 3:
            app = App(sentinels.url, replicas=replicas)
            call = app.task(name="t")(lambda: None).bind()
            for mode, size in (("serial", 1), ("bulk", 1000)):
                count, began = 0, time.perf_counter()
                while (elapsed := time.perf_counter() - began) < 1:
                    count += len(app.enqueue_many([call] * size))
                rates[f"{mode}_{name}"].append(count / elapsed)
    return {name: statistics.median(each) for name, each in rates.items()}
