import asyncio
import json
import time
from contextlib import closing
from urllib.parse import quote

import pytest
from starlette.testclient import TestClient

from chaos.checker import Checker
from chaos.fleet import Fleet
from chaos.load import Load
from chaos.run import settle
from duetime import App, DuetimeError, ServerUnavailable
from duetime.web import create_app
from support.deployments import Cluster, Sentinels, make_certificates
from support.namespace import Namespace
from support.server import Server, free_port
from support.waiting import wait_until

PASSWORD = "p@ss/w#rd%="


@pytest.fixture
def use_everything(supervised, cli, namespace):
    """Sync and async clients, a supervised worker, the command line and the web app."""

    def use(url):
        env = {"DUETIME_URL": url}
        worker, app = supervised(env=env), App(url, namespace=namespace)
        assert app.enqueue("sample.mark", ["x" * 20_000], delay="10ms").result(30) == "x" * 20_000

        async def main():
            return await (await app.aenqueue("sample.mark", [2], key="{1}", queue="x{y}z")).aresult(
                30
            )

        assert asyncio.run(main()) == 2
        done = cli("backfill", "start", "--rule", "1", "--start", "2020-01-01", env=env)
        checks = {
            c["name"]: c["status"] for c in json.loads(cli("doctor", "--json", env=env).stdout)
        }
        assert (done.returncode, checks["permissions"]) == (0, "ok")
        with TestClient(create_app(app, auth=None)) as web:
            overview, posted = web.get("/"), web.post("/api/jobs", json={"task": "sample.nothing"})
        assert (overview.status_code, app.jobs.get(posted.json()["id"]).result(30)) == (200, None)
        assert (
            quote(PASSWORD, safe="")
            not in worker.output + done.stdout + done.stderr + overview.text
        )
        worker.kill()
        return checks

    return use


def test_tls_with_a_private_ca(tmp_path, use_everything):
    make_certificates(tmp_path)
    port = free_port()
    files = {"cert-file": "server.pem", "key-file": "server.key", "ca-cert-file": "ca.pem"}
    settings = [
        word for name, file in files.items() for word in (f"--tls-{name}", str(tmp_path / file))
    ]
    server = Server(
        tmp_path / "tls", "--tls-port", str(port), "--tls-auth-clients", "no", *settings
    )
    try:
        use_everything(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={tmp_path}/ca.pem")
        with pytest.raises(ServerUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            App(f"rediss://127.0.0.1:{port}/0", request_timeout=2).enqueue("t")
    finally:
        server.kill()


def test_a_unix_socket(tmp_path_factory, use_everything):
    path = tmp_path_factory.mktemp("u") / "s"
    server = Server(path.parent, "--unixsocket", str(path))
    try:
        use_everything(f"unix://{path}?db=3")
    finally:
        server.kill()


@pytest.mark.own_server
def test_a_restricted_user(server, namespace, use_everything, cli):
    def url_of(name, *denied):
        rule = [f"~duetime:{{{namespace}}}:*", "+@all", "-@dangerous", "-@admin", *denied]
        server.client.execute_command("ACL", "SETUSER", name, "on", f">{PASSWORD}", *rule)
        return f"redis://{name}:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/0"

    assert use_everything(url_of("app"))["eviction"] == "unknown"
    for denied, named in [
        ("-@scripting", r"evalsha.*\+@scripting"),
        ("-@stream", "XADD, XDEL, XLEN"),
    ]:
        with pytest.raises(DuetimeError, match=named):
            App(url_of(denied[2:], denied), namespace=namespace).worker().run()
    doctor = cli("doctor", env={"DUETIME_URL": url_of("nolists", "-@list")})
    assert (doctor.returncode, "RPUSH" in doctor.stdout) == (1, True)


def under_load(deployment, folder, namespace, upheavals):
    """Jobs of every kind go on while each upheaval happens."""
    app = App(deployment.url, namespace=namespace)
    with closing(Fleet(folder, namespace, [deployment.url] * 2, 20)) as fleet:
        wait_until(lambda: len(app.workers.list()) == 2)
        load, failovers = Load(app, 1, 300), []
        try:
            for upheaval in (lambda: None, *upheavals):
                began = time.time()
                is_failover = upheaval()
                count = len(load.accepted)
                wait_until(lambda n=count: len(load.accepted) > n + 300, 60)
                failovers += [(began, time.time())] * bool(is_failover)
        finally:
            load.stop()
        patient = App(deployment.url, namespace=namespace)
        settle(patient, fleet)
        stored = Namespace(deployment.primary_of(namespace).client, namespace)
        return Checker(patient, stored, load, fleet, failovers=failovers).problems()


def test_sentinel_with_a_failover_under_load(tmp_path, use_everything):
    with closing(Sentinels(tmp_path)) as deployment:
        deployment.start()
        assert use_everything(deployment.url)["replication"] == "ok"

        def fail_over():
            deployment.primary_of("load").kill()
            return True

        def plan_a_failover():
            deployment.fail_over()
            return True

        def lose_a_sentinel():
            deployment.sentinels[0].kill()

        assert (
            under_load(deployment, tmp_path, "load", [plan_a_failover, fail_over, lose_a_sentinel])
            == {}
        )


def test_cluster_with_a_migration_and_a_failover_under_load(tmp_path, use_everything):
    with closing(Cluster(tmp_path)) as cluster:
        cluster.start()
        use_everything(cluster.servers[-1].url)
        by_shard = {cluster.primary_of(name): name for name in "abcdefgh"}
        assert len(by_shard) == 3
        for name in by_shard.values():
            app = App(cluster.url, namespace=name)
            job = app.task(name="t")(lambda: 1).enqueue()
            app.worker().run(until_idle=True)
            assert job.result(0) == 1

        def plan_a_failover():
            cluster.fail_over("load")
            return True

        def fail_over():
            old = cluster.primary_of("load")
            old.kill()
            return True

        cluster.url = "redis://" + ",".join(
            f"127.0.0.1:{each.port}" for each in cluster.servers[:2]
        )
        assert (
            under_load(
                cluster,
                tmp_path,
                "load",
                [lambda: cluster.migrate("load"), plan_a_failover, fail_over],
            )
            == {}
        )
