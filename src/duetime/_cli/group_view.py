"""How a backfill group looks in a terminal."""

import sys
from collections.abc import Mapping
from contextlib import suppress

from rich import progress
from rich.text import Text
from typer import Exit

from duetime import App, EntryStatus, Group, GroupInfo, GroupStatus, NotFound, Schedule, Span
from duetime._cli.output import cell, console, print_json, print_table
from duetime._model.strips import slices, tone_of

_REDRAW_SECONDS = 0.2
_INTERRUPTED = 130
_STRIP_WIDTH, _MOST_STRIPS, _MOST_NOTES, _PLANNED_ENTRIES = 60, 50, 5, 1000
_MARKS = {
    EntryStatus.COMPLETE: ("█", "green"),
    EntryStatus.RUNNING: ("▶", "cyan"),
    EntryStatus.PENDING: ("·", "dim"),
    EntryStatus.FAILED: ("✗", "red"),
    EntryStatus.CANCELLED: ("-", "yellow"),
}


def runs_done(info: GroupInfo) -> tuple[int, int]:
    total = sum(each.total for each in info.backfills)
    left = sum(
        b.counts[s] for b in info.backfills for s in (EntryStatus.PENDING, EntryStatus.RUNNING)
    )
    return total - left, total


def follow(app: App, group: Group) -> None:
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
    runs = bar.add_task("runs", total=None)
    try:
        print(f"Following group {group.id}", file=sys.stderr)
        if not app.workers.list():
            print("No worker is running. The group waits for one.", file=sys.stderr)
        with bar:
            while True:
                with suppress(TimeoutError):
                    group.join(_REDRAW_SECONDS)
                info = group.info()
                done, total = runs_done(info)
                bar.update(runs, total=total, completed=done)
                if info.status is not GroupStatus.RUNNING:
                    return
    except KeyboardInterrupt:
        print(
            f"The group goes on running.\n  To follow it: duetime backfill show {group.id} --wait\n"
            f"  To end it:    duetime backfill cancel {group.id}",
            file=sys.stderr,
        )
        raise Exit(_INTERRUPTED) from None


def _left_out(spans: Mapping[str, Span | None]) -> list[str]:
    notes = [
        f"{rule_id}: {cell(span.start)} to {cell(span.end)} is left out, since it has not closed."
        for rule_id, span in spans.items()
        if span
    ]
    return notes[:_MOST_NOTES]


def print_plan(plan: Mapping[str, Schedule], as_json: bool) -> None:
    if as_json:
        print_json(
            [
                {
                    "rule_id": rule_id,
                    "total": len(s),
                    "left_out": s.left_out,
                    "schedule": s[:_PLANNED_ENTRIES],
                }
                for rule_id, s in plan.items()
            ]
        )
        return
    print_table(
        ["Rule", "Interval", "Runs", "First run at", "Last run at"],
        (
            [rule_id, s[0].interval, len(s), s[0].run_at, s[-1].run_at]
            if s
            else [rule_id, None, 0, None, None]
            for rule_id, s in plan.items()
        ),
    )
    for note in _left_out({rule_id: s.left_out for rule_id, s in plan.items()}):
        print(note)
    print("\nEach run covers the window that ends at its time. This dry run started nothing.")


def print_group(app: App, group: Group, as_json: bool) -> GroupInfo:
    info = group.info()
    if as_json:
        print_json(info)
        return info
    print_table(
        ["Rule", "Start", "End", "Total", *(status.title() for status in EntryStatus)],
        (
            [b.rule_id, b.start, b.end, b.total, *(b.counts[s] for s in EntryStatus)]
            for b in info.backfills
        ),
        spare=["Total", "Start"],
    )
    schedules = group.schedules([each.rule_id for each in info.backfills[:_MOST_STRIPS]])
    _print_strips(schedules)
    reason = f": {cell(info.reason)}" if info.reason else "."
    print(f"\nGroup {info.id} ({info.mode}) is {info.status}{reason}")
    for note in _notes(app, info, schedules):
        print(f"  {note}")
    return info


def _print_strips(schedules: Mapping[str, Schedule]) -> None:
    screen, width = console(), min(max(map(len, schedules)), 18)
    print()
    for rule_id, schedule in schedules.items():
        tones = (tone_of(schedule.counts(*part)) for part in slices(len(schedule), _STRIP_WIDTH))
        screen.print(
            Text.assemble(f"{rule_id[:width]:<{width}} ", *(_MARKS[tone] for tone in tones))
        )
    legend = (part for status, mark in _MARKS.items() for part in (mark, f" {status}  "))
    screen.print(Text.assemble(" " * (width + 1), *legend))


def _notes(app: App, info: GroupInfo, schedules: Mapping[str, Schedule]) -> list[str]:
    """The failures, what the open runs are doing, and what can be done about it."""
    entries = [(entry, rule_id) for rule_id, s in schedules.items() for entry in s.exceptions()]
    notes = _left_out({each.rule_id: each.left_out for each in info.backfills})
    for entry, rule_id in sorted(entries, key=lambda pair: pair[0].run_at)[:_MOST_NOTES]:
        state = entry.error or entry.status
        if entry.job_id and not entry.error:
            with suppress(NotFound):
                job = app.jobs.get(entry.job_id).info()
                state = f"waiting for {job.waiting_for}" if job.waiting_for else job.status
                state += f" for {cell(job.due_at)}" if job.status == "scheduled" else ""
        job_note = f" (job {entry.job_id})" if entry.job_id else ""
        notes.append(f"{rule_id} at {cell(entry.run_at)}{job_note}: {cell(state)}")

    has_failures = any(
        b.counts[EntryStatus.FAILED] + b.counts[EntryStatus.CANCELLED] for b in info.backfills
    )
    if info.status is GroupStatus.RUNNING and not app.workers.list():
        notes.append("It waits for a worker: none is running.")
    if info.status in (GroupStatus.PAUSED, GroupStatus.FAILED) and has_failures:
        notes.append(f"To run the failed entries again: duetime backfill retry {info.id}")
    if info.status is GroupStatus.PAUSED:
        notes.append(f"To go on{' without them' * has_failures}: duetime backfill resume {info.id}")
    return notes
