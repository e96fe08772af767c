"""The `duetime` command."""

import io
import sys

import typer

from duetime import DuetimeError
from duetime._cli import backfill, doctor, jobs, processes, queues, rules, status, tasks, web
from duetime._cli.output import BAD_INPUT, WORK_FAILED
from duetime._worker.supervisor import StartFailed

cli = typer.Typer(
    help="Jobs on time, and rules with backfills, on Redis or Valkey.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # its help shows flags as if they took a value
    pretty_exceptions_enable=False,  # they would show local variables, such as a URL
)
cli.command()(processes.dev)
cli.command()(processes.worker)
cli.command()(processes.producer)
cli.command()(web.web)
cli.command()(status.status)
cli.command()(doctor.doctor)
cli.add_typer(jobs.cli, name="job")
cli.add_typer(tasks.cli, name="task")
cli.add_typer(queues.cli, name="queue")
cli.add_typer(rules.cli, name="rule")
cli.add_typer(backfill.cli, name="backfill")


def main(arguments: list[str] | None = None, program: str = "duetime") -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that lacks some characters
    try:
        cli(arguments, prog_name=program)
    except DuetimeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except StartFailed as error:
        print(f"Error: the app did not start: {error}.", file=sys.stderr)
        sys.exit(WORK_FAILED)
