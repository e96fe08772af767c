"""Random groups go through the real scripts, and are checked against a small model."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from duetime._store.exchange import Outcome
from support.by_hand import HandWorker

DAY = datetime(2020, 1, 1, tzinfo=UTC)
SCHEDULES = [
    {"every": "1h"},
    {"every": "2h"},
    {"every": "90m"},
    {"cron": "0 * * * *"},
    {"cron": "0 1,2,6 * * *"},
]


class Model:
    """The state of each window: pending, out, complete or failed."""

    def __init__(self, plan, after, options):
        self.order, self.after, self.options = list(plan), after, options
        self.state = {
            (rule, e.run_at): "pending" for rule, entries in plan.items() for e in entries
        }
        self.jobs = {}

    def upstream_of(self, rule, start, end):
        return [w for w in self.state if w[0] in self.after[rule] and start < w[1] <= end]

    def turn_of(self, rule, end):
        """A window that overlaps a later one of an upstream rule may take its turn after that."""
        firsts = (
            (other, min((at for r, at in self.state if r == other and at >= end), default=end))
            for other in self.after[rule]
        )
        return max([end, *(self.turn_of(*window) for window in firsts)])

    def note_skips(self, group):
        """A window whose upstream failed fails without a job."""
        for rule, schedule in group.schedules().items():
            for entry in schedule:
                if entry.status == "failed" and not entry.job_id:
                    assert self.after[rule] and self.state[rule, entry.run_at] in (
                        "pending",
                        "failed",
                    )
                    self.state[rule, entry.run_at] = "failed"

    def start(self, job_id, run, has_been_retried):
        window = (run.rule_id, run.window_end)
        if job_id in self.jobs:  # again, after a lost worker or a failed attempt
            assert self.state[window] == "out"
            return
        assert self.state[window] == "pending", "a window ran twice"
        upstream = self.upstream_of(run.rule_id, run.window_start, run.window_end)
        assert all(self.state[w] == "complete" for w in upstream)
        out = [w for w, state in self.state.items() if state == "out"]
        mode = self.options["mode"]
        if mode == "independent":
            assert sum(rule == run.rule_id for rule, _ in out) < self.options["concurrency"]
        else:
            assert all(mode == "synchronized" and at == run.window_end for _, at in out)
            # A run that was queued before a retry may still start ahead of the entries to redo.
            pending = (w for w, state in self.state.items() if state == "pending")
            unfinished = [w for w in pending if self.turn_of(*w) < run.window_end]
            assert not unfinished or job_id in has_been_retried
        if mode == "serial" and not any(self.after.values()) and job_id not in has_been_retried:
            before = self.order[: self.order.index(run.rule_id)]
            assert all(self.state.get((rule, run.window_end)) != "pending" for rule in before)
        self.state[window], self.jobs[job_id] = "out", window

    def check(self, group):
        info = group.info()
        for backfill, schedule in zip(info.backfills, group.schedules().values(), strict=True):
            assert backfill.counts == schedule.counts()
            assert sum(backfill.counts.values()) == backfill.total
            for entry in schedule:
                expected = self.state[backfill.rule_id, entry.run_at]
                assert entry.status in ({"pending", "running"} if expected == "out" else {expected})
        return info


def random_group(app, dice):
    rules = [f"r{n}" for n in range(dice.randint(1, 4))]
    after = {
        rule: [other for other in rules[:n] if dice.random() < 0.4] for n, rule in enumerate(rules)
    }
    requests = []
    for rule in dice.sample(rules, len(rules)):
        app.rule(id=rule, name=rule, live=False, after=after[rule], **dice.choice(SCHEDULES))(
            lambda: None
        )
        starts = [DAY + timedelta(hours=dice.randint(0, 2)), DAY + timedelta(hours=48)][
            : dice.randint(1, 2)
        ]
        ranges = [
            {"start": start, "end": start + timedelta(hours=dice.randint(0, 7))} for start in starts
        ]
        requests.append({"rule_id": rule, "ranges": ranges})
    options = {
        "mode": dice.choice(["independent", "synchronized", "serial"]),
        "on_error": dice.choice(["continue", "pause"]),
    }
    if options["mode"] == "independent":
        options |= {"concurrency": dice.randint(1, 3), "reverse": dice.random() < 0.5}
    model = Model(app.backfills.plan(requests, **options), after, options)
    return app.backfills.start(requests, **options), model


@pytest.mark.parametrize("seed", range(60))
def test_order_holds_every_window_is_accounted_for_and_no_group_stalls(app, seed):
    dice = random.Random(seed)
    group, model = random_group(app, dice)
    workers = [HandWorker(app) for _ in range(2)]
    queued_at_retry, crashed = set(), set()

    def exchange(worker, **report):
        claims = worker.exchange(dice.randint(1, 3), **report)
        model.note_skips(group)
        for job_id, record in claims.items():
            model.start(job_id, record.extras.run.as_run(), queued_at_retry)
        return claims

    def retry():
        queued_at_retry.update(e.job_id for s in group.schedules().values() for e in s.exceptions())
        model.state |= {
            window: "pending" for window, state in model.state.items() if state == "failed"
        }
        group.retry()

    for step in range(1000):
        is_calm, worker = step > 60, dice.choice(workers)
        info, luck = model.check(group), 1 if is_calm else dice.random()
        if info.status == "complete":
            break
        if info.status != "running":
            assert exchange(worker) == {}
            retry() if info.status == "failed" or dice.random() < 0.5 else group.resume()
        elif luck < 0.05:
            group.pause()
        elif luck < 0.08:
            retry()
        elif luck < 0.15 and not crashed & set(worker.held):
            crashed.update(worker.held)  # twice would make them suspects, which need a supervisor
            worker.leave(crashed=True)
            workers[workers.index(worker)] = HandWorker(app)
        elif worker.held:
            job_id = dice.choice(sorted(worker.held))
            if luck < 0.4:
                verb = "fail" if luck < 0.3 else "again"
                model.state[model.jobs[job_id]] = "failed" if verb == "fail" else "out"
                exchange(worker, outcomes=[Outcome(job_id, verb, ("ValueError", "no", ""))])
            else:
                model.state[model.jobs[job_id]] = "complete"
                exchange(worker, complete=[job_id])
        elif not exchange(worker) and not any(each.held for each in workers):
            assert group.info().status != "running", "the group has stalled"
        model.note_skips(group)
    assert set(model.state.values()) == {"complete"}
