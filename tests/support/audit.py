"""Checks that all a namespace stores has an owner, and that each job is in exactly one place."""

from collections import Counter

from msgspec.msgpack import decode

SINGLE_KEYS = {
    *("meta", "receipts", "agenda", "jobs", "states", "errors", "payloads", "results", "expiries"),
    *("log:complete", "log:failed", "log:cancelled", "log:expired"),
    *("links", "unique", "unique:expiries", "buckets", "tasks", "limits", "leases"),
    *("lanes", "lanes:due", "lanes:ready", "lanes:held", "queues:paused"),
    *("bell:live", "bell:backfill", "groups", "groups:open", "groups:ended"),
    *("rules", "rules:states", "rules:index", "rules:gapped"),
    *("pages", "pages:expiries", "pages:wanted", "stats:totals", "stats:periods"),
}


def unpack_all(packed, count):
    """Lua packs several values without their array."""
    return decode(bytes([0x90 + count]) + packed)


class Namespace:
    def __init__(self, client, name):
        self.client, self.prefix = client, f"duetime:{{{name}}}:"

    def names(self):
        found = self.client.scan_iter(f"{self.prefix}*", count=1000)
        return {key.decode().removeprefix(self.prefix) for key in found}

    def members(self, key):
        key = self.prefix + key
        read = {
            b"hash": self.client.hkeys,
            b"set": self.client.smembers,
            b"zset": lambda key: self.client.zrange(key, 0, -1),
            b"stream": lambda key: [next(iter(e.values())) for _, e in self.client.xrange(key)],
            b"list": lambda key: self.client.lrange(key, 0, -1),
            b"string": lambda key: [b""],
            b"none": lambda key: [],
        }[self.client.type(key)]
        return [member.decode(errors="replace") for member in read(key)]

    def sizes(self):
        return {key: len(self.members(key)) for key in self.names()}

    def values(self, key):
        return {k.decode(): v for k, v in self.client.hgetall(self.prefix + key).items()}

    def snapshot(self):
        return {key: self.client.dump(self.prefix + key) for key in self.names()}

    def roll_back(self, snapshot):
        """Loses the writes since the snapshot, as a failover does."""
        for key in self.names():
            self.client.unlink(self.prefix + key)
        for key, dumped in snapshot.items():
            self.client.restore(self.prefix + key, 0, dumped)

    def end_lease(self, worker_id):
        """The next upkeep gives the worker up, however long the server has been silent."""
        if self.client.zadd(self.prefix + "leases", {worker_id: 0}, xx=True, ch=True):
            self.client.hset(f"{self.prefix}worker:{worker_id}", "spared", 100)

    def audit(self):
        keys = self.names()
        assert not self._unowned(keys)
        assert all(self.client.ttl(self.prefix + key) == -1 for key in keys)

        jobs = set(self.members("jobs"))
        for key in ("states", "errors", "payloads", "results", "expiries"):
            assert set(self.members(key)) <= jobs, key
        ended = {i for i, state in self.values("states").items() if decode(state)[0] != "open"}
        assert ended <= set(self.logged()), "an ended job would never be trimmed"
        assert not ended & set(self.members("expiries"))
        assert self._places(keys) == Counter(jobs - ended)
        self._audit_waiting(keys, jobs - ended)

    def _audit_waiting(self, keys, unfinished):
        """No key, link or permit outlives its job."""
        for field, entry in self.values("unique").items():
            holder, follow_up, kept_until = unpack_all(entry, 3)
            assert holder in unfinished or (kept_until and field in self.members("unique:expiries"))
            assert not follow_up or follow_up in unfinished
        is_telling = any(item.startswith("links") for item in self.members("agenda"))
        assert is_telling or {link[:14] for link in self.members("links")} <= unfinished

        holders = self._places(k for k in keys if k.endswith(":claims") or "\tsuspect\t" in k)
        permits = Counter(map(self._bucket_of, holders))
        for name, bucket in self.values("buckets").items():
            running, _started, gates, *_ = unpack_all(bucket, 7)
            assert running == permits[name], "a permit has leaked"
            for lane, (let_in, held, *_) in (gates or {}).items():
                assert held == len(self.members(f"pen:{name}\t{lane}"))
                assert 0 <= let_in <= len(self.members(f"ready:{lane}"))

    def _bucket_of(self, job_id):
        extras = decode(self.client.hget(self.prefix + "jobs", job_id))[1] or {}
        state = self.client.hget(self.prefix + "states", job_id)
        limit = ((state and decode(state)[4]) or {}).get("limit") or extras.get("limit")
        return limit and f"{limit[0]}\t{limit[1]}"

    def _unowned(self, keys):
        lanes, workers = set(self.members("lanes")), set(self.members("leases"))
        queues = {lane.partition(":")[2].partition("\t")[0] for lane in lanes}
        groups = {*self.members("groups:open"), *self.members("groups:ended")}
        owned = set(SINGLE_KEYS)
        owned |= {
            f"{kind}:{lane}" for lane in lanes for kind in ("due", "ready", "void", "retrying")
        }
        owned |= {
            f"{kind}:{q}" for q in queues for kind in ("lanes:ready", "bell:live", "bell:backfill")
        }
        parts = ("", ":claims", ":tasks", ":rules", ":cancels", ":bell")
        owned |= {f"worker:{worker}{part}" for worker in workers for part in parts}
        parts = ("", ":ranges", ":next", ":failed", ":redo")
        owned |= {f"group:{group}{part}" for group in groups for part in parts}
        owned |= {f"blocked:{queue}" for queue in queues}
        parts = ("gaps:", "backfilling:", "waiters:rule\t")
        owned |= {part + rule for rule in self.members("rules") for part in parts}
        owned |= {f"waiters:page\t{page}" for page in self.members("pages:wanted")}
        owned |= {f"waiters:{item[5:]}" for item in self.members("agenda")}
        for name, bucket in self.values("buckets").items():
            owned |= {
                f"starts:{name}",
                *(f"pen:{name}\t{lane}" for lane in unpack_all(bucket, 7)[2]),
            }
        return keys - owned

    def logged(self):
        statuses = ("complete", "failed", "cancelled", "expired")
        logs = [self.client.xrange(f"{self.prefix}log:{status}") for status in statuses]
        return [i for log in logs for _, entry in log for i in unpack_all(entry[b"e"], 3)[2]]

    def _places(self, keys):
        places = Counter()
        for key in keys:
            if key.startswith(("due:", "ready:", "blocked:")) or key.endswith(":claims"):
                places.update(self.members(key))
            elif key.startswith("void:"):
                places.subtract({i: int(n) for i, n in self.values(key).items() if i != "all"})
        return Counter({job: count for job, count in places.items() if count})
