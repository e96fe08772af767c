"""One run: start everything, do harm, let it settle, and check."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from types import SimpleNamespace

from chaos.checker import Checker
from chaos.faults import Faults
from chaos.fleet import Fleet
from chaos.load import Load
from chaos.sabotages import SABOTAGES
from duetime import App, NotFound, ServerUnavailable
from support.namespace import Namespace
from support.proxy import Proxy
from support.server import Server
from support.waiting import wait_until

NAMESPACE = "chaos"
# With `no`, a write reaches the file before its reply leaves, which is enough against kill -9.
KEEPS_ITS_WRITES = ("--appendonly", "yes", "--appendfsync", "no")


def settle(app, fleet, seconds=60):
    """Waits until all work has ended, and stops the workers."""

    def is_done():
        fleet.revive()
        with suppress(ServerUnavailable, NotFound):
            for rule_id in ("tick", "tock"):
                app.rules.get(rule_id).pause()
            is_busy = any(
                q.scheduled or q.ready or q.waiting or q.running for q in app.queues.list()
            )
            return not is_busy and not app.stats.totals().running_groups
        return False

    with suppress(AssertionError):  # the checker says what is left
        wait_until(is_done, seconds)
    for worker in fleet.workers:
        worker.signal(signal.SIGTERM)
        worker.wait()


def run(folder, seed, faults=None, seconds=20, jobs=0, rate=2000, only=None, sabotage=""):
    """Ends after `faults` and `jobs` if given, and in any case after `seconds`."""
    dice, counts = random.Random(seed), Counter()
    with ExitStack() as stack:
        server = Server(folder / "server", *KEEPS_ITS_WRITES)
        stack.callback(server.kill)
        proxies = [Proxy(server.port) for _ in range(4)]
        for proxy in proxies:
            stack.callback(proxy.close)
        fleet = Fleet(folder, NAMESPACE, [proxy.url for proxy in proxies[:3]], 50, sabotage)
        stack.callback(fleet.close)
        app, stored = App(server.url, namespace=NAMESPACE), Namespace(server.client, NAMESPACE)
        wait_until(lambda: len(app.workers.list()) == 3)

        harm = Faults(dice, server, proxies, fleet, app, stored.prefix)
        load = Load(App(proxies[3].url, namespace=NAMESPACE, request_timeout="4s"), seed, rate)
        stack.callback(load.stop)
        wait_until(lambda: all(worker.running for worker in app.workers.list()))  # all have started
        deadline, deck = time.monotonic() + seconds, []
        while time.monotonic() < deadline and not (
            faults and counts.total() >= faults and len(load.accepted) >= jobs
        ):
            time.sleep(dice.uniform(0.2, 0.6))
            every_kind = [getattr(harm, name) for name in only] if only else harm.all()
            deck = deck or dice.sample(every_kind, len(every_kind))
            fault = deck.pop()
            fault()
            counts[fault.__name__] += 1
            fleet.revive()
        load.stop()
        settle(app, fleet, 20 if sabotage else 120)

        checker = Checker(app, stored, load, fleet, harm.steps, poisons=harm.poisons)
        return SimpleNamespace(
            problems=checker.problems() | checker.shortfalls(),
            seen=checker.seen,
            faults=counts,
            accepted=len(load.accepted),
            repeated=len({earlier.job_id for earlier, _ in checker.repeats}),
            refusals=load.refusals,
            slowest_call=load.slowest_call,
        )


def run_sabotage(folder, name):
    """Returns what its check has found. This process stays sabotaged."""
    sabotage = SABOTAGES[name]
    sabotage.apply()
    for seed in range(1, 5):  # a fault may come at a moment when it meets no job
        options = {"jobs": 100, "rate": 400, "only": [sabotage.fault], "sabotage": name}
        result = run(folder / str(seed), seed, sabotage.faults, **options)
        if found := result.problems.get(sabotage.check):
            return found
    return []
