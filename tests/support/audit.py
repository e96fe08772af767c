"""Checks a namespace's keys: each has an owner, each job is where its state says and nowhere
else, and each count is right."""

from collections import Counter, defaultdict
from itertools import pairwise
from types import SimpleNamespace

from support.audit_flow import FlowAudit, backlogs_of, decode, unpack_all

ENDED = ("complete", "failed", "cancelled", "expired")
SINGLE_KEYS = {
    *("meta", "receipts", "agenda", "agenda:cursors", "stats:totals", "stats:periods"),
    *(
        "stats:trimmed",
        "stats:tasks",
        "failed-bytes",
        "tracebacks",
        "pins",
        "overdue",
        "step-bytes",
    ),
    *("jobs", "states", "errors", "payloads", "results", *(f"log:{each}" for each in ENDED)),
    *("expiries", "dependencies", "unique", "unique:expiries", "tasks", "owners", "leases"),
    *("lanes", "lanes:by-queue", "lanes:due", "lanes:ready", "lanes:retrying"),
    *("queues:paused", "queues:running", "wakeup:live", "wakeup:backfill"),
    *("limits", "limits:buckets", "limits:backlogs"),
    *("rules", "rules:states", "rules:index", "rules:gapped", "rules:failing", "rules:late"),
    *("rules:changed", "groups:stalled", "timetables:refused"),
    *("groups", "groups:running", "groups:paused", "groups:ended"),
    *("timetables", "timetables:expiries", "timetables:wanted", "faults"),
}


def queue_of(lane):
    return lane.partition(":")[2].partition("\t")[0]


def _job(job_id, record, state):
    _, extras, priority, queue, task, _ = decode(record)
    location, _, _, _, history, _ = decode(state) if state else [None] * 6
    extras, history = extras or {}, history or {}
    limit, run, kind = (
        history.get("limit") or extras.get("limit"),
        extras.get("run"),
        history.get("lane_kind"),
    )
    if kind in ("unknown", "large", "suspect", "quarantine"):
        kind = f"{kind}\t{task}"
    elif kind == "unfit":
        kind = f"{kind}\t{task}\t{history['misfit']['cause']}"
    elif limit:
        kind = "limited"
    return SimpleNamespace(
        id=job_id,
        queue=queue,
        location=location or ("limit" if limit else "lane"),
        lane=f"{priority - 201 * bool(run and run[3])}:{queue}" + (f"\t{kind}" if kind else ""),
        bucket=limit and f"{limit[0]}\t{limit[1]}",
        second_bucket=limit and limit[5:] and limit[5] and f"{limit[5][0]}\t{limit[5][1]}",
        order=history.get("order") or extras.get("order"),
        history=history,
        run=run,
    )


