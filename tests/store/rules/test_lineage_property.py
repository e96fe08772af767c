"""Random graphs of rules go through the real scripts, and are checked against a model.

SEEDS=1000 makes a long run.
"""

import os
import random
from contextlib import suppress
from datetime import timedelta

import pytest

from duetime import Conflict, InvalidInput, Upstream
from support.by_hand import HandWorker
from support.lineage_model import ORIGIN, LineageModel, Window
from support.sabotage import planted

HOUR = timedelta(hours=1)
SCHEDULES = [
    {"every": HOUR},
    {"every": 1.5 * HOUR},
    {"every": 3 * HOUR},
    {"cron": "0 * * * *", "tz": "Asia/Kolkata"},
    {"cron": "0 */2 * * *", "tz": "Asia/Kathmandu"},
    {"cron": "0 */3 * * *", "tz": "America/New_York"},
    {"cron": "0 0,2,4,10,12,14,16,22 * * *", "tz": "Asia/Kolkata"},
]
STEPS = 70


def random_rules(dice):
    rules = {}
    for name in "abcde"[: dice.randint(2, 5)]:
        after = [
            Upstream(other, dice.choice([0, 0, 2]) * HOUR, overlap=dice.random() < 0.8)
            for other in rules
            if dice.random() < 0.55
        ]
        rare = {
            "start": ORIGIN - 7.5 * HOUR,
            "end": ORIGIN + dice.choice([-2, 3]) * HOUR,
            "delay": "20m",
            "catch_up": "latest",
            "overlap": True,
        }
        rules[name] = dice.choice(SCHEDULES) | {"after": after, "live": dice.random() < 0.7}
        rules[name] |= {option: value for option, value in rare.items() if dice.random() < 0.15}
    return rules


