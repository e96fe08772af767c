"""`manage.py duetime ...`"""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from duetime._cli.main import main
from duetime.django._project import app_options, project_app

_APP = "duetime.django._loaded:app"
_TAKE_APP = ("dev", "worker")


class Command(BaseCommand):
    """The `duetime` command, with this project's app, server and namespace filled in."""

    help = __doc__ or ""
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Options are duetime's to read, but for the two that Django has acted on by now."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        end = argv.index("--") if "--" in argv else len(argv)
        self.handle(*parser.parse_known_args(argv[2:end])[1], *argv[end:])

    def handle(self, *args: str, **_options: Any) -> None:
        arguments = list(args)
        os.environ["DUETIME_NAMESPACE"] = project_app().namespace
        if url := app_options().get("url"):
            os.environ["DUETIME_URL"] = url  # not --url, which `ps` would show
        if arguments and arguments[0] in _TAKE_APP:
            arguments.insert(1, _APP)
            # Worker processes must find the project, from whatever folder manage.py was run.
            os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        try:
            main(arguments, "manage.py duetime")
        except SystemExit as ending:
            if ending.code:  # so that call_command() returns after a success
                raise
