"""Makes a dump with every kind of record, in a form that any server version can load."""

import base64
import gzip
import json
import tempfile
from decimal import Decimal
from pathlib import Path

from duetime import App, Limit, Run
from duetime._model.instants import instant_millis
from duetime._store.clock import set_clock
from duetime._store.exchange import Outcome
from support.by_hand import HandWorker
from support.server import Server

DATA = Path(__file__).parent.parent / "data"
NAMESPACE = "stored"


def declare(app, ran):
    """The tasks and rules of the dump. They add to `ran` what they are given."""

    @app.task(name="alert")
    def alert(job_id: str) -> None: ...

    @app.task(name="echo", on_failure=alert)
    def echo(label: str, price: Decimal = Decimal(0), padding: str = "") -> str:
        ran.append((label, price))
        return label + padding

    @app.task(name="limited", limit=Limit(concurrency=1, rate="5/h", per="label"))
    def limited(label: str) -> None:
        ran.append((label, None))

    @app.task(name="window")
    def window(run: Run, tenant: int = 0) -> None:
        ran.append((run.rule_id, run.window_end.isoformat(), tenant))

    app.rule(id="hourly", name="hourly", every="1h")(window.__wrapped__)
    app.rule(id="daily", name="daily", cron="@daily", tz="Europe/Berlin", after="hourly")(
        window.__wrapped__
    )
    return echo, limited, window


def fill(app):
    """Returns the ids of what it made, by name."""

    def move_clock(time):
        app._core.store.run(set_clock(instant_millis(f"2027-01-04T{time}Z", "time")))

    move_clock("00:30")
    (echo, limited, window), worker = declare(app, []), HandWorker(app)
    names = ("complete", "failed", "retrying", "returned")
    jobs = {
        name: echo.using(key=name, key_ttl="1d").enqueue(name, price=Decimal("0.10"))
        for name in names
    }
    jobs["large result"] = echo.enqueue("large result", padding="x" * 17_000)
    jobs["unknown"] = app.enqueue("later")
    worker.exchange()
    problem = ("ValueError", "boom", "Traceback")
    outcomes = [
        Outcome(jobs["failed"].id, "fail", problem),
        Outcome(jobs["retrying"].id, "retry", problem, "d", 86_400_000),
        Outcome(jobs["returned"].id, "release"),
        Outcome(jobs["unknown"].id, "park"),
        Outcome(jobs["large result"].id, "decline"),
    ]
    worker.exchange(0, outcomes=outcomes)
    worker.exchange(0, complete=[jobs["complete"].id])
    app.queues.pause("default")
    jobs["large result"] = echo.using(queue="large").enqueue("large", padding="x" * 17_000)
    worker.leave()
    app.worker(queues=["large"]).run(until_idle=True)

    worker = HandWorker(app, queues=["other"])
    other = echo.using(queue="other")
    jobs["running"] = other.using(key="busy").enqueue("running")
    jobs["limited"], jobs["held"] = (limited.using(queue="other").enqueue("a") for _ in range(2))
    app.rules.put(
        "tenant", task=window, every="1h", params={"tenant": 7}, queue="other", live=False
    )
    ranges = [
        {"start": "2020-01-01T00:00Z", "end": "2020-01-01T03:00Z"},
        {"start": "2020-02-01T00:00Z"},
    ]
    group = app.backfills.start([{"rule_id": "tenant", "ranges": ranges}], mode="serial")
    [first] = [job_id for job_id, record in worker.exchange().items() if record.task == "window"]
    worker.fail(*worker.exchange(complete=[first]))
    jobs["follow-up"] = other.using(key="busy", replace=True).enqueue("follow-up")
    jobs["child"] = echo.using(after=jobs["running"], meta={"k": "v"}).enqueue("child")
    jobs["scheduled"] = echo.using(delay="1d", expires="1h", priority=5).enqueue("scheduled")
    jobs["expired"], jobs["cancelled"] = (
        echo.using(expires=1).enqueue("expired"),
        echo.enqueue("cancelled"),
    )
    jobs["cancelled"].cancel()
    move_clock("00:31")
    worker.exchange(0)
    app.rules.put("paused", task=window, every="1m").pause()
    move_clock("00:40")
    worker.exchange(0)
    return {name: job.id for name, job in jobs.items()} | {"group": group.id}


def as_commands(client):
    for key in sorted(client.keys()):
        kind = client.type(key)
        if kind == b"stream":
            yield [b"XGROUP", b"CREATE", key, b"executors", b"0", b"MKSTREAM"]
            for entry_id, fields in client.xrange(key):
                yield [b"XADD", key, entry_id, *next(iter(fields.items()))]
        elif kind == b"zset":
            pairs = client.zrange(key, 0, -1, withscores=True)
            yield [
                b"ZADD",
                key,
                *(word for member, score in pairs for word in (b"%d" % score, member)),
            ]
        elif kind == b"hash":
            yield [b"HSET", key, *(word for pair in client.hgetall(key).items() for word in pair)]
        elif kind == b"string":
            yield [b"SET", key, client.get(key)]
        else:
            members = sorted(client.smembers(key)) if kind == b"set" else client.lrange(key, 0, -1)
            yield [b"SADD" if kind == b"set" else b"RPUSH", key, *members]


def load(client, path):
    raw = path.read_bytes()
    dump = json.loads(gzip.decompress(raw) if path.suffix == ".gz" else raw)
    for command, key, *words in dump["commands"]:
        client.execute_command(command, key, *map(base64.b64decode, words))
    return dump["ids"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder))
        try:
            ids = fill(App(server.url, namespace=NAMESPACE))
            version = server.client.hget(f"duetime:{{{NAMESPACE}}}:meta", "format").decode()
            lines = [
                json.dumps(
                    [
                        name.decode(),
                        key.decode(),
                        *(base64.b64encode(word).decode() for word in words),
                    ]
                )
                for name, key, *words in as_commands(server.client)
            ]
        finally:
            server.kill()
    commands = ",\n".join(lines)
    (DATA / f"format-{version}.json").write_text(
        f'{{"ids": {json.dumps(ids)},\n"commands": [\n{commands}\n]}}\n'
    )


if __name__ == "__main__":
    main()
