import asyncio
import gc
import signal
import socket
import sys
import time
import warnings

import pytest

from duetime import App, DuetimeError, InvalidInput, Retention, ServerUnavailable
from support.server import free_port
from support.waiting import wait_for_status, wait_until

PERSISTENT = ("--appendonly", "yes")

FORKING_PROGRAM = """
import asyncio, os, sample
from concurrent.futures import ThreadPoolExecutor

def call(label):
    job = sample.mark.enqueue(label)
    assert job.result(60) == label
    return job.id

async def main():
    ids = [(await sample.mark.aenqueue("parent")).id]
    call("warm")
    pipes = []
    for child in range(4):
        reader, writer = os.pipe()
        if os.fork() == 0:
            with ThreadPoolExecutor(8) as pool:
                found = list(pool.map(call, [f"{child}-{n}" for n in range(250)]))
            os.write(writer, " ".join(found).encode())
            os._exit(0)
        os.close(writer)
        pipes.append(open(reader))
    ids += [each for pipe in pipes for each in pipe.read().split()]
    assert await (await sample.mark.aenqueue("after")).aresult(60) == "after"
    assert call("after")
    print(len(set(ids)))

asyncio.run(main())
"""


def test_one_app_serves_forks_and_threads(supervised, spawn):
    supervised()
    program = spawn(sys.executable, "-c", FORKING_PROGRAM)
    assert (program.wait(), program.output) == (0, "1001\n")


@pytest.mark.own_server
def test_one_app_serves_many_event_loops_and_leaves_no_connection(app, server):
    task = app.task(name="t")(lambda: 1)

    async def burst():
        return await asyncio.gather(*(task.aenqueue() for _ in range(500)))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jobs = [job for _ in range(5) for job in asyncio.run(burst())]
        gc.collect()
    assert len(set(jobs)) == 2500
    assert [str(w.message) for w in caught if "Connection" in str(w.message)] == []
    wait_until(lambda: len(server.client.client_list()) == 1)


def test_a_cancelled_call_leaves_no_reply_for_the_next_one(app):
    task = app.task(name="t")(lambda n: n)

    async def main():
        first = await task.aenqueue(-1)
        for turns in range(20):
            call = asyncio.create_task(first.ainfo())
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            assert (await (await task.aenqueue(turns)).ainfo()).args == [turns]

    asyncio.run(main())


@pytest.mark.own_server(*PERSISTENT)
def test_workers_resume_after_restarts_and_repeat_nothing(app, server, supervised, ledger, clock):
    workers = [supervised("--lease", "2s", env={"REQUEST_TIMEOUT": "1s"}) for _ in range(2)]
    running = app.enqueue("sample.gated", args=["running"])
    wait_for_status(running, "running")
    jobs = [app.enqueue("sample.mark", args=[n], delay="1m") for n in range(100)]
    for _ in range(2):
        server.stop()
        assert server.start()
    server.stop()
    for worker in workers:
        worker.wait_for_output("Lost the connection")
    time.sleep(2)  # the outage has to outlast the leases
    assert server.start()

    clock.advance("1m")
    assert [job.result(30) for job in jobs] == list(range(100))
    ledger.open_gate()
    assert wait_for_status(running, "complete").errors == []
    assert len(ledger.labels("start")) == 101
    for worker in workers:
        output = worker.wait_for_output("Reconnected").output
        assert output.count("Lost the connection") == output.count("Reconnected")


@pytest.mark.own_server
def test_a_worker_joins_a_server_that_has_lost_everything(app, server, supervised):
    supervised()
    server.client.flushall()
    assert app.enqueue("sample.mark", args=["again"]).result(30) == "again"


