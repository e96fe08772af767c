"""A backfill group as rules by time. Its cost does not grow with the number of windows."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from duetime import Entry, EntryStatus, Schedule
from duetime._model.strips import slices, tone_of
from duetime.web._pages.formats import instant

_MOST_COLUMNS = 96
_run_at = attrgetter("run_at")


class Cell(NamedTuple):
    """Some windows of a rule. `left`, `width` and `done` are per cent of the row."""

    left: float
    width: float
    done: float  # how much of a cell that is under way is complete
    tone: EntryStatus
    hint: str
    first: datetime
    last: datetime
    size: int
    job_id: str | None


class Grid(NamedTuple):
    """`front` is the earliest cell that has windows still to run."""

    rows: dict[str, list[Cell]]
    times: list[datetime]
    front: Cell | None


def grid_of(
    schedules: Mapping[str, Schedule], since: datetime | None = None, until: datetime | None = None
) -> Grid:
    """Columns end at runs and not at even times, so that ranges far apart stay readable."""
    in_view = {
        rule_id: range(
            bisect_left(schedule, since, key=_run_at) if since else 0,
            bisect_right(schedule, until, key=_run_at) if until else len(schedule),
        )
        for rule_id, schedule in schedules.items()
    }
    ends = sorted(
        {
            schedules[rule_id][indexes[stop - 1]].run_at
            for rule_id, indexes in in_view.items()
            for _, stop in slices(len(indexes), _MOST_COLUMNS)
        }
    )
    columns = [ends[stop - 1] for _, stop in slices(len(ends), _MOST_COLUMNS)]
    rows, open_cells = {}, []
    for rule_id, indexes in in_view.items():
        cells = _row(schedules[rule_id], indexes, columns)
        rows[rule_id] = [cell for cell, _ in cells]
        open_cells += [cell for cell, is_open in cells if is_open]
    firsts = [cells[0].first for cells in rows.values() if cells]
    times = [min(firsts), columns[(len(columns) - 1) // 2], columns[-1]] if columns else []
    return Grid(rows, sorted(set(times)), min(open_cells, key=attrgetter("first"), default=None))


def _row(schedule: Schedule, indexes: range, columns: list[datetime]) -> list[tuple[Cell, bool]]:
    """A window that is longer than the columns spreads over those since the one before it."""
    cells: list[tuple[Cell, bool]] = []
    start, edge, width = indexes.start, 0, 100 / (len(columns) or 1)
    for number, end in enumerate(columns, 1):
        stop = _stop_of(schedule, end, start, indexes.stop, len(columns) - number + 1)
        if stop == start:
            continue
        if not cells and len(indexes) > 1:
            step = schedule[start + 1].run_at - schedule[start].run_at
            earlier = (at for at in columns[: number - 1] if schedule[start].run_at - at >= step)
            edge = sum(1 for _ in earlier)
        cells.append(_cell(schedule, start, stop, edge * width, (number - edge) * width))
        start, edge = stop, number
    return cells


def _stop_of(schedule: Schedule, end: datetime, start: int, stop: int, columns_left: int) -> int:
    """The index after the last entry up to `end`. Windows are mostly even, so a guess is close."""
    guess = start + (stop - start) // columns_left
    low, high = max(guess - 3, start), min(guess + 3, stop)
    if low > start and schedule[low - 1].run_at > end:
        low = start
    if high < stop and schedule[high].run_at <= end:
        high = stop
    return bisect_right(schedule, end, low, high, key=_run_at)


def _cell(
    schedule: Schedule, start: int, stop: int, left: float, width: float
) -> tuple[Cell, bool]:
    counts, first, last = schedule.counts(start, stop), schedule[start], schedule[stop - 1]
    tone, size = tone_of(counts), stop - start
    telling: Entry | None = next(
        (each for each in schedule.exceptions(start, stop) if each.status is tone), None
    )
    if size == 1:
        hint = f"{instant(last.run_at)}: {tone}"
    else:
        parts = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
        hint = f"{instant(first.run_at)} to {instant(last.run_at)}: {parts}"
    if telling and telling.error:
        hint += f". {telling.error[:200]}"
    job_id = telling.job_id if telling and (size == 1 or telling.error) else None
    is_open = bool(counts[EntryStatus.PENDING] or counts[EntryStatus.RUNNING])
    share = counts[EntryStatus.COMPLETE] / size if is_open and not job_id else 0
    left, width, done = (round(each, 3) for each in (left, width, width * share))
    return Cell(left, width, done, tone, hint, first.run_at, last.run_at, size, job_id), is_open
