"""Checks each promise against the ledgers. Every check returns what is wrong, as text."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace

from msgspec.msgpack import decode

from chaos.load import KEYS, TENANTS
from chaos.workload import CONCURRENCY_LIMIT, RATE_LIMIT, SIGNALS, TENANT_LIMIT

UNREPLICATED_SECONDS = CLAIM_SECONDS = 1
REJOIN_SECONDS = 1  # after harm ends, a worker needs an exchange to learn that it was given up

# A check that has seen less than this has shown nothing.
LEAST = {
    "nothing_is_lost": 1000,
    "one_job_for_each_enqueue": 1000,
    "nothing_starts_early": 50,
    "one_recorded_finish": 1000,
    "every_repeat_has_a_cause": 1,
    "no_subprocess_outlives_its_attempt": 1,
    "poison_fails_in_time": 1,
    "dependents_wait": 50,
    "backfills_keep_their_order": 36,
    "concurrency_holds": 3,  # times at which the limit was reached
    "rate_holds": 5,  # the same
    "keys_hold": 30,
    "order_holds": 30,
    "both_limits_hold": 3,  # times at which a tenant's was reached
    "no_finished_step_runs_again": 30,
    "each_signal_is_received_once": 30,
    "each_live_window_ran_once_or_is_a_gap": 6,
    "each_job_ran_on_code_that_it_fits": 5,
    "no_key_leaks": 1,
}


@dataclass(slots=True)
class Attempt:
    job_id: str
    number: int
    label: str
    worker: int
    pid: int
    start: float
    end: float | None = None
    has_raised: bool = False
    met_a_subprocess: bool = False  # of an earlier attempt


def read_ledgers(folder):
    """Returns the attempts of each job, and what workflows have noted of their steps."""
    by_job, step_notes = defaultdict(list), []
    for path in folder.iterdir():
        worker, pid = map(int, path.name.split("-"))
        open_attempts = {}
        for line in path.read_text().split("\n")[:-1]:
            event, job_id, number, label, at = line.split()
            if event == "start":
                open_attempts[job_id, number] = Attempt(
                    job_id, int(number), label, worker, pid, float(at)
                )
                by_job[job_id].append(open_attempts[job_id, number])
            elif event == "stored":
                step_notes.append((float(at), job_id, *label.split("/")))
            elif event == "overlap":
                open_attempts[job_id, number].met_a_subprocess = True
            else:
                attempt = open_attempts.pop((job_id, number))
                attempt.end, attempt.has_raised = float(at), event == "raise"
    for attempts in by_job.values():
        attempts.sort(key=lambda attempt: (attempt.number, attempt.start))
    return by_job, step_notes


class Checker:
    """`failovers` are spans in which the server may have lost its workers' last writes."""

    def __init__(self, app, stored, load, fleet, steps=(), failovers=(), poisons=()):
        self._app, self._stored, self._load = app, stored, load
        self.seen = Counter()
        self._steps, self._failovers = steps, failovers
        self._jobs, self._step_notes = read_ledgers(fleet.ledgers)
        self._poisons = {job_id: self._jobs.pop(job_id, []) for job_id in {j.id for j in poisons}}
        self._harms = fleet.harms + [
            SimpleNamespace(
                worker=a.worker, since=a.start, until=a.start, is_tidy=a.label == "process"
            )
            for attempts in self._poisons.values()
            for a in attempts
        ]
        found = stored.client.hscan_iter(f"{stored.prefix}states", count=5000)
        self._states = {job_id.decode(): decode(state) for job_id, state in found}
        # The attempt whose result the server has.
        self._recorded = {
            job_id: attempt
            for job_id, attempts in self._jobs.items()
            for attempt in attempts
            if attempt.end
            and self._states.get(job_id, [None])[-1] == f"{attempt.pid}/{attempt.number}"
        }
        self.repeats = [
            (earlier, later)
            for attempts in self._jobs.values()
            for earlier, later in pairwise(attempts)
            if not (earlier.has_raised and later.number > earlier.number)
        ]

    def problems(self):
        checks = [name for name in dir(self) if name.startswith("check_")]
        found = {}
        for name in checks:
            self._check = name.removeprefix("check_")
            found[self._check] = list(getattr(self, name)())
        assert found.keys() == LEAST.keys()
        return {name: problems for name, problems in found.items() if problems}

    def shortfalls(self):
        """Call it after `problems`."""
        few = [f"{name} saw {self.seen[name]}" for name in LEAST if self.seen[name] < LEAST[name]]
        return {"enough_was_seen": few} if few else {}

    def _saw(self, count=1):
        self.seen[self._check] += count

    def _was_harmed(self, attempt, until, tidily=True):
        harms = (h for h in self._harms if h.worker == attempt.worker and (tidily or not h.is_tidy))
        spans = [(h.since, h.until) for h in harms]
        spans += [(since - UNREPLICATED_SECONDS, end) for since, end in self._failovers]
        return any(since <= until and attempt.start <= end + REJOIN_SECONDS for since, end in spans)

    def _sound(self, prefix):
        """Attempts that ran to their end on a worker that had its lease."""
        attempts = (a for each in self._jobs.values() for a in each if a.label.startswith(prefix))
        return [a for a in attempts if a.end and not self._was_harmed(a, a.end)]

    def check_nothing_is_lost(self):
        self._saw(len(self._load.accepted))
        for job_id in self._load.accepted:
            if job_id not in self._recorded:
                yield f"{job_id} was accepted, and is {self._states.get(job_id)}"

    def check_one_job_for_each_enqueue(self):
        counts = Counter(a.label for a in self._recorded.values())
        self._saw(len(counts))
        yield from (f"{label} became {count} jobs" for label, count in counts.items() if count > 1)

    def check_nothing_starts_early(self):
        for job_id, terms in self._load.accepted.items():
            if terms.delay and job_id in self._jobs:
                self._saw()
                start = min(attempt.start for attempt in self._jobs[job_id])
                jumped = sum(
                    s for at, s in self._steps if s > 0 and terms.sent_at <= at <= start + 0.1
                )
                if start + jumped < terms.sent_at + terms.delay:
                    yield f"{job_id} started {terms.sent_at + terms.delay - start:.4f} s early"

    def check_one_recorded_finish(self):
        counts = Counter(self._stored.logged())
        self._saw(len(counts))
        yield from (
            f"{job_id} finished {count} times" for job_id, count in counts.items() if count > 1
        )
        for job_id, attempt in self._recorded.items():
            if attempt.number < self._jobs[job_id][-1].number and not self._failovers:
                yield f"{job_id} has the result of attempt {attempt.number}, which was not its last"

    def check_every_repeat_has_a_cause(self):
        self._saw(len(self.repeats))
        for earlier, later in self.repeats:
            if not self._was_harmed(earlier, max(earlier.start, later.start)):
                yield f"{earlier} ran again at {later.start} with no fault to explain it"

    def check_no_subprocess_outlives_its_attempt(self):
        for first, *later in self._jobs.values():
            self._saw(len(later) if first.label.startswith("spawning") else 0)
            for attempt in later:
                if attempt.met_a_subprocess and not self._was_harmed(first, attempt.start, False):
                    yield f"{attempt} met the subprocess of {first}"

    def check_poison_fails_in_time(self):
        for job_id, attempts in self._poisons.items():
            self._saw()
            if self._states[job_id][0] != "failed" or len(attempts) > 5:
                yield f"poison {job_id} ran {len(attempts)} times, and is {self._states[job_id][0]}"

    def check_dependents_wait(self):
        for job_id, terms in self._load.accepted.items():
            if terms.parent and job_id in self._recorded and terms.parent in self._recorded:
                self._saw()
                child = self._jobs[job_id][0] if not self._failovers else self._recorded[job_id]
                if child.start < self._recorded[terms.parent].end:
                    yield f"{job_id} started before its parent {terms.parent} had ended"

    def check_backfills_keep_their_order(self):
        by_group = defaultdict(list)
        for attempt in self._recorded.values():
            group_id, rule_id, run_at = attempt.label.split(":")
            if mode := self._load.groups.get(group_id):
                by_group[group_id].append(
                    ((int(run_at), mode == "serial" and rule_id == "cron"), attempt)
                )
        for group_id in self._load.groups:
            runs = by_group[group_id]
            self._saw(len(runs))
            if len(runs) != 24 + 12:
                yield f"group {group_id} ran {len(runs)} windows"
            for rank, attempt in runs:
                start = attempt.start if self._failovers else self._jobs[attempt.job_id][0].start
                if any(other_rank < rank and other.end > start for other_rank, other in runs):
                    yield f"{attempt.label} started before an earlier run had ended"

    def _at_once(self, prefix):
        """At each start, how many such attempts were running, and when that was."""
        running = 0
        changes = (each for a in self._sound(prefix) for each in ((a.start, 1), (a.end, -1)))
        for at, change in sorted(changes):
            running += change
            if change > 0:
                yield running, at

    def check_concurrency_holds(self):
        for running, at in self._at_once("limited:"):
            self._saw(running == CONCURRENCY_LIMIT)
            if running > CONCURRENCY_LIMIT:
                yield f"{running} limited jobs ran at once at {at}"

    def check_keys_hold(self):
        for key in range(KEYS):
            for running, at in self._at_once(f"plain:{{{key}}}"):
                self._saw()
                if running > 1:
                    yield f"{running} jobs of key {key} ran at once at {at}"

    def check_order_holds(self):
        for tenant in range(TENANTS):
            line = [a for a in self._recorded.values() if a.label.startswith(f"ordered:{tenant}:")]
            line.sort(key=lambda attempt: int(attempt.label.split(":")[2]))
            for earlier, later in pairwise(line):
                self._saw()
                start = later.start if self._failovers else self._jobs[later.job_id][0].start
                if start < earlier.end:
                    yield f"{later.label} started before {earlier.label} had ended"

    def check_both_limits_hold(self):
        for running, at in self._at_once("shared:"):
            if running > CONCURRENCY_LIMIT:
                yield f"{running} jobs with two limits ran at once at {at}"
        for tenant in range(TENANTS):
            for running, at in self._at_once(f"shared:{tenant}:"):
                self._saw(running == TENANT_LIMIT)
                if running > TENANT_LIMIT:
                    yield f"{running} jobs of tenant {tenant} ran at once at {at}"

    def check_no_finished_step_runs_again(self):
        """A task gets a step's outcome once it is stored, so it must never get another."""
        outcomes = defaultdict(dict)
        for at, job_id, number, outcome in sorted(self._step_notes):
            outcomes[job_id, number].setdefault(outcome, at)
        self._saw(len(outcomes))
        for (job_id, number), first_seen in outcomes.items():
            for earlier, later in pairwise(first_seen.values()):
                lost = ((since - UNREPLICATED_SECONDS, end) for since, end in self._failovers)
                if not any(since <= earlier <= end for since, end in lost):
                    yield f"step {number} of {job_id} had another outcome at {later}"

    def check_each_signal_is_received_once(self):
        for job_id, sent in self._load.workflows.items():
            self._saw(len(sent))
            location, *_, received = self._states.get(job_id, [None, None])
            if location != "complete":
                yield f"workflow {job_id} is {location}, although it was sent {sent}"
                continue
            # A call that raised may have got through.
            expected = [v for v, is_sure in sent.items() if is_sure or v in received][:SIGNALS]
            if received != expected:
                yield f"workflow {job_id} received {received} of {sent}"

    def check_rate_holds(self):
        """By the server's clock, and so for each stretch between two of its steps."""
        stretches = defaultdict(list)
        for job_id, attempt in self._recorded.items():
            if not attempt.label.startswith("rated:"):
                continue
            if (started := self._states[job_id][2]) is None:
                yield f"{job_id} has no start"
            # A step may have come between its claim and its start.
            elif not any(0 <= attempt.start - at < CLAIM_SECONDS for at, _ in self._steps):
                stretches[sum(at < attempt.start for at, _ in self._steps)].append(started)
        for starts in map(sorted, stretches.values()):
            for first, last in zip(starts, starts[RATE_LIMIT:], strict=False):
                self._saw(last - first < 2000)
                if last - first < 1000:
                    yield f"{RATE_LIMIT + 1} rated jobs started within {last - first} ms"

    def check_each_live_window_ran_once_or_is_a_gap(self):
        for rule_id, every in (("tick", 500), ("tock", 1000)):
            labels = (
                a.label for a in self._recorded.values() if a.label.startswith(f"live:{rule_id}:")
            )
            ends = sorted(int(label.split(":")[2]) for label in labels)
            gaps = [
                (g.start.timestamp() * 1000, g.end.timestamp() * 1000)
                for g in self._app.rules.get(rule_id).gaps()
            ]
            if len(set(ends)) != len(ends) or not ends:
                yield f"{rule_id} has {len(ends)} runs of {len(set(ends))} windows"
            self._saw(len(ends))
            for end in range(ends[0], ends[-1], every) if ends else ():
                if (end in ends) == any(start < end <= stop for start, stop in gaps):
                    yield f"{rule_id} at {end} is neither run nor a gap, or both"

    def check_each_job_ran_on_code_that_it_fits(self):
        for attempt, *_ in self._jobs.values():
            if attempt.label.startswith("versioned:"):
                self._saw()
                if not attempt.label.endswith("/True"):
                    yield f"{attempt} ran without its new field"

    def check_no_key_leaks(self):
        self._saw()
        try:
            self._stored.audit()
        except AssertionError as error:
            yield f"the audit failed: {str(error)[:500]}"
        yield from (
            f"{name} is left"
            for name in ("unique", "dependencies", "pins")
            if self._stored.members(name)
        )
