"""`duetime doctor`"""

from typing import Annotated

from typer import Exit, Option

from duetime import App, CheckStatus
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import WORK_FAILED, cell, print_json


def doctor(
    replicas: Annotated[
        int | None, Option(metavar="N", help="What the app gives as `replicas`.")
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Check that the server is set up to keep jobs safe, and name each fix."""
    checks = App(url, namespace=namespace, replicas=replicas).doctor()
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            print(f"{check.status:<8} {check.name:<12} {cell(check.detail)}")
            if check.fix:
                print(f"{'':<21} Fix: {check.fix}")
    if any(check.status is CheckStatus.ERROR for check in checks):
        raise Exit(WORK_FAILED)
