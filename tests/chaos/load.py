"""The creator: a steady mix of jobs and backfills, and its own record of what was accepted."""

import random
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from chaos.versions import Second
from chaos.workload import RATE_LIMIT, SIGNALS
from duetime import ServerUnavailable

ROUND_SECONDS = 0.05
KEYS, TENANTS = 5, 3


def _takes_the_second_version(request: Second):
    pass


class Load:
    """`accepted` maps a job's id to its label, when it was sent, its delay and its parent.

    `workflows` maps a job's id to the values sent to it, and those to whether the call returned.
    """

    def __init__(self, app, seed, jobs_per_second):
        self._app, self._dice = app, random.Random(seed)
        self._bulk = max(1, round(jobs_per_second * ROUND_SECONDS) - 8)
        self.accepted, self.groups, self.refusals, self.slowest_call = {}, {}, 0, 0
        self._versioned = app.task(name="versioned")(_takes_the_second_version)
        self.workflows, self._signalled = {}, []
        self._labels = self._days = 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def stop(self):
        self._stopped.set()
        self._thread.join()
        while self._signalled:
            with suppress(ServerUnavailable):
                self._signal()

    def _run(self):
        rounds = 0
        while not self._stopped.wait(ROUND_SECONDS / 2):
            rounds += 1
            try:
                self._enqueue_round()
                self._signal()
                if rounds % 4 == 0:
                    self._start_workflow()
                if rounds % 10 == 0:  # more than either limit lets through
                    self._send([self._call("shared", 0.02, tenant=t) for t in (0, 0, 0, 0, 1, 2)])
                if rounds % 100 == 10:
                    self._send([self._call("spawning"), self._call("spawning_apart")])
                    self._enqueue_bursts()
                if rounds % 40 == 1:
                    self._start_backfill()
            except ServerUnavailable:
                self.refusals += 1

    def _call(self, task, seconds=0, failures=0, tenant="", **options):
        self._labels += 1
        label = f"{task}:{options.get('key', tenant)}:{self._labels}"
        options |= {} if tenant == "" else {"kwargs": {"tenant": tenant}}
        return {"task": task, "args": [label, seconds, failures][: 3 if failures else 2], **options}

    def _send(self, calls):
        sent_at = time.time()
        try:
            jobs = self._app.enqueue_many(calls)
        finally:
            self.slowest_call = max(self.slowest_call, time.time() - sent_at)
        for job, call in zip(jobs, calls, strict=True):
            terms = SimpleNamespace(
                sent_at=sent_at, delay=call.get("delay", 0), parent=call.get("after")
            )
            self.accepted.setdefault(job.id, terms)
        return jobs

    def _enqueue_round(self):
        dice, call = self._dice, self._call
        parent, *_ = self._send(
            [
                call("plain", 0.02, failures=dice.randint(0, 2), priority=dice.randint(-2, 2)),
                call("plain", delay=dice.uniform(0.01, 2), queue=dice.choice(["a", "b", "x{y}z"])),
                call("plain", dice.uniform(0, 1)),
                call("threaded", 0.005),
                call("apart"),
                call("ordered", 0.01, int(dice.random() < 0.3), tenant=dice.randrange(TENANTS)),
                call("limited", 0.01, failures=dice.randint(0, 1)),
                call("plain", 0.03, key=f"{{{dice.randrange(KEYS)}}}", replace=dice.random() < 0.5),
            ]
        )
        calls = [call("plain", after=parent.id), *(call("plain") for _ in range(self._bulk))]
        for start in range(0, len(calls), 1000):
            self._send(calls[start : start + 1000])

    def _enqueue_bursts(self):
        """More than the limits let through at once, and jobs that only the new code fits."""
        self._send([self._call("rated") for _ in range(RATE_LIMIT * 3 // 2)])
        self._send([self._call("limited", 0.03) for _ in range(12)])
        for _ in range(10):
            request = Second(self._call("versioned")["args"][0], is_new=True)
            terms = SimpleNamespace(sent_at=time.time(), delay=0, parent=None)
            self.accepted[self._versioned.using(delay=self._dice.random()).enqueue(request).id] = (
                terms
            )

    def _start_workflow(self):
        job = self._app.enqueue("workflow", args=self._call("workflow")["args"])
        self.workflows[job.id] = {}
        self._signalled.append(job)

    def _signal(self):
        if self._signalled:
            job = self._dice.choice(self._signalled)
            sent = self.workflows[job.id]
            sent[value := len(sent)] = False
            job.signal("go", value)
            sent[value] = True
            if sum(sent.values()) == SIGNALS:
                self._signalled.remove(job)

    def _start_backfill(self):
        start = datetime(2000, 1, 1, tzinfo=UTC) + timedelta(days=self._days)
        self._days += 1
        requests = [
            {"rule_id": r, "start": start, "end": start + timedelta(days=1)}
            for r in ("hourly", "cron")
        ]
        mode = "synchronized" if self._days % 2 else "serial"
        self.groups[self._app.backfills.start(requests, mode).id] = mode
