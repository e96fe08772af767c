"""`duetime rule`"""

from collections.abc import Callable
from itertools import islice
from typing import Annotated

from typer import Argument, Option, Typer

from duetime import App, InvalidInput, RuleInfo, Upstream
from duetime._cli.coverage_view import print_gaps, print_strip, print_windows
from duetime._cli.options import AsJson, Most, Namespace, Url
from duetime._cli.output import cell, print_fields, print_json, print_table, report
from duetime._cli.rule_options import defining
from duetime._model.jsonable import preview

cli = Typer(help="Make, inspect and control rules.", no_args_is_help=True)

_GAPS_SHOWN = 20

RuleId = Annotated[str, Argument(metavar="RULE_ID")]
Prefix = Annotated[str, Option(metavar="TEXT", help="Only ids that start with this.")]
Tag = Annotated[str | None, Option(metavar="TEXT", help="Only rules with this tag.")]
_TIME = "A date in the rule's zone, or a time with a zone."


def _schedule(rule: RuleInfo) -> str:
    return f"{rule.cron} ({rule.tz})" if rule.cron else f"every {rule.interval}"


def _upstream(each: Upstream) -> str:
    back = f" and {cell(each.back)} back" if each.back else ""
    return f"{each.rule_id}{back}{'' if each.overlap else ' (no later window)'}"


@cli.command("list")
def list_rules(
    prefix: Prefix = "",
    tag: Tag = None,
    health: Annotated[str | None, Option(metavar="WORD", help="failing, late, gaps or ok.")] = None,
    limit: Most = 1000,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List rules by id."""
    listing = App(url, namespace=namespace).rules.list(prefix, tag=tag, health=health)
    rules = list(islice(listing, limit or None))
    if as_json:
        print_json(rules)
        return
    print_table(
        ["Rule", "Schedule", "Status", "Health", "Next run", "Gaps", "Why"],
        (
            [r.id, _schedule(r), r.status, r.health, r.next_run_at, r.gap_count, r.reason]
            for r in rules
        ),
        if_empty="No rule matches."
        if prefix or tag or health
        else "No rules. Those declared in code appear once a worker has started.",
        spare=["Next run", "Schedule"],
    )


@cli.command()
def show(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Show a rule with its coverage, its recent runs and its gaps."""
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
            "Skips": ", ".join(map(str, info.skip)),
            "Start": info.start,
            "End": info.end,
            "Delay": info.delay or None,
            "After": ", ".join(map(_upstream, info.upstream)),
            "Deadline": info.deadline,
            "On late": info.on_late,
            "Tags": ", ".join(info.tags),
            "Status": info.status,
            "Health": info.health,
            "Why": info.reason,
            "Next run": info.next_run_at,
            "Unfinished": ", ".join(info.unfinished_jobs[:10]),
        }
    )
    print()
    print_strip(rule, rule.coverage(), info.tz)
    print()
    runs = ([run.run_at, run.status, run.job_id] for run in info.recent_runs)
    print_table(["Run at", "Status", "Job"], runs, "No live runs yet.")
    print()
    print_gaps(rule.gaps()[-_GAPS_SHOWN:])
    if info.gap_count > _GAPS_SHOWN:
        print(f"Those are the newest of {info.gap_count:,}. `duetime rule gaps` lists them all.")


@cli.command()
def windows(
    rule_id: RuleId,
    start: Annotated[str | None, Option(metavar="TIME", help=_TIME)] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="By default, now.")] = None,
    each: Annotated[bool, Option("--each", help="A row for each window, alike or not.")] = False,
    limit: Most = 1000,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Draw a rule's coverage, and list its windows. JSON has each window."""
    rule = App(url, namespace=namespace).rules.get(rule_id)
    if as_json:
        print_json(list(islice(rule.windows(start, end), limit or None)))
        return
    stretches = rule.coverage(start, end)
    print_strip(rule, stretches, rule.info().tz)
    rows = list(
        islice(rule.windows(start, end) if each else stretches, limit + 1 if limit else None)
    )
    print()
    print_windows(rows[: limit or None])
    if len(rows) > limit > 0:
        print(f"Those are the first {limit:,}. Give a later --start, or a larger --limit.")


@cli.command()
def gaps(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """List the spans that a rule lacks. `backfill fill-gaps` repairs them."""
    found = App(url, namespace=namespace).rules.get(rule_id).gaps()
    if as_json:
        print_json(found)
    else:
        print_gaps(found)


@cli.command()
def mark_done(
    rule_id: RuleId,
    start: Annotated[str, Option(metavar="TIME", help=_TIME)],
    end: Annotated[str, Option(metavar="TIME", help="The first instant that does not count.")],
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Count a span as covered, with no run."""
    rule = App(url, namespace=namespace).rules.get(rule_id)
    rule.mark_done(start, end)
    report(as_json, rule.info(), f"Marked as done in rule {rule_id}.")
    if not as_json:
        print_strip(rule, rule.coverage(start, end), rule.info().tz)


@cli.command()
def run(
    rule_id: RuleId, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Run the last closed window now, and print the job's id."""
    job = App(url, namespace=namespace).rules.get(rule_id).run_now()
    report(as_json, job.info() if as_json else None, job.id)


def _changing(verb: str) -> Callable[..., None]:
    def change(
        rule_id: Annotated[str | None, Argument(metavar="[RULE_ID]")] = None,
        prefix: Prefix = "",
        tag: Tag = None,
        url: Url = None,
        namespace: Namespace = None,
        as_json: AsJson = False,
    ) -> None:
        rules = App(url, namespace=namespace).rules
        if bool(rule_id) == bool(prefix or tag):
            raise InvalidInput("Give either a RULE_ID, or --tag or --prefix.")
        if not rule_id:
            count = getattr(rules, verb)(tag=tag, prefix=prefix)
            report(
                as_json, {"count": count}, f"{verb.title()}d {count:,} rule{'s' * (count != 1)}."
            )
            return
        getattr(rule := rules.get(rule_id), verb)()
        if verb == "delete":
            report(as_json, {"deleted": rule_id}, f"Rule {rule_id} is deleted.")
            return
        info = rule.info()
        next_run = f", and next runs at {cell(info.next_run_at)}" if info.next_run_at else ""
        report(as_json, info, f"Rule {rule_id} is {info.status}{next_run}.")

    return change


cli.command("put", help="Make a rule, or replace all its options.")(defining(is_update=False))
cli.command("update", help="Change some options. A list that you give replaces the old one.")(
    defining(is_update=True)
)
cli.command("pause", help="Stop rules from firing.")(_changing("pause"))
cli.command("resume", help="Let rules fire again, from their next window.")(_changing("resume"))
cli.command("delete", help="Delete rules that no running worker declares.")(_changing("delete"))
