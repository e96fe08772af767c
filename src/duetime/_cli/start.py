"""The program's entry. It answers `--help` and `--version` without loading the commands."""

import sys

import duetime
from duetime._cli.importing import lasting_imports

# A test keeps this in step with the commands themselves.
OVERVIEW = """\
Usage: duetime COMMAND [OPTIONS]

Jobs on time, and rules with backfills, on Redis or Valkey.

Commands:
  dev        Run a private server (its data is in .duetime/), a reloading worker and the dashboard.
  worker     Run an app's jobs in supervised worker processes.
  producer   Only move due jobs and fire rules, for when workers scale to zero.
  web        Serve the dashboard, the HTTP API and /metrics.
  status     Show the queues, how late they are, and the workers.
  doctor     Check that the server is set up to keep jobs safe, and name each fix.
  job        Enqueue, inspect, signal, cancel, retry and delete jobs.
  task       Show how each task's jobs have gone.
  queue      List, pause, resume and clear queues.
  rule       Make, inspect and control rules.
  backfill   Run rules over past windows.

Options:
  --version  Show the version.
  --help     Show this. `duetime COMMAND --help` shows a command's options.
"""


def start() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["--help"], ["-h"]):
        print(OVERVIEW, end="")
    elif arguments == ["--version"]:
        print(f"duetime {duetime.__version__}")
    else:
        with lasting_imports():
            from duetime._cli.main import main

        main(arguments)
