import asyncio
import os
import signal
import socket
import threading

import pytest

from duetime import DuetimeError, ServerUnavailable
from duetime._store import exchange
from support.by_hand import HandWorker
from support.deployments import is_in_sync
from support.server import Server
from support.waiting import wait_for_status, wait_until


def be_a_replica(server, nobody):
    server.client.replicaof(*nobody.getsockname())
    return lambda: server.client.replicaof("NO", "ONE")


def lack_replicas(server, _nobody):
    server.client.config_set("min-replicas-to-write", 1)
    return lambda: server.client.config_set("min-replicas-to-write", 0)


def fail_to_save(server, _nobody):
    (server.folder / "dump.rdb").mkdir()
    server.client.config_set("save", "3600 1")
    server.client.bgsave()
    wait_until(lambda: server.client.info("persistence")["rdb_last_bgsave_status"] == "err")
    return lambda: server.client.config_set("save", "")


@pytest.mark.own_server
@pytest.mark.parametrize(
    ("refuse", "code"),
    [(be_a_replica, "READONLY"), (lack_replicas, "NOREPLICAS"), (fail_to_save, "MISCONF")],
)
def test_a_server_that_refuses_writes(make_app, server, working, caplog, refuse, code):
    app, may_end = make_app(request_timeout="1s"), threading.Event()
    task = app.task(name="t")(lambda: may_end.wait(30))
    with working(app), socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        running = task.enqueue()
        wait_for_status(running, "running")
        mend = refuse(server, nobody)
        may_end.set()
        for enqueue in (task.enqueue, lambda: asyncio.run(task.aenqueue())):
            with pytest.raises(ServerUnavailable, match=code):
                enqueue()
        wait_until(lambda: "Lost the connection" in caplog.text)
        mend()
        assert task.enqueue().result(30)
    assert [job.attempts for job in app.jobs.list()] == [1, 1]
    assert (caplog.text.count("Lost the connection"), caplog.text.count("Reconnected")) == (1, 1)


SLOW_TO_LOAD = ("--key-load-delay", "2000", "--loading-process-events-interval-bytes", "1024")


@pytest.mark.own_server(*SLOW_TO_LOAD, "--rdbcompression", "no")
def test_a_call_waits_out_a_server_that_is_loading(make_app, server):
    app = make_app(request_timeout=30)
    before = app.enqueue("t")
    server.client.mset({f"filler-{n}": "x" * 2000 for n in range(500)})
    server.client.save()
    server.kill()
    starting = threading.Thread(target=server.start)
    starting.start()
    after = app.enqueue("t")
    starting.join()
    assert [job.id for job in app.jobs.list()] == [after.id, before.id]
    assert server.client.info("errorstats")["errorstat_LOADING"]["count"] > 0


@pytest.mark.own_server("--maxmemory", "8mb", "--maxmemory-policy", "noeviction")
def test_a_full_server_refuses_new_jobs_and_workers_still_drain_it(app):
    task, jobs = app.task(name="t")(lambda data: None), []
    with pytest.raises(ServerUnavailable, match="Redis is full"):
        jobs += (task.enqueue(bytes(10_000)) for _ in range(2000))
    assert app.queues.list()[0].ready == len(jobs) > 300
    app.worker().run(until_idle=True)
    assert (jobs[-1].info().status, task.enqueue(bytes(10_000)).info().status) == (
        "complete",
        "ready",
    )


