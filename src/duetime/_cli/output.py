"""Tables for people, and JSON for programs."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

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


def print_json(value: object, in_one_line: bool = False) -> None:
    print(json.dumps(jsonable(value), indent=None if in_one_line else 2), flush=True)


def report(as_json: bool, value: object, sentence: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(sentence)


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return format_instant(value).replace(".000Z", "Z")
    if isinstance(value, timedelta):
        millis = value // timedelta(milliseconds=1)
        return format_duration(millis if millis < 1000 else millis // 1000 * 1000)
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    if_empty: str = "",
    spare: Sequence[str] = (),
) -> RenderableType:
    """Empty columns are left out, and so are the `spare` ones that a terminal has no room for."""
    rows = list(rows)
    if not rows:
        return if_empty
    first = dict(zip(headings, rows[0], strict=True))
    texts = zip(headings, zip(*(map(cell, row) for row in rows), strict=True), strict=True)
    columns = {heading: column for heading, column in texts if any(column)}
    room = console().width
    for heading in spare:
        if sum(max(map(cell_len, (h, *column))) + 2 for h, column in columns.items()) - 2 > room:
            columns.pop(heading, None)

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for heading in columns:
        is_number = isinstance(first[heading], int | timedelta)
        made.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for row in zip(*columns.values(), strict=True):
        made.add_row(*map(Text, row))
    return made


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    if_empty: str = "",
    spare: Sequence[str] = (),
) -> None:
    """Cells are never folded, so that an id can be copied in one piece."""
    screen = console()
    screen.width = _UNWRAPPED
    screen.print(table(headings, rows, if_empty, spare))


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if text := cell(value):
            print(f"{name:<{width}}  {text}")
