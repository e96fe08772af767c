"""Checks that all a namespace stores has an owner, and that each job is in exactly one place."""

from collections import Counter

from msgspec.msgpack import decode

SINGLE_KEYS = {
    *("meta", "receipts", "jobs", "states", "errors", "payloads", "expiries", "rules", "leases"),
    *("log:finished", "log:failed", "lanes", "lanes:due", "lanes:ready", "lanes:held"),
    *("bell:live", "bell:backfill", "groups:open", "groups:ended"),
}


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
            b"none": lambda key: [],
        }[self.client.type(key)]
        return [member.decode(errors="replace") for member in read(key)]

    def sizes(self):
        return {key: len(self.members(key)) for key in self.names()}

    def values(self, key):
        return {k.decode(): v for k, v in self.client.hgetall(self.prefix + key).items()}

    def audit(self):
        keys = self.names()
        assert not self._unowned(keys)
        assert all(self.client.ttl(self.prefix + key) == -1 for key in keys)

        jobs = set(self.members("jobs"))
        for key in ("states", "errors", "payloads", "expiries"):
            assert set(self.members(key)) <= jobs, key
        ended = {i for i, state in self.values("states").items() if decode(state)[0] != "open"}
        assert ended <= self._logged(), "an ended job would never be trimmed"
        assert not ended & set(self.members("expiries"))
        assert self._places(keys) == Counter(jobs - ended)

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
        parts = ("", ":claims", ":tasks", ":cancels", ":bell")
        owned |= {f"worker:{worker}{part}" for worker in workers for part in parts}
        owned |= {f"group:{group}{part}" for group in groups for part in ("", ":next", ":failures")}
        return keys - owned

    def _logged(self):
        logs = [self.client.xrange(f"{self.prefix}log:{log}") for log in ("finished", "failed")]
        return {i for log in logs for _, entry in log for i in decode(entry[b"ids"])}

    def _places(self, keys):
        places = Counter()
        for key in keys:
            if key.startswith(("due:", "ready:")) or key.endswith(":claims"):
                places.update(self.members(key))
            elif key.startswith("void:"):
                places.subtract({i: int(n) for i, n in self.values(key).items() if i != "all"})
        return Counter({job: count for job, count in places.items() if count})
