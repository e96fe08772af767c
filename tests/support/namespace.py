"""What a namespace stores, read past the product."""

from itertools import chain

from support.audit import Audit

# Scripts, since a worker may be writing.
_SNAPSHOT = """local dumps = {}
for at, key in ipairs(redis.call("KEYS", KEYS[1] .. "*")) do
  dumps[at] = { key, redis.call("DUMP", key) }
end
return dumps"""
_ROLL_BACK = """
for _, key in ipairs(redis.call("KEYS", KEYS[1] .. "*")) do redis.call("DEL", key) end
for at = 1, #ARGV, 2 do redis.call("RESTORE", ARGV[at], 0, ARGV[at + 1]) end"""

_READS = {
    b"hash": lambda client, key: client.hgetall(key),
    b"set": lambda client, key: client.smembers(key),
    b"zset": lambda client, key: client.zrange(key, 0, -1, withscores=True),
    b"stream": lambda client, key: client.xrange(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"string": lambda client, key: client.get(key),
    b"none": lambda client, key: client.exists(key),  # it may have been made since
}


def _text(raw):
    return raw.decode(errors="surrogateescape")


def _tidy(kind, reply):
    """A hash or a sorted set becomes a dict by text, and the others a list."""
    if kind in (b"hash", b"zset"):
        return {_text(name): value for name, value in dict(reply).items()}
    if kind == b"none":
        return []
    if kind == b"stream":
        return [_text(each[b"j"]) if b"j" in each else each[b"e"] for _, each in reply]
    return [reply] if kind == b"string" else [*map(_text, reply)] if kind == b"set" else reply


class Namespace:
    def __init__(self, client, name):
        self.client, self.prefix = client, f"duetime:{{{name}}}:"

    def names(self):
        return {
            key.decode().removeprefix(self.prefix) for key in self.client.keys(f"{self.prefix}*")
        }

    def _each(self, names, ask):
        pipeline = self.client.pipeline(transaction=False)
        for name in names:
            ask(pipeline, self.prefix + name)
        return dict(zip(names, pipeline.execute(), strict=True))

    def contents(self, names=None):
        names = list(self.names() if names is None else names)
        kinds = self._each(names, lambda client, key: client.type(key))
        replies = self._each(
            names, lambda client, key: _READS[kinds[key.removeprefix(self.prefix)]](client, key)
        )
        return {name: _tidy(kinds[name], reply) for name, reply in replies.items()}

    def members(self, name):
        return list(self.contents([name])[name])

    def sizes(self):
        return {name: len(members) for name, members in self.contents().items()}

    def audit(self):
        contents = self.contents()
        assert set(self._each(list(contents), lambda client, key: client.ttl(key)).values()) <= {-1}
        Audit(contents).run()

    def logged(self):
        return Audit(self.contents(name for name in self.names() if name.startswith("log:"))).logged

    def snapshot(self):
        return dict(self.client.eval(_SNAPSHOT, 1, self.prefix))

    def roll_back(self, snapshot):
        """Loses the writes since the snapshot, as a failover does."""
        self.client.eval(_ROLL_BACK, 1, self.prefix, *chain(*snapshot.items()))

    def end_lease(self, worker_id):
        """The next upkeep gives the worker up, however long the server has been silent."""
        if self.client.zadd(self.prefix + "leases", {worker_id: 0}, xx=True, ch=True):
            self.client.hset(f"{self.prefix}worker:{worker_id}", "spared", 100)