class Trial:
    def __init__(self, app, clock, seed):
        self.app, self.clock, self.dice = app, clock, random.Random(seed)
        self.rules = random_rules(self.dice)
        self.model = LineageModel(self.rules)
        for name, options in self.rules.items():
            app.rule(id=name, name=name, **options)(lambda: None)
        self.worker = HandWorker(app)
        self.groups, self.ignoring, self.by_hand, self.held_runs = [], set(), set(), {}

    def claim(self, most=None):
        claims = self.worker.exchange(most or self.dice.randint(1, 4))
        for job_id, record in claims.items():
            run = self.held_runs[job_id] = record.extras.run.as_run()
            window = Window(run.rule_id, run.window_start, run.window_end)
            self.model.start(job_id, window, run.group_id in self.ignoring)
        return claims

    def report(self, failure_rate=0.15):
        if not self.worker.held:
            return
        job_id = self.dice.choice(sorted(self.worker.held))
        if self.dice.random() < failure_rate:
            self.worker.fail(job_id, free=0)
        else:
            self.worker.exchange(0, complete=[job_id])
        status = self.app.jobs.get(job_id).info().status
        if status == "complete":
            self.model.complete(job_id)
        else:
            is_live = not (self.held_runs[job_id].group_id or job_id in self.by_hand)
            self.model.fail(job_id, is_live, status == "cancelled")

    def work(self):
        for _ in range(self.dice.choice([1, 3, 12])):
            self.claim()
            self.report()

    def start_group(self):
        dice, requests = self.dice, []
        for name in dice.sample(sorted(self.rules), dice.randint(1, 2)):
            start = ORIGIN + dice.randint(-8, 1) * HOUR
            requests.append(
                {"rule_id": name, "start": start, "end": start + dice.randint(1, 4) * HOUR}
            )
        options = {
            "mode": dice.choice(["independent", "synchronized", "serial"]),
            "on_error": dice.choice(["continue", "continue", "pause"]),
            "upstream": dice.choice([None, "fill", "fill", "fill", "ignore"]),
            "downstream": dice.random() < 0.3,
            "missing_only": dice.random() < 0.2,
            "align": True,
        }
        if options["mode"] == "independent":
            options |= {"concurrency": dice.randint(1, 3), "reverse": dice.random() < 0.5}
        with suppress(InvalidInput):  # nothing has closed
            self.groups.append(self.app.backfills.start(requests, **options))
            if options["upstream"] == "ignore":
                self.ignoring.add(self.groups[-1].id)

    def change_group(self):
        if self.groups:
            group = self.dice.choice(self.groups[-3:])
            self.dice.choice([group.pause, group.resume, group.retry, group.retry, group.cancel])()

    def change_rule(self):
        dice = self.dice
        rule = self.app.rules.get(dice.choice(sorted(self.rules)))
        if (luck := dice.random()) < 0.4:
            self.by_hand.add(rule.run_now().id)
        elif luck < 0.7:
            dice.choice([rule.pause, rule.resume, rule.resume])()
        else:
            window = dice.choice([w for w in self.in_view(rule.id) if w.end <= self.clock.now])
            rule.mark_done(window.start, window.end)
            self.model.mark_done(window)

    def fill_gaps(self):
        if group := self.app.backfills.fill_gaps(mode=self.dice.choice(["independent", "serial"])):
            self.groups.append(group)
        return group

    def step(self):
        moves = {
            self.work: 8,
            self.start_group: 4,
            self.change_group: 1,
            self.change_rule: 2,
            self.fill_gaps: 1,
            lambda: self.clock.advance(self.dice.choice(["10m", "40m"])): 3,
        }
        with suppress(Conflict):
            self.dice.choices(list(moves), list(moves.values()))[0]()
        self.worker.exchange(0)

    def in_view(self, rule_id):
        end = self.rules[rule_id].get("end", self.clock.now)
        windows = self.model.windows[rule_id]
        return [w for w in windows if ORIGIN - 12 * HOUR <= w.start < min(end, self.clock.now)]

    def check(self):
        for rule_id in self.rules:
            rule, expected = self.app.rules.get(rule_id), self.in_view(rule_id)
            shown, gaps = list(rule.windows(expected[0].start, expected[-1].end)), rule.gaps()
            assert [(rule_id, w.start, w.end) for w in shown] == expected
            assert rule.info().gap_count == len(gaps)
            for window, each in zip(expected, shown, strict=True):
                is_gap = any(gap.start < window.end and window.start < gap.end for gap in gaps)
                assert not (is_gap and window in self.model.done), window
                if not (each.job_id and each.status in ("pending", "running")):
                    assert (each.status == "complete") == (window in self.model.done), each
                    assert each.status != "stale" or window in self.model.stale, each
                    assert window not in self.model.stale or is_gap or each.status == "pending"

    def drain(self):
        while self.claim(100) or self.worker.held:
            self.report(failure_rate=0)

    def finish(self):
        for _ in range(3):  # one that fails for want of input may pause
            for group in self.groups:
                with suppress(Conflict):
                    group.resume()
            self.drain()
        assert {group.info().status for group in self.groups} <= {"complete", "failed", "cancelled"}

        # With nothing else going on, a plan leaves out nothing that its runs need.
        last = ORIGIN - 3 * HOUR
        requests = [{"rule_id": each, "start": last - 3 * HOUR, "end": last} for each in self.rules]
        requests = self.dice.sample(requests, 2)
        group = self.app.backfills.start(requests, upstream="fill", downstream=True, align=True)
        self.drain()
        assert group.info().status == "complete"
        for _ in range(len(self.rules) + 1):
            with suppress(Conflict):
                group = self.fill_gaps() or group
            self.drain()
            assert group.info().status == "complete"
        self.check()
        gaps = [gap for each in self.rules for gap in self.app.rules.get(each).gaps()]
        assert not gaps or any(gap.reason == "paused" for gap in gaps) or self.awaits_input()

    def awaits_input(self):
        """Whether some gap needs a window that is still open."""
        with pytest.raises(Conflict, match="not closed"):
            self.app.backfills.fill_gaps()
        return True

    def run(self):
        for step in range(STEPS):
            self.step()
            if step % 5 == 0:
                self.check()
        self.finish()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 15))))
def test_no_run_lacks_its_input_coverage_is_true_and_nothing_deadlocks(app, clock, seed):
    Trial(app, clock, seed).run()


@pytest.mark.large
@pytest.mark.damages_data
@pytest.mark.parametrize(
    "fault",
    [
        ("rules/inputs.lua", "if is_shorter and last < to", "if false and last < to"),
        ("rules/readers.lua", "return last <= from or", "return true or"),
    ],
)
def test_a_planted_fault_is_caught(make_app, stored, clock, fault):
    def run_every_seed():
        for seed in range(15):
            Trial(make_app(), clock, seed).run()
            stored.roll_back({})
            clock.set(ORIGIN)

    with planted(fault), pytest.raises(AssertionError):
        run_every_seed()
