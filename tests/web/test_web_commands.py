import signal
import socket
import sys
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families
from web_support import address_in, drain, problem

from support.processes import DUETIME
from support.waiting import wait_until

VERSIONED = """
from duetime import App
app = App()
@app.task
def version(): return {}
"""


def samples(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    found = (sample for family in families for sample in family.samples if sample.name == name)
    return [sample.value for sample in found if labels.items() <= sample.labels.items()]


def test_metrics_count_jobs_under_bounded_labels(app, http, broken):
    queue = 'a"b\\c} 1'
    broken.add("2")
    app.enqueue_many({"task": "echo", "args": [n], "queue": queue} for n in range(3))
    drain(app)
    assert samples(http, "duetime_jobs_total", queue=queue, outcome="complete") == [2]
    assert samples(http, "duetime_job_lateness_seconds_bucket", queue=queue, le="+Inf") == [3]
    assert samples(http, "duetime_job_duration_seconds_count", queue=queue) == [3]
    assert samples(http, "duetime_failed_jobs", duetime_namespace=app.namespace) == [1]

    app.enqueue_many({"task": "echo", "queue": f"q{n}"} for n in range(80))
    depths = samples(http, "duetime_queue_jobs", status="ready")
    assert (len(depths), sum(depths)) == (51, 80)


def test_web_serves_loopback_by_its_own_names_and_stops_cleanly(spawn, connect):
    web = spawn(*DUETIME, "web", "--port", "0", "--read-only")
    http = connect(address_in(web))
    assert http.get("/", headers={"Host": "localhost:1"}).status_code == 200
    assert "Host" in problem(http.get("/api/jobs", headers={"Host": "other.invalid"}), 403)
    assert "read-only" in problem(http.post("/api/jobs", json={"task": "echo"}), 403)
    web.signal(signal.SIGTERM)
    assert web.wait() == 0 and "Traceback" not in web.output


@pytest.mark.own_server("--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
def test_web_can_accept_a_server_that_evicts(spawn, connect, http):
    assert "allkeys-lru" in http.post("/api/jobs", json={"task": "echo"}).json()["detail"]
    lenient = connect(address_in(spawn(*DUETIME, "web", "--port", "0", "--allow-eviction")))
    assert lenient.post("/api/jobs", json={"task": "echo"}).status_code == 201


@pytest.mark.own_server
def test_web_takes_its_secrets_from_the_environment_and_shows_none(spawn, connect, server):
    password = "p@ss/w#rd%="
    server.client.execute_command("ACL", "SETUSER", "app", "on", f">{password}", "~*", "+@all")
    url = server.url.replace("://", f"://app:{quote(password, safe='')}@")
    web = spawn(*DUETIME, "web", "--port", "0", env={"DUETIME_URL": url, "DUETIME_TOKEN": "sesame"})
    http = connect(address_in(web))
    assert http.get("/").status_code == 401
    page = http.get("/", headers={"Authorization": "Bearer sesame"})
    assert page.status_code == 200
    assert not any(secret in page.text + web.output for secret in ("p@ss", "p%40ss", "sesame"))


def test_web_refuses_what_is_unsafe_or_taken(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for arguments, cause in (
            (["--host", "0.0.0.0"], "needs a token"),
            (["--token", ""], "empty"),
            ([], "Cannot listen"),
            (["--url", "redis://app:p@ss/w#rd%=@127.0.0.1"], "percent-encode"),
        ):
            done = cli("web", "--port", port, *arguments)
            assert done.returncode == 2 and cause in done.stderr and "w#rd" not in done.stderr


def test_the_web_stack_is_optional(spawn):
    stack = ["starlette", "jinja2", "uvicorn", "prometheus_client", "watchfiles"]
    hide = f"import sys; sys.modules.update(dict.fromkeys({stack}))"
    without = [sys.executable, "-c", f"{hide}; from duetime._cli.main import main; main()"]
    assert spawn(*without, "--help").wait() == 0
    web = spawn(*without, "web")
    assert web.wait() == 2 and "duetime[standard]" in web.output


def test_a_worker_serves_metrics_and_the_dead_leave_the_lists(supervised, connect, http):
    worker = supervised("--metrics-port", "0")
    own = connect(address_in(worker))
    assert own.get("/healthz").json() == {"status": "ok"}
    assert own.get("/api/jobs").status_code == 404

    victim = supervised("--lease", "1s", "--processes", "2")
    wait_until(lambda: samples(own, "duetime_workers") == [3])
    victim.kill()
    wait_until(lambda: len(http.get("/api/workers").json()["items"]) == 1)
    assert http.get("/workers").text.count("<tr data-key") == 1
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0


def test_dev_serves_the_dashboard_and_reloads_on_edits(app, spawn, connect, server, tmp_path):
    source = tmp_path / "versioned.py"
    source.write_text(VERSIONED.format(1))
    dev = spawn(*DUETIME, "dev", "versioned:app", "--url", server.url, cwd=tmp_path)
    http = connect(address_in(dev))

    def version():
        job = http.post("/api/jobs", json={"task": "versioned.version"}).json()
        return app.jobs.get(job["id"]).result(30)

    assert version() == 1
    source.write_text(VERSIONED.format(2))
    wait_until(lambda: version() == 2)
    source.write_text(VERSIONED.format("("))
    dev.wait_for_output("SyntaxError")
    source.write_text(VERSIONED.format(3))
    wait_until(lambda: version() == 3)
    dev.signal_group(signal.SIGINT)
    assert dev.wait() == 0
