"""With default settings, no accepted job is lost in a failover, and no dead replica stops one."""

import signal
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from duetime import App, ServerUnavailable
from support.deployments import Sentinels
from support.proxy import Proxy
from support.waiting import wait_until


@pytest.fixture
def sentinels(tmp_path):
    with closing(Sentinels(tmp_path)) as deployment:
        deployment.start()
        yield deployment


@contextmanager
def enqueueing(app):
    accepted, is_over = [], threading.Event()

    def go_on():
        while not is_over.is_set():
            with suppress(ServerUnavailable):
                accepted.append(app.enqueue("t").id)

    thread = threading.Thread(target=go_on)
    thread.start()
    try:
        wait_until(lambda: len(accepted) > 50)
        yield accepted
        count = len(accepted)
        wait_until(lambda: len(accepted) > count + 50)
    finally:
        is_over.set()
        thread.join()


def lost_of(accepted, deployment):
    stored = deployment.primary_of("").client.hkeys("duetime:{duetime}:jobs")
    return set(accepted) - {job_id.decode() for job_id in stored}


@pytest.mark.parametrize(("replicas", "loses"), [(None, False), (0, True)])
def test_a_planned_failover(sentinels, replicas, loses):
    with enqueueing(App(sentinels.url, replicas=replicas)) as accepted:
        sentinels.fail_over()
    assert bool(lost_of(accepted, sentinels)) == loses


def test_a_planned_failover_just_after_a_replica_has_stalled(sentinels):
    app, stalled = App(sentinels.url), sentinels.servers[1].process
    app.enqueue("t")
    stalled.send_signal(signal.SIGSTOP)
    app.enqueue("t")
    stalled.send_signal(signal.SIGCONT)
    with enqueueing(app) as accepted:
        sentinels.fail_over()
    assert not lost_of(accepted, sentinels)


def test_a_client_that_starts_just_as_a_replica_is_promoted(sentinels):
    """A promotion cuts the sentinels' connections, so for a moment they call it disconnected."""
    promoted = sentinels.servers[1]
    with closing(Proxy(sentinels.sentinels[0].port)) as proxy:
        flags = b"%d\r\n$5\r\nrunid\r\n$40\r\n%s\r\n$5\r\nflags\r\n" % (
            promoted.port,
            promoted.client.info()["run_id"].encode(),
        )
        proxy.rewrite = (flags + b"$5\r\nslave", flags + b"$18\r\nslave,disconnected")
        url = proxy.url.replace("redis:", "redis+sentinel:").replace("/0", "/jobs")
        promoted.client.replicaof("NO", "ONE")
        app = App(url, request_timeout="1500ms")
        app.task(name="t")(lambda: None)
        with suppress(ServerUnavailable):  # or it has gone to the new primary
            job = app.enqueue("t")
            assert promoted.client.hexists("duetime:{duetime}:jobs", job.id)


def test_a_replica_that_is_frozen_or_dead_stops_no_enqueue(sentinels):
    app, (_, frozen, dead) = App(sentinels.url), sentinels.servers[:3]
    accepted = [app.enqueue("t").id]
    frozen.process.send_signal(signal.SIGSTOP)
    accepted += [app.enqueue("t").id for _ in range(10)]
    assert dead.client.hlen("duetime:{duetime}:jobs") == 11
    dead.kill()
    accepted += [app.enqueue("t").id for _ in range(20)]
    assert (len(set(accepted)), app.queues.list()[0].ready) == (31, 31)
    frozen.kill()
    wait_until(lambda: any("one copy" in each.detail for each in app.doctor()))


def test_a_change_is_not_confirmed_by_a_primary_whose_replica_has_been_promoted(sentinels):
    app = App(sentinels.url, request_timeout="1500ms")
    app.enqueue("t")
    for sentinel in sentinels.sentinels:  # they have yet to hear of it
        sentinel.process.send_signal(signal.SIGSTOP)
    sentinels.servers[1].client.replicaof("NO", "ONE")
    for change in (lambda: app.queues.pause("default"), lambda: app.enqueue("t")):
        with pytest.raises(ServerUnavailable):
            change()