class Audit(FlowAudit):
    """`contents` is from Namespace.contents."""

    def __init__(self, contents):
        self._names, self._keys = set(contents), defaultdict(dict, contents)
        self.logged = [
            job_id
            for status in ENDED
            for entry in self._keys[f"log:{status}"]
            for job_id in unpack_all(entry, 3)[2]
        ]

    def run(self):
        keys = self._keys
        self._summary = decode(keys["meta"].get("summary", b"\x80")) or {}
        states = keys["states"]
        self._ended = {i: s for i, state in states.items() if (s := decode(state)[0]) in ENDED}
        self._unfinished = {
            i: _job(i, record, states.get(i))
            for i, record in keys["jobs"].items()
            if i not in self._ended
        }
        for name in dir(self):
            if name.startswith("check_"):
                getattr(self, name)()

    def _under(self, prefix):
        """The keys whose names begin so, by the rest of their names."""
        return {n.removeprefix(prefix): self._keys[n] for n in self._names if n.startswith(prefix)}

    def _decoded(self, key):
        return {name: decode(packed) for name, packed in self._keys[key].items()}

    def _counts(self, key):
        return Counter({name: int(count) for name, count in self._keys[key].items()})

    def _items(self, kind):
        return {i.partition("\t")[2] for i in self._keys["agenda"] if i.startswith(f"{kind}\t")}

    def check_that_no_script_has_failed(self):
        assert not self._decoded("faults")

    def check_that_every_key_has_an_owner(self):
        keys, lanes = self._keys, self._keys["lanes"]
        queues = set(map(queue_of, lanes))
        groups = {*keys["groups"], *self._items("unfinished_start"), *self._items("pass")}
        failed = (job_id for job_id, status in self._ended.items() if status != "complete")
        owners = {
            ("due:{}", "ready:{}", "tombstones:{}"): lanes,
            ("blocked:{}", "lanes:ready:{}", "wakeup:live:{}", "wakeup:backfill:{}"): queues,
            ("worker:{}", "worker:{}:jobs", "worker:{}:tasks"): keys["leases"],
            ("worker:{}:manifest", "worker:{}:cancels", "worker:{}:wakeup"): keys["leases"],
            ("worker:{}:misfits",): keys["leases"],
            ("removed:{}:jobs", "removed:{}:manifest"): self._items("recovery"),
            ("group:{}", "group:{}:ranges", "group:{}:next", "group:{}:followers"): groups,
            ("group:{}:failed", "group:{}:redo", "group:{}:rules"): groups,
            ("gaps:{}", "manual:{}", "backfilling:{}", "reading:{}"): keys["rules"],
            ("covered:{}", "origins:{}", "failures:{}"): keys["rules"],
            ("changes:{}", "waiters:changes"): keys["rules:changed"],
            ("readers:{}", "tagged:{}"): {*self._under("readers:"), *self._under("tagged:")},
            ("waiters:rule\t{}",): keys["rules"],
            ("waiters:timetable\t{}",): {*keys["timetables:wanted"], *self._items("timetable")},
            ("waiters:{}",): self._items("event"),
            ("starts:{}", "line:{}"): keys["limits:buckets"],
            ("failed:{}",): keys["failed-bytes"],
            ("pinned:{}",): {*self._unfinished, *self._items("pins"), *failed},
            ("held:{}", "values:{}"): keys["limits:backlogs"],
            ("waiters:permit\t{}",): keys["limits:buckets"],
            ("steps:{}", "signals:{}"): keys["step-bytes"],
            ("order:{}",): {job.order for job in self._unfinished.values()},
        }
        owned = {form.format(n) for forms, names in owners.items() for form in forms for n in names}
        restricted = {name for name in self._names if name.startswith("restricted:")}
        assert not self._names - SINGLE_KEYS - owned - restricted
        assert keys["agenda:cursors"].keys() <= keys["agenda"].keys()

    def check_that_all_about_a_job_goes_with_it(self):
        for key in ("states", "errors", "payloads", "results", "step-bytes"):
            assert self._keys[key].keys() <= self._keys["jobs"].keys(), key
        assert self._ended.keys() <= {*self.logged, *self._keys["overdue"]}, (
            "an ended job would never be trimmed"
        )
        assert self._keys["expiries"].keys() <= self._unfinished.keys()

    def check_that_each_job_is_where_its_state_says(self):
        found = defaultdict(Counter)
        for kind in ("due", "ready"):
            for lane, ids in self._under(f"{kind}:").items():
                found[f"lane {lane}"].update(list(ids))
        for lane in self._under("tombstones:"):
            tombstones = self._counts(f"tombstones:{lane}")
            assert tombstones.pop("all") == tombstones.total()
            found[f"lane {lane}"].subtract(tombstones)
        for kind in ("blocked", "held"):
            for name, ids in self._under(f"{kind}:").items():
                found[f"{kind} {name}"].update(list(ids))
        for name, ids in (self._under("worker:") | self._under("removed:")).items():
            owner, _, part = name.partition(":")
            if cursor := self._keys["agenda:cursors"].get(f"recovery\t{owner}"):
                owner = decode(cursor)["worker_id"]
            if part == "jobs":
                found[f"worker {owner}"].update(ids)

        expected = defaultdict(Counter)
        for job in self._unfinished.values():
            for place in self._places_of(job):
                expected[place][job.id] = 1
        for place in found.keys() | expected.keys():
            assert found[place] == expected[place], place

    def _is_held(self, job):
        return job.id in self._keys[f"held:{backlogs_of(job)[-1]}"]

    def _places_of(self, job):
        if job.location == "running":
            return [f"worker {job.history['worker']}"]
        assert (job.location == "blocked") == ("blockers" in job.history)
        if job.location == "blocked":
            return [f"blocked {job.queue}"]
        if job.location == "limit" and self._is_held(job):
            return [f"held {backlogs_of(job)[-1]}", f"blocked {job.queue}"]
        return [f"lane {job.lane}"]

    def check_that_workers_can_find_every_lane(self):
        keys, paused = self._keys, self._keys["queues:paused"]
        assert set(keys["lanes:by-queue"]) == {
            f"{queue_of(lane)}\t{lane}" for lane in keys["lanes"]
        }
        for lane, ids in self._under("due:").items():
            assert self._summary["jobs_due_at"] <= keys["lanes:due"][lane]
            assert keys["lanes:due"][lane] <= max(min(ids.values()), *keys["lanes:due"].values())
        # A listed lane may have run dry.
        listed = {lane for each in self._under("restricted:lanes:").values() for lane in each}
        listed |= {
            *keys["lanes:ready"],
            *(lane for lane, ids in self._under("ready:").items() if ids),
        }
        assert listed <= keys["lanes"].keys()
        expected = defaultdict(set)
        for lane in listed:
            kind, _, task = lane.partition("\t")[2].partition("\t")
            for scope in ("", queue_of(lane)) if queue_of(lane) not in paused else ():
                if task:
                    expected[f"restricted:lanes:{kind}\t{scope}\t{task}"].add(lane)
                    expected[f"restricted:tasks:{kind}\t{scope}"].add(task)
                else:
                    expected[f"lanes:ready:{scope}" if scope else "lanes:ready"].add(lane)
        indexes = (n for n in self._names if n.startswith(("lanes:ready", "restricted:")))
        assert self._items("queue") or {name: set(keys[name]) for name in indexes} == expected

    def check_the_counts(self):
        keys, summary, jobs = self._keys, self._summary, self._unfinished.values()
        assert self._counts("queues:running") == Counter(
            job.queue for job in jobs if job.location == "running"
        )
        assert self._counts("lanes:retrying") == Counter(
            job.lane for job in jobs if job.history.get("is_retrying")
        )
        restricted = self._under("restricted:lanes:").values()
        assert summary.get("restricted_lanes", 0) == len(
            {lane for each in restricted for lane in each}
        )
        tombstones = sum(int(each["all"]) for each in self._under("tombstones:").values())
        assert summary.get("tombstones", 0) == tombstones
        assert summary.get("agenda_due_at") == min(keys["agenda"].values(), default=None)
        assert summary.get("has_paused_queues", False) == bool(keys["queues:paused"])
        assert summary.get("wants_timetables", False) == bool(keys["timetables:wanted"])

    def check_the_bytes_of_ended_jobs(self):
        keys, summary = self._keys, self._summary
        by_task, failed = Counter(), defaultdict(set)
        finished = sum(unpack_all(entry, 3)[1] for entry in keys["log:complete"])
        own_entries = [
            i for i, s in self._ended.items() if s != "complete" and i not in keys["overdue"]
        ]
        for job_id in own_entries:
            size, task = (
                decode(keys["states"][job_id])[4]["logged"]["bytes"],
                decode(keys["jobs"][job_id])[4],
            )
            if self._ended[job_id] == "failed":
                by_task[task] += size
                failed[task].add(job_id)
            else:
                finished += size
        assert len(own_entries) == sum(len(keys[f"log:{status}"]) for status in ENDED[1:])
        assert (summary.get("finished_bytes", 0), summary.get("failed_bytes", 0)) == (
            finished,
            by_task.total(),
        )
        assert keys["failed-bytes"] == by_task
        assert {task: set(ids) for task, ids in self._under("failed:").items()} == failed
        assert summary.get("failed_jobs", 0) == sum(map(len, failed.values()))

    def check_that_rules_and_groups_know_their_runs(self):
        listed = {job_id for ids in self._under("manual:").values() for job_id in ids}
        for state in self._decoded("rules:states").values():
            listed |= {run["job_id"] for run in state["live_runs"]}
        for name in self._under("group:"):
            if ":" not in name:
                fields = dict(self._keys[f"group:{name}"])
                head = decode(fields.pop("group"))
                backfills = [unpack_all(packed, 2)[0] for packed in fields.values()]
                runs = [run["job_id"] for each in backfills for run in each["open_runs"]]
                assert head["open_runs"] == len(runs)
                listed.update(runs)
        assert listed <= self._unfinished.keys(), "a rule or a group waits for a run that has ended"
        for job in self._unfinished.values():
            assert job.id in listed or job.history.get("waits_for") not in ("rule", "group")

    def check_the_indexes_of_rules(self):
        keys, expected = self._keys, defaultdict(set)
        for rule_id, (fields, _params) in self._decoded("rules").items():
            expected["rules:index"].add(rule_id)
            for prefix, names in (("readers:", "after"), ("tagged:", "tags")):
                for name in fields.get(names, ()):
                    expected[prefix + name].add(rule_id)
        indexes = (n for n in self._names if n.startswith(("rules:index", "readers:", "tagged:")))
        assert {name: set(keys[name]) for name in indexes} == expected
        assert (
            set(keys["rules:gapped"]) == self._under("gaps:").keys() >= keys["rules:failing"].keys()
        )
        assert set(keys["rules:changed"]) == self._under("changes:").keys()
        states = self._decoded("rules:states").items()
        assert keys["rules:late"] == {
            i: state["late_at"] for i, state in states if "late_at" in state
        }
        assert set(keys["groups:stalled"]) <= set(keys["groups:running"])
        for ids in self._under("reading:").values():
            assert ids.keys() <= self._unfinished.keys()

    def _spans(self, key):
        members = ((m.encode(errors="surrogateescape"), end) for m, end in self._keys[key].items())
        spans = [(*unpack_all(member, 2), end) for member, end in members]
        return sorted((start, end, value) for start, value, end in spans)

    def check_that_no_time_is_both_covered_and_a_gap(self):
        for rule_id in self._keys["rules"]:
            covered = self._spans(f"covered:{rule_id}")
            spans = sorted(covered + self._spans(f"gaps:{rule_id}"), key=lambda span: span[0])
            assert all(start < end for start, end, _ in spans)
            for before, after in pairwise(spans):
                assert before[1] < after[0] or (before[1] == after[0] and before[2] != after[2])
