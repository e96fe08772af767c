"""`duetime dev`, `worker` and `producer`"""

import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from duetime import App, InvalidInput
from duetime._cli.options import AppPath, Namespace, Url
from duetime._cli.output import WORK_FAILED
from duetime._cli.web import LOOPBACK, open_dashboard, open_metrics
from duetime._store.address import DEV_FOLDER
from duetime._store.private_server import private_server
from duetime._worker.log import log_to_stderr, logger
from duetime._worker.messages import Setup
from duetime._worker.options import check_worker_options
from duetime._worker.supervisor import Supervisor

Concurrency = Annotated[int, Option(metavar="N", help="Jobs that each process runs at once.")]
Processes = Annotated[int, Option(metavar="N", help="Worker processes.")]
Queues = Annotated[
    list[str] | None,
    Option("--queue", metavar="NAME", help="Serve only this queue. May be repeated."),
]
Lease = Annotated[str, Option(metavar="DURATION", help="How long a silent worker keeps its jobs.")]
Grace = Annotated[
    str, Option(metavar="DURATION", help="How long running jobs get after SIGTERM or Ctrl-C.")
]
LogFormat = Annotated[Literal["text", "json"], Option(help="How log lines look.")]
LogLevel = Annotated[
    Literal["DEBUG", "INFO", "WARNING", "ERROR"],
    Option(case_sensitive=False, help="The least that is logged."),
]

_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) *([KMG])(i?)B?", re.IGNORECASE)


def _parse_size(text: str) -> int:
    if not (found := _SIZE.fullmatch(text.strip())):
        raise InvalidInput(f"--max-memory: give a size such as 512MB or 2GiB, not {text!r}.")
    unit: int = (1024 if found[3] else 1000) ** " KMG".index(found[2].upper())
    return round(float(found[1]) * unit)


def worker(
    app: AppPath,
    concurrency: Concurrency = 32,
    processes: Processes = 1,
    queues: Queues = None,
    lease: Lease = "10s",
    grace: Grace = "25s",
    max_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Replace a process that grows past this, as 512MB.")
    ] = None,
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Serve /metrics and /healthz.")
    ] = None,
    metrics_host: Annotated[
        str, Option(metavar="ADDRESS", help="Where that port listens. It asks for no token.")
    ] = LOOPBACK,
    log_format: LogFormat = "text",
    log_level: LogLevel = "INFO",
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run an app's jobs in supervised worker processes."""
    options = check_worker_options(concurrency, queues or None, lease, grace)
    size = _parse_size(max_memory) if max_memory else None
    log_to_stderr(log_format, log_level)
    setup = Setup(app, url, namespace, options, log_format, log_level, size)
    supervisor = Supervisor(setup, processes)
    if metrics_port is None:
        supervisor.run()
        return
    with ExitStack() as stack:
        supervisor.run(on_started=open_metrics(stack, supervisor, metrics_host, metrics_port))


def producer(log_format: LogFormat = "text", url: Url = None, namespace: Namespace = None) -> None:
    """Only move due jobs and fire rules, for when workers scale to zero."""
    log_to_stderr(log_format)
    App(url, namespace=namespace).producer().run()


def dev(
    app: AppPath,
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND]", help="Run this once the workers are up, then stop."),
    ] = None,
    concurrency: Concurrency = 32,
    processes: Processes = 1,
    queues: Queues = None,
    lease: Lease = "10s",
    grace: Grace = "25s",
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="The dashboard's. By default 8765, or any."),
    ] = None,
    url: Annotated[str | None, Option(help="Use this server, and start none.")] = None,
    namespace: Namespace = None,
) -> None:
    """Run a private server (its data is in .duetime/), a reloading worker and the dashboard."""
    options = check_worker_options(concurrency, queues or None, lease, grace)
    if command and not shutil.which(command[0]):
        raise InvalidInput(f"There is no program {command[0]!r} to run.")
    log_to_stderr("brief")
    with ExitStack() as stack:
        if not url:
            url = stack.enter_context(private_server(Path.cwd() / DEV_FOLDER))
            logger.info("A private server is running. Programs in this folder find it unaided")
            if os.environ.get("DUETIME_URL") and not command:
                logger.warning(
                    "DUETIME_URL is set: unset it for programs to use the private server"
                )
        supervisor = Supervisor(Setup(app, url, namespace, options, "brief"), processes)
        if not command:
            serve = open_dashboard(stack, supervisor, port)
            from duetime._cli.reloading import on_edits  # of the extra that the dashboard needs

            stack.enter_context(on_edits(Path.cwd(), supervisor.reload))
            supervisor.run(on_started=serve)
            return
        settings = {"DUETIME_URL": url} | ({"DUETIME_NAMESPACE": namespace} if namespace else {})
        raise Exit(_run_beside(supervisor, command, os.environ | settings))


def _run_beside(supervisor: Supervisor, command: list[str], environment: dict[str, str]) -> int:
    started: list[subprocess.Popen[bytes]] = []

    def stop_after_command() -> None:
        started[0].wait()
        supervisor.stop()

    def start_command() -> None:
        sys.stderr.flush()
        started.append(subprocess.Popen(command, env=environment))
        threading.Thread(target=stop_after_command, daemon=True).start()

    try:
        supervisor.run(on_started=start_command)
    finally:
        for process in started:
            process.terminate()
    code = started[0].wait() if started else WORK_FAILED
    return code if code >= 0 else WORK_FAILED
