"""`duetime backfill`"""

import json
import sys
from contextlib import suppress
from typing import Annotated, Any

from rich import progress
from typer import Argument, Exit, FileBinaryRead, Option, Typer

from duetime import App, EntryStatus, Group, GroupInfo, GroupStatus, InvalidInput
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import WORK_FAILED, cell, console, print_json, print_table

cli = Typer(help="Run rules over past windows.", no_args_is_help=True)

_FILE_BYTES = 64 * 2**20
_REDRAW_SECONDS = 0.2
_INTERRUPTED = 130


@cli.command()
def start(
    file: Annotated[
        FileBinaryRead | None,
        Argument(metavar="[FILE]", help='JSON: [{"rule_id", "start", "end"}, ...]. - is stdin.'),
    ] = None,
    rules: Annotated[
        list[str] | None, Option("--rule", metavar="ID", help="A rule. May be repeated.")
    ] = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="A date, or a time with a zone.")
    ] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Without it, one window runs.")] = None,
    mode: Annotated[str, Option(help="independent, synchronized or serial.")] = "independent",
    on_error: Annotated[
        str | None, Option(help="continue or pause. Only a serial group pauses by default.")
    ] = None,
    wait: Annotated[bool, Option(help="Show progress until the group stops.")] = True,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Start a backfill of the rules in FILE, or of each --rule from --start to --end."""
    if bool(file) == bool(rules) or (file and (start or end)):
        raise InvalidInput("Give either a FILE, or --rule with --start and --end.")
    requests = (
        _read(file) if file else [{"rule_id": r, "start": start, "end": end} for r in rules or ()]
    )
    app = App(url, namespace=namespace)
    group = app.backfills.start(requests, mode, on_error=on_error)
    info = _follow(app, group) if wait else group.info()
    if as_json:
        print_json(info)
    else:
        _print_group(info)
    if info.status not in (GroupStatus.RUNNING, GroupStatus.COMPLETE):
        raise Exit(WORK_FAILED)


def _read(file: FileBinaryRead) -> Any:
    data = file.read(_FILE_BYTES + 1)
    if len(data) > _FILE_BYTES:
        raise InvalidInput(f"{file.name} is over the limit of 64 MiB. Split the request.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file.name} is not valid JSON: {error}.") from None


def _follow(app: App, group: Group) -> GroupInfo:
    print(f"Started group {group.id}", file=sys.stderr)
    if not app.workers.list():
        print("No worker is running. The group waits for one.", file=sys.stderr)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
    runs = bar.add_task("runs", total=None)
    try:
        with bar:
            while True:
                with suppress(TimeoutError):
                    group.join(_REDRAW_SECONDS)
                info = group.info()
                total = sum(each.total for each in info.backfills)
                left = sum(
                    each.counts[EntryStatus.PENDING] + each.counts[EntryStatus.RUNNING]
                    for each in info.backfills
                )
                bar.update(runs, total=total, completed=total - left)
                if info.status is not GroupStatus.RUNNING:
                    return info
    except KeyboardInterrupt:
        print(f"Group {group.id} goes on running.", file=sys.stderr)
        raise Exit(_INTERRUPTED) from None


def _print_group(info: GroupInfo) -> None:
    print_table(
        ["Rule", "Start", "End", "Total", *(status.title() for status in EntryStatus)],
        (
            [b.rule_id, b.start, b.end, b.total, *(b.counts[s] for s in EntryStatus)]
            for b in info.backfills
        ),
    )
    reason = f": {cell(info.reason)}" if info.reason else "."
    print(f"\nGroup {info.id} ({info.mode}) is {info.status}{reason}")
