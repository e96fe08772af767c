"""How a rule's coverage looks in a terminal. Times are in the rule's zone."""

from collections.abc import Sequence

from rich.text import Text

from duetime import Gap, Rule, Window, WindowStatus
from duetime._cli.output import console, print_table
from duetime._model.instants import format_local
from duetime._model.strips import coverage_cells

_WIDTH = 72
_MARKS = {
    WindowStatus.COMPLETE: ("█", "green"),
    WindowStatus.RUNNING: ("▶", "cyan"),
    WindowStatus.PENDING: ("·", "dim"),
    WindowStatus.FAILED: ("✗", "red"),
    WindowStatus.MISSED: ("!", "yellow"),
    WindowStatus.PAUSED: ("=", "yellow"),
    WindowStatus.STALE: ("~", "magenta"),
    WindowStatus.NOT_RUN: ("_", "dim"),
}


def print_strip(rule: Rule, stretches: Sequence[Window], zone: str) -> None:
    """A mark for each window if they fit, and else for each part of the time."""
    if not stretches:
        print("No window has closed yet.")
        return
    start, end = stretches[0].start, stretches[-1].end
    windows = rule.windows(start, end).page(size=_WIDTH)
    statuses = (
        coverage_cells(stretches, _WIDTH) if windows.cursor else [w.status for w in windows.items]
    )
    shown = {each.status for each in stretches}
    legend = (
        p for status, mark in _MARKS.items() if status in shown for p in (mark, f" {status}  ")
    )
    print(f"Coverage from {format_local(start)} to {format_local(end)} ({zone})")
    console().print(Text.assemble(*(_MARKS[status] for status in statuses)))
    console().print(Text.assemble(*legend))


def print_windows(windows: Sequence[Window]) -> None:
    print_table(
        ["From", "To", "Status", "Group", "Job", "Why"],
        (
            [format_local(w.start), format_local(w.end), w.status, w.group_id, w.job_id, w.reason]
            for w in windows
        ),
        spare=["Group", "Job"],
    )


def print_gaps(gaps: Sequence[Gap]) -> None:
    rows = ([format_local(gap.start), format_local(gap.end), gap.reason] for gap in gaps)
    print_table(["Gap from", "To", "Reason"], rows, "No gaps.")
