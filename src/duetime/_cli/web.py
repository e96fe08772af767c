"""`duetime web`, and the ports of `worker` and `dev`. The web stack is imported on demand."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated

from typer import Option

from duetime import App, InvalidInput
from duetime._cli.options import Namespace, Url
from duetime._worker.log import log_to_stderr, logger
from duetime._worker.signals import on_stop_signals
from duetime._worker.supervisor import Supervisor

LOOPBACK, DEFAULT_PORT = "127.0.0.1", 8765


def web(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = LOOPBACK,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 is any.")] = DEFAULT_PORT,
    token: Annotated[
        str | None,
        Option(metavar="TEXT", help="What clients must show. By default $DUETIME_TOKEN."),
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    replicas: Annotated[
        int | None, Option(metavar="N", help="Answer an enqueue once this many replicas have it.")
    ] = None,
    allow_eviction: Annotated[
        bool, Option("--allow-eviction", help="Accept a server that may evict jobs.")
    ] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the dashboard, the HTTP API and /metrics."""
    from duetime.web import _serving, create_app

    token = os.environ.get("DUETIME_TOKEN") if token is None else token
    if token == "":  # most likely a secret that failed to arrive
        raise InvalidInput("The token is empty. Give one, or unset $DUETIME_TOKEN.")
    app = App(url, namespace=namespace, replicas=replicas, allow_eviction=allow_eviction)
    with _serving.listen(host, port, may_be_public=bool(token)) as listener:
        hosts = None if token else _serving.local_names(listener)
        site = create_app(app, auth=token, read_only=read_only, hosts=hosts)
        log_to_stderr()
        logger.info("The dashboard is at %s", _serving.address_of(listener))
        server = _serving.server_for(site)
        # uvicorn raises a stop signal again once it has stopped, and this takes it.
        with on_stop_signals(lambda _number: setattr(server, "should_exit", True)):
            server.run([listener])


def open_metrics(
    stack: ExitStack, supervisor: Supervisor, host: str, port: int
) -> Callable[[], None]:
    """Takes the port now, and returns what serves it once the supervisor knows its server."""
    from duetime.web import _serving

    listener = stack.enter_context(_serving.listen(host, port, may_be_public=True))

    def serve() -> None:
        hosts = _serving.local_names(listener)
        site = _serving.worker_site(_app_of(supervisor), supervisor.trouble, hosts)
        stack.enter_context(_serving.in_background(site, listener))
        logger.info("Metrics are at %s/metrics", _serving.address_of(listener))

    return serve


def open_dashboard(
    stack: ExitStack, supervisor: Supervisor, port: int | None
) -> Callable[[], None]:
    """Like `open_metrics`. Only a port that was asked for has to be free."""
    from duetime.web import _serving, create_app

    try:
        listener = _serving.listen(LOOPBACK, DEFAULT_PORT if port is None else port)
    except InvalidInput:
        if port is not None:
            raise
        listener = _serving.listen(LOOPBACK, 0)
    stack.enter_context(listener)

    def serve() -> None:
        site = create_app(_app_of(supervisor), auth=None, hosts=_serving.local_names(listener))
        stack.enter_context(_serving.in_background(site, listener))
        logger.info("The dashboard is at %s", _serving.address_of(listener))

    return serve


def _app_of(supervisor: Supervisor) -> App:
    assert supervisor.server  # a process tells it before it starts
    url, namespace = supervisor.server
    return App(url, namespace=namespace, credential_provider=supervisor.credentials)
