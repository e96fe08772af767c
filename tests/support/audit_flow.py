"""The part of the audit that is about limits, keys, order, parents and steps."""

from collections import Counter, defaultdict

from msgspec.msgpack import Decoder

decode = Decoder(ext_hook=lambda code, data: (code, bytes(data))).decode

_BUCKET = (
    *("name", "concurrency", "starts", "period", "running", "started", "waiting", "in_line"),
    *("reserved", "reserved_until", "passed_over", "is_awaited"),
)
_BACKLOG = (
    *("held", "admitted", "reserved", "reserved_until"),
    *("is_served", "is_in_line", "due_at", "limit"),
)


def unpack_all(packed, count):
    """Lua packs several values without their array."""
    return decode(bytes([0x90 + count]) + packed)


def backlogs_of(job):
    """That of its lane and, if it has two limits, that of its value."""
    backlog = f"{job.bucket}\t{job.lane}"
    return [f"{backlog}\n", f"{backlog}\n{job.second_bucket}"] if job.second_bucket else [backlog]


class FlowAudit:
    def _unnamed(self, key, names):
        stored = self._keys[key].items()
        return {
            name: dict(zip(names, unpack_all(each, len(names)), strict=True))
            for name, each in stored
        }

    def check_the_pins(self):
        lists = self._under("pinned:").values()
        pins = Counter(i if isinstance(i, str) else i.decode() for ids in lists for i in ids)
        assert self._counts("pins") == pins and self._summary.get("pins", 0) == pins.total()
        assert set(self._keys["overdue"]) <= pins.keys() - self._unfinished.keys()

    def check_that_no_key_or_dependency_outlives_its_job(self):
        for field, entry in self._keys["unique"].items():
            holder, follow_up, kept_until = unpack_all(entry, 3)
            assert holder in self._unfinished or (
                kept_until and field in self._keys["unique:expiries"]
            )
            assert not follow_up or follow_up in self._unfinished
        parents = {*self._unfinished, *(name[:14] for name in self._items("children"))}
        assert {member[:14] for member in self._keys["dependencies"]} <= parents

    def check_the_limits(self):
        buckets = self._unnamed("limits:buckets", _BUCKET)
        backlogs = self._unnamed("limits:backlogs", _BACKLOG)
        permits, waiting, held, admitted = Counter(), Counter(), Counter(), Counter()
        for job in self._unfinished.values():
            if job.location == "limit":
                waiting[job.bucket] += 1
                (held if self._is_held(job) else admitted).update(backlogs_of(job))
            elif job.location == "running":
                permits.update(filter(None, [job.bucket, job.second_bucket]))

        def field(records, name):
            return Counter({key: record[name] for key, record in records.items()})

        assert field(buckets, "running") == permits, "a permit has leaked"
        assert field(buckets, "waiting") == waiting
        assert (field(backlogs, "held"), field(backlogs, "admitted")) == (held, admitted)
        in_line = {f"{key}\t{lane}" for key, line in self._under("line:").items() for lane in line}
        in_line |= {
            key + value for key, values in self._under("values:").items() for value in values
        }
        assert in_line == {key for key, backlog in backlogs.items() if backlog.get("is_in_line")}
        assert field(buckets, "in_line") == Counter(
            {k: len(v) for k, v in self._under("line:").items()}
        )
        timed = self._items("backlog")
        awaiting = {
            i.partition("\t")[2] for items in self._under("waiters:permit").values() for i in items
        }
        for key in held:
            if not key.endswith("\n"):
                assert key in in_line | timed | awaiting or admitted[key], "held for ever"
            elif self._keys[f"values:{key}"]:
                assert key in in_line | timed or admitted[key], "values are held for ever"

    def check_the_order(self):
        expected = defaultdict(set)
        for job in self._unfinished.values():
            if job.order:
                expected[job.order].add(job.id)
        sequences = self._under("order:")
        assert {name: set(ids) for name, ids in sequences.items()} == expected
        for ids in sequences.values():
            histories = [self._unfinished[job_id].history for job_id in ids]
            behind = [
                "order" in (h.get("waits_for"), *h.get("also_waits_for", ())) for h in histories
            ]
            assert behind == [False] + [True] * (len(ids) - 1), "a sequence is out of order"

    def check_the_steps(self):
        sizes = self._counts("step-bytes")
        assert self._summary.get("has_steps", False) == bool(self._keys["step-bytes"])
        for job_id, size in sizes.items():
            signals = self._keys[f"signals:{job_id}"]
            values = [value for name, value in signals.items() if name[0].isdigit()]
            assert len(values) == int(signals.get("count", 0))
            assert size == sum(map(len, [*self._keys[f"steps:{job_id}"], *values]))
        waiting = {
            i: job.history["wait"] for i, job in self._unfinished.items() if "wait" in job.history
        }
        assert {i for i, wait in waiting.items() if "ends_at" in wait} == self._items("wait")
        for job_id, wait in waiting.items():
            signals, name = self._keys[f"signals:{job_id}"], wait["name"]
            assert self._unfinished[job_id].location == "blocked"
            assert wait["kind"] == "sleep" or signals.get(f"sent\t{name}") == signals.get(
                f"taken\t{name}"
            )
