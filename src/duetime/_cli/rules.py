"""`duetime rule`"""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated

from typer import Argument, Option, Typer

from duetime import App, Gap, RuleInfo
from duetime._cli.options import AsJson, Most, Namespace, Url
from duetime._cli.output import cell, print_fields, print_json, print_table, report
from duetime._model.jsonable import preview

cli = Typer(help="Inspect and control rules.", no_args_is_help=True)

RuleId = Annotated[str, Argument(metavar="RULE_ID")]


def _schedule(rule: RuleInfo) -> str:
    return f"{rule.cron} ({rule.tz})" if rule.cron else f"every {rule.interval}"


def _print_gaps(gaps: Sequence[Gap]) -> None:
    print_table(
        ["Gap from", "To", "Reason"], ([g.start, g.end, g.reason] for g in gaps), "No gaps."
    )


@cli.command("list")
def list_rules(
    prefix: Annotated[str, Option(metavar="TEXT", help="Only ids that start with this.")] = "",
    limit: Most = 1000,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List rules by id."""
    rules = list(islice(App(url, namespace=namespace).rules.list(prefix), limit or None))
    if as_json:
        print_json(rules)
        return
    print_table(
        ["Rule", "Schedule", "Status", "Next run", "Last run", "Gaps", "Why"],
        (
            [
                r.id,
                _schedule(r),
                r.status,
                r.next_run_at,
                r.recent_runs[0].status if r.recent_runs else "",
                r.gap_count,
                r.reason,
            ]
            for r in rules
        ),
        if_empty="No rules. Those declared in code appear once a worker has started.",
        spare=["Last run", "Schedule"],
    )


@cli.command()
def show(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Show a rule with its recent runs and its gaps."""
    rule = App(url, namespace=namespace).rules.get(rule_id)
    info = rule.info()
    if as_json:
        print_json(info)
        return
    print_fields(
        {
            "Rule": info.id,
            "Task": f"{info.task}, in queue {info.queue}",
            "Params": preview([], info.params, 2000),
            "Schedule": _schedule(info),
            "Delay": info.delay or None,
            "After": ", ".join(info.after),
            "Status": info.status + (f": {info.reason}" if info.reason else ""),
            "Next run": info.next_run_at,
            "Unfinished": ", ".join(info.unfinished_jobs[:10]),
        }
    )
    print()
    runs = ([run.run_at, run.status, run.job_id] for run in info.recent_runs)
    print_table(["Run at", "Status", "Job"], runs, "No live runs yet.")
    print()
    _print_gaps(rule.gaps()[-20:])


@cli.command()
def gaps(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """List the spans that no run has covered. `backfill fill-gaps` repairs them."""
    found = App(url, namespace=namespace).rules.get(rule_id).gaps()
    if as_json:
        print_json(found)
    else:
        _print_gaps(found)


@cli.command()
def pause(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Stop a rule from firing."""
    rule = App(url, namespace=namespace).rules.get(rule_id)
    rule.pause()
    report(as_json, rule.info(), f"Rule {rule_id} is paused.")


@cli.command()
def resume(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Let a rule fire again, from its next window."""
    rule = App(url, namespace=namespace).rules.get(rule_id)
    rule.resume()
    info = rule.info()
    next_run = f", and next runs at {cell(info.next_run_at)}" if info.next_run_at else ""
    report(as_json, info, f"Rule {rule_id} is {info.status}{next_run}.")


@cli.command()
def run(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Run the last closed window now, and print the job's id."""
    job = App(url, namespace=namespace).rules.get(rule_id).run_now()
    report(as_json, job.info() if as_json else None, job.id)


@cli.command()
def delete(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Delete a rule that no running worker declares."""
    App(url, namespace=namespace).rules.get(rule_id).delete()
    report(as_json, {"deleted": rule_id}, f"Rule {rule_id} is deleted.")
