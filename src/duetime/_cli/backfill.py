"""`duetime backfill`"""

import os
import shlex
from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from duetime import App, Group, GroupStatus, InvalidInput
from duetime._cli.group_view import follow, print_group, print_plan, runs_done
from duetime._cli.options import AsJson, Most, Namespace, Url
from duetime._cli.output import WORK_FAILED, print_json, print_table, report
from duetime._model.errors import brief
from duetime._model.filling import NOTHING_TO_FILL
from duetime._model.jsonable import parse_json
from duetime._model.text import printable
from duetime._store.prefixes import complete_id

cli = Typer(help="Run rules over past windows.", no_args_is_help=True)

_FILE_BYTES = 64 * 2**20

GroupId = Annotated[str, Argument(metavar="GROUP_ID")]
Rules = Annotated[list[str] | None, Option("--rule", metavar="ID", help="A rule. May be repeated.")]
Mode = Annotated[str, Option("--mode", metavar="MODE", help="independent, synchronized or serial.")]
OnError = Annotated[
    str | None, Option(metavar="WHAT", help="continue or pause. Only serial pauses by default.")
]
Wait = Annotated[bool, Option(help="Show progress until the group stops.")]


@cli.command()
def start(
    file: Annotated[
        str | None,
        Argument(metavar="[FILE]", help='JSON: [{"rule_id", "start", "end"}, ...]. - is stdin.'),
    ] = None,
    rules: Rules = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="A date, or a time with a zone.")
    ] = None,
    end: Annotated[
        str | None,
        Option(
            metavar="TIME", help="The first instant that is not covered. By default, one window."
        ),
    ] = None,
    mode: Mode = "independent",
    on_error: OnError = None,
    concurrency: Annotated[int, Option(metavar="N", help="Runs of each rule at once.")] = 1,
    reverse: Annotated[bool, Option("--reverse", help="Newest window first.")] = False,
    align: Annotated[
        bool, Option("--align", help="Move start back onto the live windows.")
    ] = False,
    upstream: Annotated[
        str | None, Option(metavar="WHAT", help="fill or ignore the input that is lacking.")
    ] = None,
    downstream: Annotated[
        bool, Option("--downstream", help="Also run the windows that read these.")
    ] = False,
    missing_only: Annotated[
        bool, Option("--missing-only", help="Leave out what is complete.")
    ] = False,
    run_actions: Annotated[bool, Option(help="What each --rule gets as run.run_actions.")] = True,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the runs, and start nothing.")
    ] = False,
    wait: Wait = True,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Start a backfill of the rules in FILE, or of each --rule from --start to --end."""
    if file and file != "-" and not os.path.exists(file):
        raise InvalidInput(
            f"There is no file {brief(file)}. For a rule, give "
            f"--rule {shlex.quote(printable(file))} with --start and --end."
        )
    if bool(file) == bool(rules) or (file and (start or end or not run_actions)):
        raise InvalidInput("Give either a FILE, or --rule with --start and --end.")
    item = {"start": start, "end": end, "run_actions": run_actions}
    requests = _read(file) if file else [{"rule_id": each, **item} for each in rules or ()]
    options: dict[str, Any] = {
        "on_error": on_error,
        "concurrency": concurrency,
        "reverse": reverse,
        "align": align,
        "upstream": upstream,
        "downstream": downstream,
        "missing_only": missing_only,
    }
    app = App(url, namespace=namespace)
    if dry_run:
        print_plan(app.backfills.plan(requests, mode, **options), as_json)
    else:
        _see_through(app, app.backfills.start(requests, mode, **options), wait, as_json)


@cli.command()
def fill_gaps(
    rules: Rules = None,
    mode: Mode = "independent",
    on_error: OnError = None,
    wait: Wait = True,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Backfill the gaps of each --rule, or of all rules, with the input that they lack."""
    app = App(url, namespace=namespace)
    if group := app.backfills.fill_gaps(rules or None, mode, on_error=on_error):
        _see_through(app, group, wait, as_json)
    else:
        report(as_json, None, NOTHING_TO_FILL)


@cli.command("list")
def list_groups(
    rule: Annotated[str | None, Option(metavar="ID", help="Only groups with this rule.")] = None,
    limit: Most = 50,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List backfill groups, newest first."""
    groups = list(islice(App(url, namespace=namespace).backfills.list(rule), limit or None))
    if as_json:
        print_json(groups)
        return
    print_table(
        ["Group", "Started", "Mode", "Status", "Done", "Of", "Rules"],
        (
            [
                g.id,
                g.created_at.replace(microsecond=0),
                g.mode,
                g.status,
                *runs_done(g),
                ", ".join(b.rule_id for b in g.backfills[:3]) + ", ..." * (len(g.backfills) > 3),
            ]
            for g in groups
        ),
        if_empty="No backfills. Start one with `duetime backfill start`.",
        spare=["Mode", "Started"],
    )


@cli.command()
def show(
    group_id: GroupId,
    wait: Annotated[bool, Option("--wait", help="Show progress until the group stops.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Draw each rule's windows, and say what the group waits for."""
    app = App(url, namespace=namespace)
    group = _group(app, group_id)
    if wait:
        _see_through(app, group, wait, as_json)
    else:
        print_group(app, group, as_json)


def _changing(verb: str) -> Callable[..., None]:
    def change(
        group_id: GroupId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
    ) -> None:
        group = _group(App(url, namespace=namespace), group_id)
        getattr(group, verb)()
        info = group.info()
        report(as_json, info, f"Group {group.id} is {info.status}.")

    return change


cli.command("pause", help="Start no more of a group's runs.")(_changing("pause"))
cli.command("resume", help="Go on, without the failed entries.")(_changing("resume"))
cli.command("retry", help="Run the failed entries again, in order, and go on.")(_changing("retry"))
cli.command("cancel", help="End a group, and cancel its running runs.")(_changing("cancel"))


def _group(app: App, id_or_prefix: str) -> Group:
    return app.backfills.get(app._core.store.run(complete_id("group", id_or_prefix)))


def _read(path: str) -> Any:
    name = "<stdin>" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{brief(path)} cannot be read: {error.strerror}.") from None
    if len(data) > _FILE_BYTES:
        raise InvalidInput(f"{name} is over the limit of 64 MiB. Split the request.")
    return parse_json(data, name)


def _see_through(app: App, group: Group, wait: bool, as_json: bool) -> None:
    if wait:
        follow(app, group)
    status = print_group(app, group, as_json).status
    if status is GroupStatus.COMPLETE and not as_json and app.stats.totals().rules_with_gaps:
        print("  Some rules have gaps or stale windows: see `duetime rule list --health gaps`.")
    if status not in (GroupStatus.RUNNING, GroupStatus.COMPLETE):
        raise Exit(WORK_FAILED)
