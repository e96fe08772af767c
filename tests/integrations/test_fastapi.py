"""The FastAPI example under uvicorn, with a warehouse on loopback."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from support.waiting import PATIENCE

EXAMPLES = Path(__file__).parents[2] / "examples"


class Warehouse(BaseHTTPRequestHandler):
    """Each answer has the caller's port, which tells its connections apart."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null"
        body = json.dumps({"sent": json.loads(sent), "port": self.client_address[1]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


@pytest.fixture
def warehouse_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Warehouse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def client(warehouse_url, spawn):
    settings = {"WAREHOUSE_URL": warehouse_url, "ADMIN_PASSWORD": "sesame", "no_proxy": "*"}
    command = [sys.executable, "-m", "uvicorn", "fastapi_orders:api", "--port", "0"]
    site = spawn(*command, env=settings, cwd=EXAMPLES).wait_for_output("running on")
    url = re.search(r"running on (\S+)", site.output)[1]
    with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client:
        yield client
    site.popen.terminate()
    site.wait_for_output("Application shutdown complete").wait()


def test_an_order_is_shipped_by_the_apps_own_worker_over_its_pool(client, app):
    order = {"sku": "tea", "quantity": 2}
    assert client.post("/orders", json=order | {"quantity": 0}).status_code == 422
    url = client.post("/orders", json=order).json()["status_url"]
    job = app.jobs.get(url.split("/")[2])
    shipment = json.loads(job.result(timeout=PATIENCE))
    assert (shipment["sent"], client.get(url).json()) == (order, {"status": "complete"})
    guesses = [f"/orders/{job.id}/guess", f"/orders/{app.enqueue('other').id}/x", "/orders/1/x"]
    assert {client.get(guess).status_code for guess in guesses} == {404}
    assert client.get("/stock").json()["port"] == shipment["port"]


def test_the_dashboard_is_behind_the_login(client):
    assert client.get("/login", auth=("admin", "wrong")).status_code == 401
    assert {client.get(path).status_code for path in ("/jobs/", "/jobs/api/jobs")} == {401}
    page = client.get("/login", auth=("admin", "sesame"), follow_redirects=True)
    assert (page.status_code, page.url.path) == (200, "/jobs/")
    assert client.get("/jobs/api/jobs").status_code == 200
