import re

import httpx
import pytest


@pytest.fixture
def watched(supervised):
    """Starts a worker, and returns it with a function that asks its /healthz."""

    def start(*options, app="unruly:app", env=None):
        worker = supervised("--metrics-port", "0", *options, app=app, env=env)
        address = re.search(r"at (\S+)/metrics", worker.wait_for_output("Metrics are").output)[1]
        return worker, lambda: client.get(f"{address}/healthz")

    with httpx.Client(trust_env=False, verify=False) as client:
        yield start
