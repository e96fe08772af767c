import gc
import importlib
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from duetime import App
from duetime._model.durations import duration_millis
from duetime._model.instants import instant_millis, to_datetime
from duetime._store.clock import set_clock
from support.forked_cli import ForkedCli
from support.ledger import Ledger
from support.namespace import Namespace
from support.processes import APPS, DUETIME, Process
from support.proxy import Proxy
from support.server import Server
from support.waiting import PATIENCE, wait_until

# A shell's background job ignores Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would search all that the tests have imported


@pytest.fixture(autouse=True)
def _no_outside_server(monkeypatch, tmp_path):
    monkeypatch.delenv("DUETIME_URL", raising=False)
    monkeypatch.delenv("DUETIME_NAMESPACE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    server.kill()


@pytest.fixture
def server(request, shared_server, tmp_path):
    """Mark a test `own_server(*settings)` to give it one that it may restart or reconfigure."""
    if marker := request.node.get_closest_marker("own_server"):
        server = Server(tmp_path / "server", *marker.args)
        yield server
        server.kill()
    else:
        yield shared_server


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def stored(request, server, namespace):
    """The namespace's keys. They are audited after the test, once its workers have gone."""
    stored = Namespace(server.client, namespace)
    yield stored
    if not request.node.get_closest_marker("damages_data"):
        stored.audit()
    for key in stored.names():
        server.client.unlink(stored.prefix + key)


@pytest.fixture
def make_app(server, namespace, stored):
    with ExitStack() as stack:

        def make(url=None, **options):
            app = App(url or server.url, **{"namespace": namespace} | options)
            stack.callback(app.close)
            return app

        yield make


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def working(make_app):
    """`with working(app):` runs a worker in a thread."""

    @contextmanager
    def work(app, **options):
        worker = app.worker(**{"grace": 0} | options)
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            wait_until(worker._started.is_set)
            yield worker
        finally:
            worker.stop()
            thread.join(PATIENCE)
            assert not thread.is_alive()

    return work


class Clock:
    """Stops the clock that the scripts read."""

    def __init__(self, app):
        self._store = app._core.store
        self.set("2027-01-04T00:00:00Z")

    def set(self, instant):
        millis = instant_millis(instant, "instant")
        self._store.run(set_clock(millis))
        self.now = to_datetime(millis)

    def advance(self, duration):
        self.set(self.now + timedelta(milliseconds=duration_millis(duration, "duration")))


@pytest.fixture
def clock(app):
    return Clock(app)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module and imports it. With `load=False` it is only written."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def write(name, source, load=True):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        names.append(name)
        importlib.invalidate_caches()
        return importlib.import_module(name) if load else None

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def newest_python():
    """Python 3.14 with Django 6, which `make test` sets up."""
    folder = Path(__file__).parents[1] / ".venv-newest"
    if not (folder / "installed").exists():
        pytest.skip("`make test` has not set up Python 3.14")
    return folder / "bin/python"


@pytest.fixture
def proxy(server):
    proxy = Proxy(server.port)
    yield proxy
    proxy.close()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def environment(server, namespace, ledger):
    settings = {"DUETIME_URL": server.url, "DUETIME_NAMESPACE": namespace}
    path = os.pathsep.join([str(APPS), str(APPS.parent)])
    return os.environ | settings | {"LEDGER": str(ledger.path), "PYTHONPATH": path}


@pytest.fixture
def spawn(make_app, environment, tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(*command, env=None, cwd=APPS):
            log = tmp_path / f"process-{next(numbers)}.log"
            process = Process(command, log, environment | (env or {}), cwd)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def supervised(spawn):
    """Starts `duetime worker`, and waits until it is ready."""

    def start(*options, app="sample:app", env=None):
        return spawn(*DUETIME, "worker", app, *options, env=env).wait_for_output("is ready")

    return start


@pytest.fixture
def unsupervised(spawn):
    def start(env=None, **options):
        logs = "import logging; logging.basicConfig(level='INFO')"
        code = f"{logs}; import sample; sample.app.worker(**{options!r}).run()"
        return spawn(sys.executable, "-c", code, env=env).wait_for_output("is ready")

    return start


@pytest.fixture(scope="session")
def forked_cli():
    with closing(ForkedCli()) as forked:
        yield forked


@pytest.fixture
def cli(make_app, environment, tmp_path, tmp_path_factory, forked_cli):
    """A command with its own `env` starts afresh, since Python reads some of that only then."""

    def run(*arguments, env=None, stdin=None):
        words = [*map(str, arguments)]
        if env is None:
            scratch = tmp_path_factory.mktemp("command")
            done = forked_cli.run(words, environment, tmp_path, scratch, stdin)
        else:
            done = subprocess.run(
                [*DUETIME, *words],
                env=environment | env,
                cwd=tmp_path,
                input=stdin,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
            )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
