"""`duetime job`"""

import sys
from collections.abc import Callable
from itertools import groupby, islice
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from duetime import App, DuetimeError, InvalidInput, Job, JobFailed, JobStatus, ServerUnavailable
from duetime._cli.options import AsJson, Most, Namespace, Url
from duetime._cli.output import WORK_FAILED, cell, print_fields, print_json, print_table, report
from duetime._model.jsonable import jsonable, parse_json, preview
from duetime._model.text import indented
from duetime._store.enqueue import read_task
from duetime._store.prefixes import complete_id

cli = Typer(help="Enqueue, inspect, signal, cancel, retry and delete jobs.", no_args_is_help=True)

Status = Annotated[str | None, Option("--status", metavar="STATUS", help="Only with this status.")]
Task = Annotated[str | None, Option("--task", metavar="NAME", help="Only of this task.")]
Queue = Annotated[str | None, Option("--queue", metavar="NAME", help="Only in this queue.")]
Rule = Annotated[str | None, Option("--rule", metavar="ID", help="Only runs of this rule.")]
Search = Annotated[
    str | None, Option(metavar="TEXT", help="Only with this in arguments or errors.")
]


@cli.command()
def enqueue(
    task: Annotated[str, Argument(metavar="TASK", help="The task's name.")],
    args: Annotated[str, Option(metavar="JSON", help="A list of arguments.")] = "[]",
    kwargs: Annotated[str, Option(metavar="JSON", help="An object of keyword arguments.")] = "{}",
    delay: Annotated[str | None, Option(metavar="DURATION", help="Start after this long.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Start then. Give a zone.")] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="By default the task's.")] = None,
    priority: Annotated[int | None, Option(metavar="N", help="Higher starts first.")] = None,
    expires: Annotated[
        str | None, Option(metavar="DURATION", help="Do not start it later than this past due.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar="TEXT", help="One unfinished job of the task has this key.")
    ] = None,
    key_ttl: Annotated[
        str | None, Option(metavar="DURATION", help="Keep the key this long after it completes.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Replace the job with this key.")] = False,
    after: Annotated[
        list[str] | None, Option(metavar="JOB_ID", help="Wait for this job. May be repeated.")
    ] = None,
    when: Annotated[
        str | None, Option(metavar="HOW", help="complete, or ended to run however those end.")
    ] = None,
    retries: Annotated[int | None, Option(metavar="N", help="By default the task's.")] = None,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="For each attempt.")] = None,
    give_up_after: Annotated[
        str | None, Option(metavar="DURATION", help="Start no attempt later than this past due.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the job, and print its result.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Enqueue a task by name, and print the job's id."""
    app = App(url, namespace=namespace)
    given: dict[str, Any] = {
        "delay": delay, "at": at, "queue": queue, "priority": priority, "expires": expires,
        "key": key, "key_ttl": key_ttl, "replace": replace, "retries": retries, "when": when,
        "timeout": timeout, "give_up_after": give_up_after,
        "after": after and [_job(app, each).id for each in after],
    }  # fmt: skip
    options = {name: value for name, value in given.items() if value is not None}
    arguments = parse_json(args, "--args"), parse_json(kwargs, "--kwargs")
    job = app.enqueue(task, *arguments, **options)
    if not wait:
        report(as_json, job.info() if as_json else None, job.id)
        return
    if not app.workers.list():
        print(f"No worker is running. Job {job.id} waits for one.", file=sys.stderr)
    try:
        print_json(job.result())
    except JobFailed:
        _show(job, as_json)
        raise Exit(WORK_FAILED) from None


@cli.command("list")
def list_jobs(
    status: Status = None,
    task: Task = None,
    queue: Queue = None,
    rule: Rule = None,
    search: Search = None,
    limit: Most = 50,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    app = App(url, namespace=namespace)
    listing = app.jobs.list(status, task, queue, rule, search)
    jobs = list(islice(listing, limit or None))
    if as_json:
        print_json(jobs)
        return
    print_table(
        ["Job", "Task", "Queue", "Status", "Attempts", "Due", "Arguments", "Last error"],
        (
            [
                j.id,
                j.task,
                j.queue,
                j.status,
                j.attempts,
                j.due_at.replace(microsecond=0),
                preview(j.args, j.kwargs, 40),
                j.errors[-1].type if j.errors else "",
            ]
            for j in jobs
        ),
        if_empty="" if jobs else f"No jobs match.{_doubt_about(app, task)}",
        spare=["Attempts", "Queue", "Arguments", "Due"],
    )


def _doubt_about(app: App, task: str | None) -> str:
    if task is None or app._core.store.run(read_task(task)):
        return ""
    return f" No worker has declared a task {task!r}. By default its name is module.function."


@cli.command()
def show(
    job_id: Annotated[str, Argument(metavar="JOB_ID")],
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Show a job with its arguments, result and errors."""
    _show(_job(App(url, namespace=namespace), job_id), as_json)


@cli.command()
def run_now(
    job_id: Annotated[str, Argument(metavar="JOB_ID")],
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Make a scheduled job due now."""
    job = _job(App(url, namespace=namespace), job_id)
    has_moved, info = job.run_now(), job.info()
    outcome = "is due now" if has_moved else f"was not scheduled. It is {info.status}"
    report(as_json, info, f"Job {job.id} {outcome}.")


@cli.command()
def signal(
    name: Annotated[str, Argument(metavar="NAME", help="The signal's name.")],
    job_id: Annotated[str | None, Option("--job", metavar="JOB_ID", help="To this job.")] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="To this task's job with --key.")
    ] = None,
    key: Annotated[str | None, Option(metavar="TEXT", help="The key of that job.")] = None,
    value: Annotated[str, Option(metavar="JSON", help="What the job receives.")] = "null",
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Send a signal to a job. The exit code is 1 if no unfinished job got it."""
    if bool(job_id) == bool(task or key) or bool(task) != bool(key):
        raise InvalidInput("Give either --job, or --task with --key.")
    app, data = App(url, namespace=namespace), parse_json(value, "--value")
    has_arrived = (
        _job(app, job_id).signal(name, data)
        if job_id
        else app.signal(task or "", key or "", name, data)
    )
    sentence = "The job has got the signal." if has_arrived else "No unfinished job got the signal."
    report(as_json, {"delivered": has_arrived}, sentence)
    if not has_arrived:
        raise Exit(WORK_FAILED)


def _job(app: App, id_or_prefix: str) -> Job[Any]:
    return app.jobs.get(app._core.store.run(complete_id("job", id_or_prefix)))


def _result_of(job: Job[Any]) -> dict[str, Any]:
    try:
        return {"result": job.result(0)}
    except ServerUnavailable:
        raise
    except DuetimeError as error:
        return {"result_error": str(error)}


def _show(job: Job[Any], as_json: bool) -> None:
    info = job.info()
    result = _result_of(job) if info.status is JobStatus.COMPLETE else {}
    if as_json:
        print_json(jsonable(info) | result)
        return
    run, progress = info.run, info.progress
    print_fields(
        {
            "Job": info.id,
            "Task": info.task,
            "Arguments": preview(info.args, info.kwargs, 2000),
            "Window": run
            and f"{cell(run.window_start)} to {cell(run.window_end)}, rule {run.rule_id}",
            "Queue": f"{info.queue}, priority {info.priority}",
            "Key": info.key,
            "Status": info.status
            + (f" for {info.waiting_for}" if info.waiting_for else "")
            + (", stopping" if info.stopping else ""),
            "Progress": progress and " of ".join(f"{n:,}" for n in progress if n is not None),
            "Attempts": info.attempts,
            "Enqueued": info.enqueued_at,
            "Due": info.due_at,
            "Started": info.started_at,
            "Finished": info.finished_at,
            "Result": result.get("result_error") or preview(list(result.values()), {}, 2000),
        }
    )
    if info.steps:
        print()
        print_table(
            ["Step", "Kind", "Started", "Finished", "Outcome", "Until"],
            (
                [s.name, s.kind, s.started_at, s.finished_at, s.outcome, s.ends_at]
                for s in info.steps
            ),
        )
    if info.stack is not None:
        print(f"\nIt has not stopped, and is at:{indented(info.stack)}")
    for error, alike in groupby(info.errors):
        times = f" ({count} times)" if (count := len(list(alike))) > 1 else ""
        print(f"\n{cell(error.type)}: {cell(error.message)}{times}{indented(error.traceback)}")


def _changing(verb: str, done: str) -> Callable[..., None]:
    def change(
        job_ids: Annotated[list[str] | None, Argument(metavar="[JOB_ID]...")] = None,
        status: Status = None,
        task: Task = None,
        queue: Queue = None,
        rule: Rule = None,
        search: Search = None,
        url: Url = None,
        namespace: Namespace = None,
        as_json: AsJson = False,
    ) -> None:
        filters = {
            "status": status,
            "task": task,
            "queue": queue,
            "rule_id": rule,
            "search": search,
        }
        if bool(job_ids) == any(filters.values()):
            raise InvalidInput("Give either job ids, or filters such as --status failed.")
        app = App(url, namespace=namespace)
        if job_ids:
            jobs = [_job(app, job_id) for job_id in job_ids]
            count = sum(getattr(job, verb)() is not False for job in jobs)
        else:
            count = getattr(app.jobs, verb)(**filters)
        doubt = "" if count else _doubt_about(app, task)
        report(as_json, {done: count}, f"{done.title()} {count:,} job{'s' * (count != 1)}.{doubt}")

    return change


cli.command("cancel", help="Cancel jobs, by id or by filter.")(_changing("cancel", "cancelled"))
cli.command("retry", help="Retry failed jobs, by id or by filter.")(_changing("retry", "retried"))
cli.command("delete", help="Delete ended jobs, by id or by filter.")(_changing("delete", "deleted"))
