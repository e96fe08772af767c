"""Stand-ins for what managed services do differently."""

import asyncio
import socket
from contextlib import ExitStack

import pytest

from duetime import App, DuetimeError, InvalidInput, ServerUnavailable
from support.deployments import ask, make_certificates
from support.server import Server, free_port
from support.waiting import wait_until

WITHOUT_WAIT = ("--rename-command", "WAIT", "")


def checks_of(app):
    return {check.name: (check.status, check.detail) for check in app.doctor()}


def make_cluster(server):
    """Of this one node."""
    ask(server, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: "cluster_state:ok" in ask(server, "CLUSTER", "INFO"))


def clustered():
    return "--cluster-enabled", "yes", "--cluster-port", str(free_port())


@pytest.mark.own_server(*WITHOUT_WAIT)
def test_without_wait_an_app_that_asks_for_replicas_stores_nothing(app, make_app):
    strict = make_app(replicas=1)
    with pytest.raises(DuetimeError, match=r"does not allow WAIT.*Nothing was stored"):
        strict.enqueue("t")
    assert (app.queues.list(), checks_of(strict)["replication"][0]) == ([], "error")


def test_without_wait_a_cluster_works_and_the_doctor_warns(tmp_path):
    server = Server(tmp_path / "node", *clustered(), *WITHOUT_WAIT)
    try:
        make_cluster(server)
        app = App(server.url)
        assert app.enqueue("t").info().status == "ready"
        status, finding = checks_of(app)["replication"]
        assert status == "warning" and "WAIT is not allowed" in finding
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("shown", "status"),
    [
        (b"maxmemory_policy:optimistic", "error"),
        (b"________________:noeviction", "unknown"),
        (b"maxmemory_policy:noeviction", "ok"),
    ],
)
def test_only_a_policy_that_is_known_to_be_safe_is_called_safe(make_app, proxy, shown, status):
    proxy.rewrite = (b"maxmemory_policy:noeviction", shown)
    app = make_app(proxy.url)
    assert checks_of(app)["eviction"][0] == status
    if status == "error":
        with pytest.raises(DuetimeError, match="may evict jobs: its policy is optimistic"):
            app.enqueue("t")


@pytest.mark.own_server
def test_a_worker_and_its_supervisor_follow_a_token_that_expires(server, app, supervised, ledger):
    def rotate(token):
        server.client.execute_command("ACL", "SETUSER", "app", "on", f">{token}", "~*", "+@all")
        ledger.path.with_name("new").write_text(token)
        ledger.path.with_name("new").rename(ledger.path.with_name("token"))
        server.client.execute_command("ACL", "SETUSER", "app", "resetpass", f">{token}")
        server.client.execute_command("CLIENT", "KILL", "USER", "app")

    def lease_end():
        return server.client.zscore(f"duetime:{{{app.namespace}}}:leases", first.id)

    rotate("first-secret")
    server.client.config_set("requirepass", "admin")
    app = App(f"redis://:admin@127.0.0.1:{server.port}", namespace=app.namespace)
    worker = supervised("--lease", "2s", app="tokens:app")
    [first] = app.workers.list()
    rotate("second-secret")
    before = lease_end()
    wait_until(lambda: lease_end() > before + 2000)
    assert app.enqueue("tokens.enqueue_another").result(30)
    assert "secret" not in worker.output
    server.client.config_set("requirepass", "")


def test_a_provider_whose_login_is_refused_is_named(make_app):
    class Wrong:
        def get_credentials(self):
            return "nobody", "secret"

    with pytest.raises(ServerUnavailable, match="refused the login that credential_provider gave"):
        make_app(credential_provider=Wrong()).enqueue("t")
    with pytest.raises(InvalidInput, match="credential_provider"):
        make_app(credential_provider="secret")


def test_a_cluster_node_that_has_too_many_clients_is_tried_again(tmp_path):
    server = Server(tmp_path / "node", *clustered(), "--maxclients", "4")
    try:
        make_cluster(server)
        with ExitStack() as others:
            server.client.ping()
            for _ in range(3):
                others.enter_context(socket.create_connection(("127.0.0.1", server.port)))

            async def main():
                enqueue = asyncio.ensure_future(App(server.url, request_timeout=30).aenqueue("t"))
                while server.client.info()["rejected_connections"] < 3 and not enqueue.done():
                    await asyncio.sleep(0.005)
                others.close()
                return await enqueue

            assert asyncio.run(main()).info().status == "ready"
    finally:
        server.kill()


@pytest.fixture
def tls_cluster(tmp_path):
    """Its certificate is for localhost, and it announces 127.0.0.1. Gives its port."""
    make_certificates(tmp_path, "DNS:localhost")
    port, files = free_port(), {"cert": "server.pem", "key": "server.key", "ca-cert": "ca.pem"}
    settings = [f"--tls-{name}-file {tmp_path / file}" for name, file in files.items()]
    settings += [f"--tls-port {port} --tls-auth-clients no --tls-cluster yes"]
    settings += ["--cluster-announce-ip 127.0.0.1"]
    server = Server(tmp_path / "node", *clustered(), *" ".join(settings).split())
    with ExitStack() as stack:
        stack.callback(server.kill)
        make_cluster(server)
        yield port


def test_tls_urls_as_people_have_them(tls_cluster, tmp_path):
    place, ca = f"localhost:{tls_cluster}/0", f"ssl_ca_certs={tmp_path}/ca.pem"
    for url in (
        f"rediss://{place}?{ca}",
        f"rediss://{place}?{ca}&ssl_cert_reqs=CERT_REQUIRED",
        f"rediss://{place}?ssl_cert_reqs=CERT_NONE",
        f"rediss://{place}?ssl=True&ssl_cert_reqs=None",
        f"redis://{place}?ssl=True&{ca}",
    ):
        assert App(url).enqueue("t").id < asyncio.run(App(url).aenqueue("t")).id
    with pytest.raises(ServerUnavailable, match="mismatch"):
        App(f"rediss://127.0.0.1:{tls_cluster}?{ca}", request_timeout="500ms").enqueue("t")
    with pytest.raises(InvalidInput, match="give ssl=True or"):
        App(f"redis://{place}?ssl=required")
    with pytest.raises(InvalidInput, match="the option ssl_cert_reqs"):
        App(f"rediss://{place}?ssl_cert_reqs=perhaps")
