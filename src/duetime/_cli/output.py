"""Tables for people, and JSON for programs."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from rich import box
from rich.console import Console
from rich.table import Table

from duetime._model.durations import format_duration
from duetime._model.instants import format_instant
from duetime._model.jsonable import jsonable
from duetime._model.text import printable

WORK_FAILED, BAD_INPUT = 1, 2

_UNWRAPPED = 10_000


def console(stderr: bool = False) -> Console:
    """Names and messages are users' text, so nothing in them is markup."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _UNWRAPPED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    print(json.dumps(jsonable(value), indent=2))


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return format_instant(value).replace(".000Z", "Z")
    if isinstance(value, timedelta):
        millis = value // timedelta(milliseconds=1)
        return format_duration(millis if millis < 1000 else millis // 1000 * 1000)
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = ""
) -> None:
    rows = list(rows)
    if not rows:
        if if_empty:
            print(if_empty)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, sample in zip(headings, rows[0], strict=True):
        is_number = isinstance(sample, int | timedelta)
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    console().print(table)
