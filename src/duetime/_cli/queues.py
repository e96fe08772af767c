"""`duetime queue`"""

from typing import Annotated

from rich.console import RenderableType
from typer import Argument, Typer

from duetime import App
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import console, print_json, report, table
from duetime._model.names import did_you_mean

cli = Typer(help="List, pause, resume and clear queues.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="QUEUE")]


def queue_table(app: App) -> RenderableType:
    return table(
        ["Queue", "Scheduled", "Ready", "Waiting", "Running", "Lateness"],
        (
            [
                q.name + " (paused)" * q.paused,
                q.scheduled,
                q.ready,
                q.waiting,
                q.running,
                q.lateness,
            ]
            for q in app.queues.list()
        ),
        if_empty=f"No unfinished jobs in namespace {app.namespace}.",
    )


@cli.command("list")
def list_queues(url: Url = None, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """List the queues with their unfinished jobs."""
    app = App(url, namespace=namespace)
    if as_json:
        print_json(app.queues.list())
    else:
        console().print(queue_table(app))


@cli.command()
def pause(
    name: Name, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Start no more of a queue's jobs."""
    queues = App(url, namespace=namespace).queues
    known = [queue.name for queue in queues.list()]
    queues.pause(name)
    doubt = "" if name in known else f" It has had no jobs. {did_you_mean(name, known)}".rstrip()
    report(as_json, {"name": name, "paused": True}, f"Queue {name} is paused.{doubt}")


@cli.command()
def resume(
    name: Name, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Undo a pause."""
    App(url, namespace=namespace).queues.resume(name)
    report(as_json, {"name": name, "paused": False}, f"Queue {name} is running.")


@cli.command()
def clear(
    name: Name, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Cancel a queue's scheduled, ready and waiting jobs."""
    count = App(url, namespace=namespace).queues.clear(name)
    report(as_json, {"name": name, "cancelled": count}, f"Cancelled {count:,} jobs.")