@pytest.mark.own_server
def test_a_flushed_script_cache_goes_unnoticed(app, server, supervised, ledger, stored):
    def flush():
        server.client.script_flush()
        server.client.function_flush()

    supervised("--lease", "2s")
    first = app.enqueue("sample.gated", args=[1])
    flush()
    second = app.enqueue("sample.gated", args=[2])
    wait_until(lambda: len(ledger.labels("start")) == 2)
    [worker] = stored.members("leases")
    flush()
    lease = server.client.zscore(stored.prefix + "leases", worker)
    wait_until(lambda: server.client.zscore(stored.prefix + "leases", worker) > lease)
    ledger.open_gate()
    assert [wait_for_status(job, "complete").attempts for job in (first, second)] == [1, 1]
    assert (sorted(ledger.labels("start")), len(stored.members("jobs"))) == ([1, 2], 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_enqueue_whose_reply_is_lost_makes_one_job_even_if_that_is_gone(
    make_app, proxy, stored, working, is_async
):
    runs = []
    direct = make_app(retention=Retention(finished=0))
    direct.task(name="note")(lambda label: runs.append(label))
    app = make_app(proxy.url, request_timeout=60)
    proxy.lose_reply_to(
        b"precious", lambda: wait_until(lambda: runs and not stored.members("jobs"))
    )
    with working(direct):
        _ = (
            asyncio.run(app.aenqueue("note", ["precious"]))
            if is_async
            else app.enqueue("note", ["precious"])
        )
    assert (proxy.lost_replies, runs, stored.members("jobs")) == (1, ["precious"], [])


def test_a_request_that_arrives_long_after_its_repeat_adds_nothing(
    make_app, proxy, server, stored, working
):
    app = make_app(proxy.url, request_timeout="500ms")
    app.enqueue("t", ["warm"], delay="1h")
    proxy.hold_request_with(b"precious")
    app.enqueue("t", ["precious"], delay="1h")
    with working(make_app()):
        wait_until(lambda: not stored.members("receipts"))
    with socket.create_connection(("127.0.0.1", server.port)) as late:
        late.sendall(proxy.held)
        assert late.recv(100).startswith(b"-CLOCK")
    assert len(stored.members("jobs")) == 2


def test_an_exchange_whose_reply_is_lost_gives_the_same_claims_again(make_app, proxy):
    runs = []
    app = make_app(proxy.url)

    @app.task
    async def note(n: int) -> str:
        runs.append(n)
        return f"result-{n}."

    jobs = app.enqueue_many(note.bind(n) for n in range(100))
    proxy.lose_reply_to(b"result-25.")
    app.worker(concurrency=10).run(until_idle=True)
    assert (proxy.lost_replies, runs) == (1, list(range(100)))
    assert {job.info().attempts for job in jobs} == {1}


def test_silent_connections_are_replaced(make_app, proxy, working):
    app = make_app(proxy.url, request_timeout=2)
    task = app.task(name="t")(lambda: 1)
    with working(app):
        assert task.enqueue().result(30) == 1
        proxy.silence_open_connections()
        assert task.enqueue().result(30) == 1


def test_no_server_is_reported_without_the_password():
    app = App(f"redis://app:hunter2@127.0.0.1:{free_port()}/0", request_timeout="100ms")
    for call in (
        lambda: app.enqueue("t"),
        lambda: asyncio.run(app.aenqueue("t")),
        app.worker().run,
    ):
        with pytest.raises(
            ServerUnavailable, match=r"Cannot reach .*127\.0\.0\.1.*running"
        ) as error:
            call()
        assert "hunter2" not in str(error.value)
        assert "unknown" not in str(error.value)


@pytest.mark.own_server
def test_a_call_that_was_sent_and_not_answered_says_that_its_outcome_is_unknown(make_app, server):
    app = make_app(request_timeout="500ms")
    app.task(name="t")(lambda: 1).enqueue()
    server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(ServerUnavailable, match="outcome is unknown"):
            app.enqueue("t")
    finally:
        server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: app.queues.list()[0].ready == 2)


@pytest.mark.own_server
def test_passwords(make_app, server):
    server.client.execute_command(
        "ACL", "SETUSER", "app", "on", ">p@ss/w#rd%=", "~duetime:*", "+@all"
    )
    place = f"127.0.0.1:{server.port}/0"
    assert (
        make_app(f"valkey://app:p%40ss%2Fw%23rd%25%3D@{place}").enqueue("t").info().status
        == "ready"
    )
    with pytest.raises(ServerUnavailable, match="user and password"):
        make_app(f"redis://app:wrong@{place}").enqueue("t")
    for raw in ("p@ss/w#rd%=", "12/secret", "se?cret", "se[cret", "12?secret=1", "se#cret"):
        with pytest.raises(InvalidInput, match="percent-encode") as error:
            App(f"redis://app:{raw}@{place}")
        assert "cret" not in str(error.value)


def test_a_newer_format_is_refused_and_left_alone(app, server, stored):
    job = app.enqueue("t")
    server.client.hincrby(stored.prefix + "meta", "format", 1)
    before = stored.sizes()
    for call in (job.info, lambda: app.enqueue("t"), app.worker().run):
        with pytest.raises(DuetimeError, match=r"format 3.*Upgrade duetime"):
            call()
    assert stored.sizes() == before


@pytest.mark.own_server
def test_every_key_is_under_one_hash_tag(app, server, namespace):
    app.rule(every="1d", id="{1}", queue="x{y}z")(lambda: 1)
    app.backfills.start([{"rule_id": "{1}", "start": "2020-01-01"}])
    app.enqueue("unknown", args=["x" * 20_000], queue="{a}", expires="1h")
    app.worker().run(until_idle=True)
    keys = server.client.keys()
    assert len(keys) > 10
    assert all(key.startswith(f"duetime:{{{namespace}}}:".encode()) for key in keys)


@pytest.mark.damages_data
def test_a_job_whose_data_is_gone_is_reported_and_holds_up_no_other(app, server, stored, caplog):
    task = app.task(name="t")(lambda: 1)
    damaged, behind = task.enqueue(), task.enqueue()
    server.client.hdel(stored.prefix + "jobs", damaged.id)
    app.worker(concurrency=1).run(until_idle=True)
    assert behind.result(0) == 1
    assert f"Job {damaged.id} is skipped" in caplog.text


def test_coroutines_that_enqueue_together_each_get_the_error():
    task = App(f"redis://127.0.0.1:{free_port()}", request_timeout="50ms").task(name="t")(lambda: 1)

    async def main():
        return await asyncio.gather(*(task.aenqueue() for _ in range(5)), return_exceptions=True)

    assert [type(each) for each in asyncio.run(main())] == [ServerUnavailable] * 5
