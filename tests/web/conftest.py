from contextlib import ExitStack

import httpx
import pytest
from web_support import drain

from duetime import Run
from duetime.web import _serving, create_app
from support.waiting import PATIENCE


@pytest.fixture
def connect():
    """There is no TLS here, and loading certificates is slow."""
    with ExitStack() as stack:
        yield lambda address: stack.enter_context(
            httpx.Client(base_url=address, timeout=PATIENCE, trust_env=False, verify=False)
        )


@pytest.fixture
def serve(make_app, connect):
    """Serves an ASGI app on a real port, and returns a client of it."""
    with ExitStack() as stack:

        def start(site):
            listener = stack.enter_context(_serving.listen("127.0.0.1", 0))
            stack.enter_context(_serving.in_background(site, listener))
            return connect(_serving.address_of(listener))

        yield start


@pytest.fixture
def http(serve, make_app):
    """Like `duetime web`, it has none of the tasks' code."""
    return serve(create_app(make_app(), auth=None))


@pytest.fixture
def broken(app):
    """Gives `app` a task and two rules. What they are called for fails while it is in this set."""
    broken = set()

    @app.task(name="echo", retries=0)
    def echo(value):
        if repr(value) in broken:
            raise ValueError(value)
        return value

    @app.task(name="window", retries=0)
    def window(run: Run):
        if f"{run.window_end:%m-%d %H}" in broken:
            raise ValueError("no data")

    for rule_id in ("1", "2"):
        app.rules.put(rule_id, task=window, every="12h", live=False)
    return broken


@pytest.fixture
def gap(app, clock, broken):
    """The rule "hourly" has missed its runs for 01:00 to 04:00."""
    rule = app.rules.put("hourly", task="window", every="1h")
    clock.advance("5h20m")
    drain(app)
    assert len(rule.gaps()) == 1
    return rule
