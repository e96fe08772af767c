"""A backfill's windows, and its entries."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, overload

from duetime._model.cron import Cron, Stretch
from duetime._model.errors import InvalidInput
from duetime._model.group_records import Entry, EntryStatus, Span
from duetime._model.instants import format_local, to_datetime
from duetime._model.spans import Range
from duetime._model.timing import Timing

MOST_CRON_WINDOWS = 1_000_000


class BackfillPlan(Timing, kw_only=True, omit_defaults=True):
    """One rule's part in a group. Its ranges are a part of the group's."""

    rule: str
    start: int
    end: int
    total: int
    first_range: int
    ranges: int
    left_out: Range | None = None
    is_quiet: bool = False


class Failure(NamedTuple):
    status: EntryStatus
    error: str
    job_id: str | None


class Windows:
    """The ends of the windows in some ranges, oldest first."""

    def __init__(self, timing: int | Cron, ranges: Sequence[Range]) -> None:
        self._stretches: list[Stretch] = []
        self._firsts = [0]  # the index at which each stretch begins, and then the length
        for start, end in ranges:
            for stretch in (
                [(start, range(timing, end - start + 1, timing))]
                if isinstance(timing, int)
                else timing.days_between(start, end)
            ):
                self._stretches.append(stretch)
                self._firsts.append(self._firsts[-1] + len(stretch[1]))
                if isinstance(timing, Cron) and len(self) > MOST_CRON_WINDOWS:
                    raise InvalidInput(
                        "a cron rule is backfilled a million windows at a time at most."
                    )

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> int:
        which = bisect_right(self._firsts, index) - 1
        base, times = self._stretches[which]
        return base + times[index - self._firsts[which]]


_remembered_windows = lru_cache(maxsize=32)(Windows)  # a page asks for the same ones each second


def windows_of(timing: Timing, ranges: Sequence[Range]) -> Windows:
    make = _remembered_windows if timing.cron else Windows
    return make(timing.every or timing.firings, tuple(ranges))


class EntryStates(NamedTuple):
    """Which windows have been reached, and those that are not simply complete, by run_at."""

    reached: range
    failures: Mapping[int, Failure]
    redo: Collection[int]
    open_runs: Mapping[int, tuple[str, bool]]  # job id, and whether a worker has it
    is_cancelled: bool


NOT_STARTED = EntryStates(range(0), {}, (), {}, False)


def span_of(span: Range | None) -> Span | None:
    return span and Span(to_datetime(span[0]), to_datetime(span[1]))


class Schedule(Sequence[Entry]):
    """A backfill's entries at one instant, oldest first, computed when asked for.

    `left_out` is the span that was asked for too, but had not closed.
    """

    def __init__(
        self,
        interval: str,
        windows: Windows,
        left_out: Range | None,
        states: EntryStates = NOT_STARTED,
    ) -> None:
        self._interval, self._windows, self._states = interval, windows, states
        self.left_out = span_of(left_out)

    def __len__(self) -> int:
        return len(self._windows)

    def __repr__(self) -> str:
        span = self.left_out
        rest = span and f"; {format_local(span.start)} to {format_local(span.end)} is left out"
        return f"<Schedule of {len(self):,} entries{rest or ''}>"

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        chosen = range(len(self))[index]
        return self._entry(chosen) if isinstance(chosen, int) else [*map(self._entry, chosen)]

    def counts(self, start: int = 0, stop: int | None = None) -> dict[EntryStatus, int]:
        """How many of the entries in this slice have each status. Its length costs nothing."""
        indexes, states = range(len(self))[start:stop], self._states
        counts = dict.fromkeys(EntryStatus, 0)
        if not indexes:
            return counts
        reached = states.reached
        first, last = (
            bisect_right(self._windows, at) for at in (reached.start - 1, reached.stop - 1)
        )
        counts[EntryStatus.COMPLETE] = len(
            range(max(first, indexes.start), min(last, indexes.stop))
        )
        counts[self._waiting_status] += len(indexes) - counts[EntryStatus.COMPLETE]
        for entry in self.exceptions(start, stop):
            counts[EntryStatus.COMPLETE] -= 1
            counts[entry.status] += 1
        return counts

    def exceptions(self, start: int = 0, stop: int | None = None) -> list[Entry]:
        """The entries in this slice that have been reached, and are not complete."""
        indexes, states = range(len(self))[start:stop], self._states
        if not indexes:
            return []
        span = range(self._windows[indexes[0]], self._windows[indexes[-1]] + 1)
        run_ats = (*states.failures, *states.redo, *states.open_runs)
        return [self._entry_at(run_at) for run_at in sorted(at for at in run_ats if at in span)]

    @property
    def _waiting_status(self) -> EntryStatus:
        return EntryStatus.CANCELLED if self._states.is_cancelled else EntryStatus.PENDING

    def _entry(self, index: int) -> Entry:
        return self._entry_at(self._windows[index])

    def _entry_at(self, at: int) -> Entry:
        states, run_at = self._states, to_datetime(at)
        if failure := states.failures.get(at):
            return Entry(run_at, failure.status, self._interval, failure.error, failure.job_id)
        if at in states.open_runs:
            job_id, is_running = states.open_runs[at]
            status = EntryStatus.RUNNING if is_running else self._waiting_status
            return Entry(run_at, status, self._interval, job_id=job_id)
        is_complete = at in states.reached and at not in states.redo
        return Entry(
            run_at, EntryStatus.COMPLETE if is_complete else self._waiting_status, self._interval
        )
