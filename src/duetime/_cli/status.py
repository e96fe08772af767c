"""`duetime status`"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text
from typer import Option

from duetime import App, ServerUnavailable, WorkerInfo
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import console, print_json, table
from duetime._cli.queues import queue_table
from duetime._model.text import printable

_REFRESH_SECONDS = 1


def status(
    watch: Annotated[bool, Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Show the queues, how late they are, and the workers."""
    app, screen = App(url, namespace=namespace), console()

    def show() -> None:
        if as_json:
            shown = {
                "namespace": app.namespace,
                "queues": app.queues.list(),
                "workers": app.workers.list(),
            }
            print_json(shown, in_one_line=watch)
        else:
            screen.print(_overview(app))

    if not watch:
        show()
        return
    with suppress(KeyboardInterrupt):
        if as_json or not screen.is_terminal:
            while True:
                show()
                time.sleep(_REFRESH_SECONDS)
        with Live(_overview(app), console=screen, auto_refresh=False) as live:
            while True:
                time.sleep(_REFRESH_SECONDS)
                try:
                    live.update(_overview(app), refresh=True)
                except ServerUnavailable as error:
                    live.update(str(error), refresh=True)


def _troubles(worker: WorkerInfo) -> Iterator[str]:
    if worker.blockage:
        yield printable(f"In worker {worker.id}, {worker.blockage}.")
    for job_id in worker.stuck:
        yield f"Job {job_id} is stopping, and has not stopped. See `duetime job show {job_id}`."


def _overview(app: App) -> RenderableType:
    all_workers = app.workers.list()
    workers = table(
        ["Worker", "Host", "PID", "Queues", "Running", "Slots", "Since"],
        (
            [
                w.id,
                w.host,
                str(w.pid),
                ", ".join(w.queues or ["all"]),
                w.running,
                w.concurrency,
                w.started_at.replace(microsecond=0),
            ]
            for w in all_workers
        ),
        if_empty="No workers. Start one with `duetime worker module:app`.",
        spare=["Since", "PID"],
    )
    failed = app.stats.totals().failed_jobs
    failures = ["", f"Failed jobs: {failed:,}. See `duetime job list --status failed`."]
    troubles = [Text(line) for worker in all_workers for line in _troubles(worker)]
    return Group(queue_table(app), "", workers, *troubles, *(failures if failed else ()))
