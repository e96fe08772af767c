"""`duetime task`"""

from typer import Typer

from duetime import App, Histogram
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import cell, print_json, print_table

cli = Typer(help="Show how each task's jobs have gone.", no_args_is_help=True)


@cli.command("list")
def list_tasks(url: Url = None, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """List the tasks with their counts, and estimates of how long and how late their jobs ran."""
    tasks = App(url, namespace=namespace).stats.tasks()
    if as_json:
        print_json(tasks)
        return
    print_table(
        ["Task", "Complete", "Retried", "Failed", "Took p50", "Took p99", "Late p50", "Late p99"],
        (
            [t.name, t.complete, t.retried, t.failed, *_spread(t.duration), *_spread(t.lateness)]
            for t in tasks
        ),
        if_empty="No worker has declared a task. Start one with `duetime worker module:app`.",
        spare=["Late p50", "Took p50", "Retried"],
    )


def _spread(histogram: Histogram) -> list[str]:
    times = map(histogram.percentile, (50, 99))
    return ["<1ms" if time and time.total_seconds() < 0.001 else cell(time) for time in times]
