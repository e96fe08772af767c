"""A rule's windows and their statuses, from the spans that the server keeps."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from duetime._model.instants import to_local
from duetime._model.rule_records import Window, WindowStatus
from duetime._model.rules import RuleFields
from duetime._model.spans import ALWAYS, NEVER, without

# A window that has several statuses shows the one that most needs to be seen.
BY_URGENCY = (
    WindowStatus.FAILED,
    WindowStatus.RUNNING,
    WindowStatus.STALE,
    WindowStatus.MISSED,
    WindowStatus.PAUSED,
    WindowStatus.PENDING,
    WindowStatus.NOT_RUN,
    WindowStatus.COMPLETE,
)
_RANKS = {status: rank for rank, status in enumerate(BY_URGENCY)}


class Stretch(NamedTuple):
    start: int
    end: int
    status: WindowStatus
    reason: str | None = None
    group_id: str | None = None
    job_id: str | None = None


def _paint(below: Sequence[Stretch], layer: Iterable[Stretch]) -> list[Stretch]:
    """Where the layer's own stretches overlap, the earlier one shows."""
    painted, edge = [], -NEVER
    for each in sorted(layer, key=attrgetter("start")):
        if each.end > max(edge, each.start):
            painted.append(each if each.start >= edge else each._replace(start=edge))
            edge = each.end
    holes = [(each.start, each.end) for each in painted]
    for each in below:
        for start, end in without([(each.start, each.end)], holes):
            painted.append(Stretch(start, end, *each[2:]))
    return sorted(painted, key=attrgetter("start"))


class Timeline:
    """Each layer covers those before it. What none has is `not_run`."""

    def __init__(self, rule: RuleFields, layers: Iterable[Sequence[Stretch]]) -> None:
        self._rule, self._zone = rule, rule.zone
        self._stretches = [Stretch(*ALWAYS, WindowStatus.NOT_RUN)]
        for layer in filter(None, layers):
            self._stretches = _paint(self._stretches, layer)

    def windows(self, start: int, end: int) -> Iterator[Window]:
        """`start` and `end` are boundaries of windows."""
        while start < end:
            stop = self._rule.next(start)
            yield self._shown(start, stop, self._most_urgent(start, stop))
            start = stop

    def stretches(self, start: int, end: int) -> list[Window]:
        """Like `windows`, with those in a row that are alike as one."""
        found: list[Stretch] = []
        while start < end:
            stop = self._rule.floor(min(next(self._within(start, end)).end, end))
            stop = stop if stop > start else self._rule.next(start)
            kind = self._most_urgent(start, stop)[2:]
            first = found.pop().start if found and found[-1][2:] == kind else start
            found.append(Stretch(first, stop, *kind))
            start = stop
        return [self._shown(each.start, each.end, each) for each in found]

    def _within(self, start: int, end: int) -> Iterator[Stretch]:
        first = bisect_right(self._stretches, start, key=attrgetter("end"))
        following = map(self._stretches.__getitem__, range(first, len(self._stretches)))
        return takewhile(lambda each: each.start < end, following)

    def _most_urgent(self, start: int, end: int) -> Stretch:
        return min(self._within(start, end), key=lambda each: _RANKS[each.status])

    def _shown(self, start: int, end: int, stretch: Stretch) -> Window:
        return Window(to_local(start, self._zone), to_local(end, self._zone), *stretch[2:])
