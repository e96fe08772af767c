"""A namespace in which dice decide what users, workers and the server do next."""

import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from msgspec.msgpack import decode

from duetime import Conflict, Limit, NotFound
from duetime._model.limits import StoredLimit
from duetime._store.exchange import Outcome
from duetime._store.stored import Wait
from support.by_hand import HandWorker, step_of

QUEUES = ("a", "b", "c")
LIMITS = {
    "single": Limit(concurrency=1),
    "pair": Limit(concurrency=2, per="tenant"),
    "rated": Limit(concurrency=3, rate="4/m"),
    "both": [Limit(concurrency=3, rate="6/m"), Limit(concurrency=2, per="tenant")],
}
RULES = {
    "tick": {"every": "1m"},
    "tock": {"cron": "*/2 * * * *", "after": "tick", "catch_up": "all"},
    "loose": {"every": "3m", "overlap": True, "expires": "2m"},
}
ENDED = {"complete", "failed", "cancelled", "expired"}
LARGE = "x" * 20_000
PROBLEM = ("ValueError", "planned", "")
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


class World:
    """`accepted` maps each job that a user made to its parents, and those to how they may end."""

    def __init__(self, make_app, stored, clock, seed):
        self.app, self._stored, self._clock = make_app(), stored, clock
        self._dice = random.Random(seed)
        self._old_app = make_app()  # an earlier version, which lacks the task "new"
        self._tasks = self._declare(self.app) | {"new": self.app.task(name="new")(_body)}
        self._declare(self._old_app)
        self.accepted, self._groups, self._saved = {}, [], None
        self._signals, self._moved = {}, set()  # how many each job got; jobs that lost their place
        self._workers, self._everyone, self._deleted = [], [], set()
        for _ in range(3):
            self._add_worker()
        for rule_id in ("tick", "loose"):
            self._put_rule(rule_id)

    def _declare(self, app):
        alert = app.task(name="alert")(_body)
        app.rule(id="tock", name="tock", **RULES["tock"])(lambda: None)
        options = {name: {"limit": limit} for name, limit in LIMITS.items()} | {
            "plain": {"on_failure": alert},
            "ordered": {"ordered_by": "tenant"},
        }
        return {name: app.task(name=name, **each)(_body) for name, each in options.items()}

    def step(self):
        moves = {
            self._enqueue: 10,
            self._work: 14,
            self._pass_time: 3,
            self._change_job: 3,
            self._signal: 4,
            self._change_queue: 1,
            self._change_rule: 2,
            self._change_group: 2,
            self._lose_worker: 2,
            self._lose_writes: 1,
        }
        [move] = self._dice.choices(list(moves), list(moves.values()))
        with suppress(Conflict, NotFound):
            move()

    def _enqueue(self):
        calls = [self._random_call() for _ in range(self._dice.choice([1, 1, 2, 6]))]
        for job, call in zip(self.app.enqueue_many(calls), calls, strict=True):
            allowed = ENDED if "when" in call else {"complete"}
            parents = [] if "key" in call else call.get("after", [])
            if job.id not in self._deleted:  # a `key_ttl` outlasts its job
                self.accepted.setdefault(job.id, dict.fromkeys(parents, allowed))

    def _random_call(self):
        dice = self._dice
        options = {
            "queue": dice.choice(QUEUES),
            "priority": dice.choice([-1, 1]),
            "delay": dice.choice([1, 30, 200]),
            "expires": dice.choice([1, 60]),
            "give_up_after": dice.choice([1, 60]),
            "key": dice.randrange(3),
            "after": dice.choices(list(self.accepted)[-8:], k=2) if self.accepted else [],
        }
        call = {name: value for name, value in options.items() if dice.random() < 0.3}
        if call.get("after") and dice.random() < 0.5:
            call["when"] = "ended"
        if "key" in call:
            call |= dice.choice([{}, {"key_ttl": "1m"}, {"replace": "after" not in call}])
        task = dice.choice([*self._tasks, "plain", "ordered"])
        if task == "pair" and dice.random() < 0.7:  # by name it gets its limit from a worker
            call["limit"] = {"concurrency": 2, "per": "tenant", "name": "tenants"}
        elif task == "both":
            call["limit"] = LIMITS["both"]
        tenant = LARGE if task == "plain" and dice.random() < 0.2 else dice.randrange(2)
        return call | {"task": task, "kwargs": {"tenant": tenant}}

    def _work(self):
        dice = self._dice
        worker = dice.choice(self._workers)
        complete, outcomes, steps = [], [], []
        for job_id, record in worker.held.items():
            if record.task == "new" and worker.app is self._old_app:
                outcomes.append(Outcome(job_id, "park"))
            elif (luck := dice.random()) < 0.3:
                complete.append(job_id)
            elif luck < 0.6:
                outcomes.append(self._random_outcome(job_id, record))
            elif luck < 0.75:
                outcomes.append(Outcome(job_id, "wait", wait=self._random_wait(worker, job_id)))
            if dice.random() < 0.3:
                steps.append(step_of(job_id, "work", _count(worker.steps[job_id], "step")))
                worker.steps[job_id].append(SimpleNamespace(kind="step"))
        worker.loses_next_reply = dice.random() < 0.1
        self._exchange(worker, dice.randint(0, 5), complete, outcomes, steps)

    def _random_wait(self, worker, job_id):
        kind, millis = self._dice.choice([("sleep", 30_000), ("receive", 1), ("receive", 60_000)])
        return Wait(kind, "go", _count(worker.steps[job_id], kind), millis)

    def _random_outcome(self, job_id, record):
        choices = [
            Outcome(job_id, "again", PROBLEM),
            Outcome(job_id, "retry", PROBLEM, "d", 20_000),
            Outcome(job_id, "fail", PROBLEM),
            Outcome(job_id, "unfit", PROBLEM, cause=self._dice.choice("ab")),
            Outcome(job_id, "crash", PROBLEM),
            Outcome(job_id, "stuck", stack="here"),
            Outcome(job_id, "snooze", None, "d", 5000),
            Outcome(job_id, "release"),
            Outcome(job_id, "decline"),
            Outcome(job_id, "progress", progress=[1, 2]),
        ]
        if record.task == "pair" and not (record.extras and record.extras.limit):
            choices += [Outcome(job_id, "terms", limit=StoredLimit("task:pair", "0", 2, 0, 0))] * 4
        return self._dice.choice(choices)

    def _exchange(self, worker, free, complete=(), outcomes=(), steps=()):
        claims = worker.exchange(free, complete, outcomes, steps)
        for job_id in claims.keys() & worker.held.keys():
            info = self.app.jobs.get(job_id).info()
            assert (info.status, info.worker_id) == ("running", worker.id)
            assert info.due_at <= self._clock.now, "a job started early"
            for parent, allowed in self.accepted.get(job_id, {}).items():
                with suppress(NotFound):
                    status = self.app.jobs.get(parent).info().status
                    assert status in allowed or (allowed is ENDED and parent in self._moved)
            self._check_steps(job_id, worker.steps[job_id])
            if info.task == "ordered" and not info.key and job_id not in self._moved:
                self._check_is_first(info)
        return claims

    def _check_steps(self, job_id, steps):
        for kind in ("step", "sleep", "receive"):
            counts = [step.count for step in steps if step.kind == kind]
            assert counts == list(range(len(counts))), "a call was lost or stored twice"
        received = [decode(s.value) for s in steps if (s.kind, s.outcome) == ("receive", "done")]
        assert received == list(range(len(received))), "a signal was lost or doubled"
        assert len(received) <= self._signals.get(job_id, 0)

    def _check_is_first(self, info):
        for other in self.app.jobs.list(task="ordered"):
            if other.kwargs == info.kwargs and int(other.id, 16) < int(info.id, 16):
                assert other.status in ENDED or other.key or other.id in self._moved, "out of order"

    def _signal(self):
        status = self._dice.choice(["waiting", "waiting", "running", "ready", None])
        if infos := self.app.jobs.list(status=status).page(size=20).items:
            info = self._dice.choice(infos)
            sent = self._signals.get(info.id, 0)
            was_taken = self.app.jobs.get(info.id).signal("go", sent)
            assert not (was_taken and info.status in ENDED)
            self._signals[info.id] = sent + was_taken

    def _pass_time(self):
        self._clock.advance(self._dice.choice(["1ms", "2s", "40s", "90s"]))

    def _change_job(self):
        dice = self._dice
        if infos := self.app.jobs.list().page(size=20).items:
            job = self.app.jobs.get(dice.choice(infos).id)
            change = dice.choice([*[job.cancel, job.retry] * 2, job.run_now, job.delete])
            change()
            if change == job.retry:
                self._moved.add(job.id)
            if change == job.delete:
                self.accepted.pop(job.id, None)
                self._deleted.add(job.id)
        if dice.random() < 0.2:
            self._tasks["plain"].cancel(dice.randrange(3))

    def _change_queue(self):
        queues = self.app.queues
        change = self._dice.choice([queues.pause, queues.resume, queues.resume, queues.clear])
        change(self._dice.choice([*QUEUES, "default"]))

    def _put_rule(self, rule_id):
        task, queue = self._dice.choice(["plain", "new"]), self._dice.choice(QUEUES)
        self.app.rules.put(rule_id, task=self._tasks[task], queue=queue, **RULES[rule_id])

    def _change_rule(self):
        rule_id = self._dice.choice(list(RULES))
        if self._dice.random() < 0.3:
            self._put_rule(rule_id)
        else:
            rule = self.app.rules.get(rule_id)
            changes = [rule.pause, rule.resume, rule.resume, rule.run_now, rule.run_now]
            self._dice.choice([*changes, rule.delete])()

    def _change_group(self):
        dice = self._dice
        if self._groups and dice.random() < 0.7:
            group = dice.choice(self._groups[-2:])
            dice.choice([group.pause, group.resume, group.retry, group.cancel])()
            return
        start = LONG_AGO + timedelta(minutes=dice.randrange(0, 30, 6))
        span = {"start": start, "end": start + timedelta(minutes=6)}
        known = [rule.id for rule in self.app.rules.list()]
        requests = [span | {"rule_id": each} for each in known if dice.random() < 0.7]
        if requests:
            mode = dice.choice(["independent", "synchronized", "serial"])
            self._groups.append(self.app.backfills.start(requests, mode))

    def _add_worker(self):
        dice = self._dice
        app = dice.choice([self.app, self.app, self._old_app])
        queues = dice.choice([None, None, ["a"], ["b", "default"]])
        worker = HandWorker(app, queues=queues)
        worker.turns, worker.bytes = dice.choice([0, 1, 8, 8]), dice.choice([0, 1, 2**26])
        worker.app = app
        self._workers.append(worker)
        self._everyone.append(worker)

    def _lose_worker(self):
        worker, luck = self._dice.choice(self._workers), self._dice.random()
        if luck < 0.3:  # it goes silent, and comes back later
            self._stored.end_lease(worker.id)
            self._clock.advance(0)
        else:
            worker.leave(crashed=luck < 0.8)
            self._workers.remove(worker)
            self._add_worker()

    def _lose_writes(self):
        if not self._saved:
            known = (dict(self.accepted), list(self._groups), dict(self._signals))
            self._saved = (self._stored.snapshot(), *known)
            return
        (snapshot, self.accepted, self._groups, self._signals), self._saved = self._saved, None
        self._stored.roll_back(snapshot)
        self._clock.advance(0)

    def check(self):
        self._stored.audit()
        running = list(self.app.jobs.list(status="running"))
        at_once = Counter(info.task for info in running)
        by_tenant = Counter((info.task, info.kwargs.get("tenant")) for info in running)
        for task, most in (("single", 1), ("rated", 3), ("both", 3)):
            assert at_once[task] <= most, f"the limit of {task} was exceeded"
        for task, most in (("both", 2), ("ordered", 1)):
            assert max(by_tenant[task, 0], by_tenant[task, 1]) <= most, "a value's was exceeded"
        keys = Counter((info.task, info.key) for info in running if info.key)
        assert max(keys.values(), default=0) <= 1, "two jobs of one key run at once"
        assert sum(queue.running for queue in self.app.queues.list()) == len(running)

    def drain(self):
        """Lifts every pause, and lets one sound worker finish all that is left."""
        for worker in self._everyone:
            worker.leave()
        worker = HandWorker(self.app)
        for queue in (*QUEUES, "default"):
            self.app.queues.resume(queue)
        for rule in self.app.rules.list():
            self.app.rules.get(rule.id).pause()
        for _ in range(200):
            for group in self._groups:
                with suppress(Conflict):
                    group.resume()
            while self._exchange(worker, 100, list(worker.held)):
                pass
            if not any(q.scheduled + q.ready + q.waiting for q in self.app.queues.list()):
                break
            self._clock.advance("20s")
        self._check_that_all_has_ended()
        self._check_that_rules_still_fire(worker)

    def _check_that_all_has_ended(self):
        statuses = {info.id: info.status for info in self.app.jobs.list()}
        assert set(statuses.values()) <= ENDED
        assert self.accepted.keys() <= statuses.keys(), "a job was lost"
        assert {group.info().status for group in self._groups} <= ENDED
        self._stored.audit()

    def _check_that_rules_still_fire(self, worker):
        for rule_id in RULES:
            if rule_id != "tock":
                self._put_rule(rule_id)
            self.app.rules.get(rule_id).resume()
        fired = set()
        for _ in range(5):
            self._clock.advance("1m")
            while claims := worker.exchange(complete=list(worker.held)):
                fired |= {each.extras.run.rule_id for each in claims.values() if each.extras}
        assert fired == set(RULES)


def _count(steps, kind):
    return sum(step.kind == kind for step in steps)


def _body(tenant=None):
    pass