@pytest.mark.own_server("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
def test_a_server_that_may_evict_jobs_is_refused(app, make_app, server, cli, stored):
    for use in (lambda: app.enqueue("t"), lambda: asyncio.run(app.aenqueue("t")), app.worker().run):
        with pytest.raises(DuetimeError, match=r"allkeys-lru.*noeviction.*allow_eviction"):
            use()
    assert stored.names() == set()
    doctor = cli("doctor")
    assert doctor.returncode == 1
    assert (
        "Fix: Set maxmemory-policy to noeviction" in doctor.stdout
        and "Fix: Set appendonly" in doctor.stdout
    )
    assert make_app(allow_eviction=True).enqueue("t").info().status == "ready"
    server.client.config_set("maxmemory-policy", "volatile-lru")
    assert app.enqueue("t").info().status == "ready"


@pytest.mark.own_server("--timeout", "1")
def test_connections_that_the_server_closes_when_idle(app, server):
    task = app.task(name="t")(lambda: 1)
    task.enqueue()
    wait_until(lambda: len(server.client.client_list()) == 1)
    task.enqueue()
    assert app.queues.list()[0].ready == 2


@pytest.mark.own_server
def test_replicas_must_confirm_an_enqueue(make_app, server, tmp_path):
    app = make_app(replicas=1, request_timeout="1s")
    task = app.task(name="t")(lambda: 1)
    assert {check.name: check.status for check in app.doctor()}["replication"] == "error"
    with pytest.raises(ServerUnavailable, match="only 0 of 1 replicas"):
        task.enqueue()
    replica = Server(tmp_path / "replica", "--replicaof", "127.0.0.1", str(server.port))
    try:
        wait_until(lambda: is_in_sync(replica))
        job = make_app(replicas=1, request_timeout=30).enqueue("t")
        assert make_app(replica.url).jobs.get(job.id).info().status == "ready"
        replica.process.send_signal(signal.SIGSTOP)
        for enqueue in (task.enqueue, lambda: asyncio.run(task.aenqueue())):
            with pytest.raises(ServerUnavailable, match=r"outcome is unknown"):
                enqueue()
        assert app.queues.list()[0].ready == 4
    finally:
        replica.kill()


@pytest.mark.own_server("--hz", "1")
def test_a_wait_that_the_server_ends_late_is_blamed_on_the_replicas(make_app):
    task = make_app(replicas=1, request_timeout="1s").task(name="t")(lambda: 1)
    for enqueue in (task.enqueue, lambda: asyncio.run(task.aenqueue())):
        with pytest.raises(ServerUnavailable, match=r"only 0 of 1 replicas.*outcome is unknown"):
            enqueue()


@pytest.mark.own_server
def test_when_the_server_loses_its_last_writes_running_jobs_go_on(app, server, working):
    starts, may_end = [], threading.Event()
    task = app.task(name="t")(
        lambda label: starts.append(label) or label == "done" or may_end.wait(30)
    )
    with working(app):
        wait_for_status(claimed_before := task.enqueue("claimed before"), "running")
        app.queues.pause("default")
        done, claimed_after = task.enqueue("done"), task.enqueue("claimed after")
        server.client.save()
        app.queues.resume("default")
        wait_for_status(done, "complete")
        wait_for_status(claimed_after, "running")
        server.kill()
        assert server.start()
        wait_for_status(claimed_after, "running")
        app.queues.resume("default")
        may_end.set()
        assert all(job.result(30) for job in (claimed_before, done, claimed_after))
    assert sorted(starts) == ["claimed after", "claimed before", "done", "done"]


@pytest.mark.parametrize("step", [3_600_000, -3_600_000])
def test_a_step_of_the_servers_clock_costs_no_lease_and_saves_no_dead_worker(
    app, server, stored, unsupervised, ledger, step
):
    alive, victim = unsupervised(lease="2s", queues=["a"]), unsupervised(lease="2s", queues=["b"])
    kept, recovered = (app.enqueue("sample.gated", [queue], queue=queue) for queue in "ab")
    wait_until(lambda: len(ledger.labels("start")) == 2)
    victim.kill()
    server.client.hset(stored.prefix + "meta", "skew", step)
    wait_until(lambda: recovered.info().errors)
    ledger.open_gate()
    assert (kept.result(30), kept.info().errors) == (alive.pid, [])
    assert app.enqueue("sample.mark", [1], queue="a").result(30) == 1


def test_a_late_copy_of_a_resync_changes_nothing(app):
    job, worker = app.enqueue("t"), HandWorker(app)
    worker.exchange()
    app._core.store.run(exchange.resync(app.workers.list()[0].id, 1, []))
    assert job.info().status == "running"


@pytest.mark.own_server("--appendonly", "yes", "--appendfsync", "always")
def test_a_write_that_a_crash_has_cut_off_is_not_applied_at_a_later_start(app, server, working):
    def rewrites():
        info = server.client.info("persistence")
        return info["aof_rewrites"] - info["aof_rewrite_in_progress"]

    kept = app.enqueue("t", queue="other")
    app.enqueue_many([{"task": "t", "queue": "other"}] * 100)
    server.kill()
    [file] = server.folder.glob("appendonlydir/*incr*")
    os.truncate(file, file.read_bytes().rindex(b"XADD") + 2)
    assert server.start()
    with working(app, queues=["default"]):
        wait_until(rewrites)
        server.kill()
        assert server.start()
        wait_until(rewrites)
    assert [job.id for job in app.jobs.list()] == [kept.id]
