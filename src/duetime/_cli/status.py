"""`duetime status`"""

from duetime import App
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import print_json, print_table


def status(url: Url = None, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """Show the queues, how late they are, and the workers."""
    app = App(url, namespace=namespace)
    queues, workers = app.queues.list(), app.workers.list()
    if as_json:
        print_json({"namespace": app.namespace, "queues": queues, "workers": workers})
        return
    print_table(
        ["Queue", "Scheduled", "Ready", "Waiting", "Running", "Lateness"],
        ([q.name, q.scheduled, q.ready, q.waiting, q.running, q.lateness] for q in queues),
        if_empty=f"No unfinished jobs in namespace {app.namespace}.",
    )
    print()
    print_table(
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
            for w in workers
        ),
        if_empty="No workers. Start one with `duetime worker module:app`.",
    )
