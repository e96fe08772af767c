"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Url = Annotated[
    str | None,
    Option(
        "--url",
        metavar="URL",
        help="The server. By default $DUETIME_URL, else this project's private one.",
    ),
]
Namespace = Annotated[
    str | None,
    Option("--namespace", metavar="NAME", help="By default $DUETIME_NAMESPACE, else duetime."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
AppPath = Annotated[
    str, Argument(metavar="APP", help="module:attribute, importable from the current folder.")
]
Most = Annotated[int, Option("--limit", min=0, metavar="N", help="How many at most. 0 is all.")]
