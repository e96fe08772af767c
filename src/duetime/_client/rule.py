"""A handle on one rule."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from duetime._client.coverage import gaps_of, known_since, timeline_of
from duetime._client.defining import Definer
from duetime._client.job import Job
from duetime._client.listing import Listing, whole
from duetime._client.rule_info import describe
from duetime._model.errors import Conflict, InvalidInput, brief
from duetime._model.instants import EARLIEST, LATEST, Instant, instant_millis, to_datetime
from duetime._model.names import check_known
from duetime._model.rule_records import Gap, RuleInfo, Window
from duetime._model.rules import RuleFields, UpdateOptions
from duetime._model.spans import ALWAYS, Range
from duetime._store import rules
from duetime._store.requests import Operation, Page
from duetime._store.rules import StoredRule

if TYPE_CHECKING:
    from duetime._client.core import Core

Bound: TypeAlias = Instant | date  # a bare date is midnight in the rule's zone


def _span(rule: RuleFields, start: Bound, end: Bound) -> Range:
    span = instant_millis(start, "start", rule.zone), instant_millis(end, "end", rule.zone)
    if span[1] < span[0]:
        raise InvalidInput("end is before start. Swap them.")
    return span


class Rule:
    """A rule that the server holds."""

    def __init__(self, core: "Core", definer: Definer, rule_id: str) -> None:
        self._core, self._definer = core, definer
        self.id = rule_id

    def __repr__(self) -> str:
        return f"<Rule {self.id}>"

    def info(self) -> RuleInfo:
        """The rule as it is now."""
        return self._core.store.run(self._info())

    async def ainfo(self) -> RuleInfo:
        """The async twin of `info`."""
        return await self._core.store.arun(self._info())

    def gaps(self) -> Sequence[Gap]:
        """The spans that the rule should have covered and has not, oldest first."""
        return self._core.store.run(self._gaps())

    def agaps(self) -> Listing[Gap]:
        """The async twin of `gaps`."""
        return whole(self._core.store, self._gaps)

    def windows(self, start: Bound | None = None, end: Bound | None = None) -> Listing[Window]:
        """The windows that overlap this span, oldest first. By default, all that have closed."""
        return Listing(self._core.store, lambda at, size: self._windows(start, end, at, size))

    awindows = windows

    def coverage(self, start: Bound | None = None, end: Bound | None = None) -> Sequence[Window]:
        """Like `windows`, but those in a row that are alike are one item. Its length is free."""
        return self._core.store.run(self._coverage(start, end))

    def acoverage(self, start: Bound | None = None, end: Bound | None = None) -> Listing[Window]:
        """The async twin of `coverage`."""
        return whole(self._core.store, lambda: self._coverage(start, end))

    def mark_done(self, start: Bound, end: Bound) -> None:
        """Count a span as covered, with no run. What is still to come is left out."""
        self._core.store.run(self._mark_done(start, end))

    async def amark_done(self, start: Bound, end: Bound) -> None:
        """The async twin of `mark_done`."""
        await self._core.store.arun(self._mark_done(start, end))

    def run_now(self) -> Job[Any]:
        """Run the last closed window, also if the rule is paused. It must have its input."""
        return self._core.store.run(self._run_now())

    async def arun_now(self) -> Job[Any]:
        """The async twin of `run_now`."""
        return await self._core.store.arun(self._run_now())

    def update(self, **options: Unpack[UpdateOptions]) -> None:
        """Change these options of `put`, and keep the rest."""
        self._core.store.run(self._update(options))

    async def aupdate(self, **options: Unpack[UpdateOptions]) -> None:
        """The async twin of `update`."""
        await self._core.store.arun(self._update(options))

    def pause(self) -> None:
        """Stop firing. The windows that close meanwhile become a gap."""
        self._core.store.run(rules.change_rule(self.id, "pause"))

    async def apause(self) -> None:
        """The async twin of `pause`."""
        await self._core.store.arun(rules.change_rule(self.id, "pause"))

    def resume(self) -> None:
        """Fire again, from the next window that closes."""
        self._core.store.run(rules.change_rule(self.id, "resume"))

    async def aresume(self) -> None:
        """The async twin of `resume`."""
        await self._core.store.arun(rules.change_rule(self.id, "resume"))

    def delete(self) -> None:
        """Remove the rule with its coverage, and cancel its runs that have not started."""
        self._core.store.run(rules.change_rule(self.id, "delete"))

    async def adelete(self) -> None:
        """The async twin of `delete`."""
        await self._core.store.arun(rules.change_rule(self.id, "delete"))

    def _read(self, span: Range | None = None) -> Operation[tuple[int, StoredRule]]:
        now, found = yield from rules.read_rules([self.id], span)
        if not found:
            raise rules.no_rule(self.id)
        return now, found[self.id]

    def _info(self) -> Operation[RuleInfo]:
        return describe(self._core, (yield from self._read())[1])

    def _gaps(self) -> Operation[Sequence[Gap]]:
        return gaps_of((yield from self._read(ALWAYS))[1])

    def _whole_span(
        self, start: Bound | None, end: Bound | None
    ) -> Operation[tuple[StoredRule, Range]]:
        """From the first window's start to the last one's end. Without `start`, all is read."""
        now, rule = yield from self._read(ALWAYS if start is None else None)
        fields = rule.definition.fields
        if start is not None and end is not None:
            first, last = _span(fields, start, end)
        else:
            zone = fields.zone
            first = known_since(rule) if start is None else instant_millis(start, "start", zone)
            last = fields.floor(now) if end is None else instant_millis(end, "end", zone)
        if first >= last:
            return rule, (first, first)
        first = fields.floor(first) if fields.floor(first) >= EARLIEST else fields.next(first)
        return rule, (first, min(fields.ceil(last), fields.last, fields.floor(LATEST)))

    def _coverage(self, start: Bound | None, end: Bound | None) -> Operation[Sequence[Window]]:
        rule, span = yield from self._whole_span(start, end)
        if span[0] >= span[1]:
            return []
        if not rule.coverage:
            _, rule = yield from self._read(span)
        return timeline_of(rule, with_jobs=False).stretches(*span)

    def _windows(
        self, start: Bound | None, end: Bound | None, cursor: str | None, size: int
    ) -> Operation[Page[Window]]:
        rule, (first, last) = yield from self._whole_span(
            _resumed(cursor) if cursor else start, end
        )
        fields, stop = rule.definition.fields, first
        for _ in range(size):
            stop = fields.next(stop) if stop < last else stop
        if stop == first:
            return Page([])
        _, rule = yield from self._read((first, stop))
        windows = timeline_of(rule, with_jobs=True).windows(first, stop)
        return Page(list(windows), str(stop) if stop < last else None)

    def _mark_done(self, start: Bound, end: Bound) -> Operation[None]:
        now, rule = yield from self._read()
        first, last = _span(rule.definition.fields, start, end)
        if first == last:
            raise InvalidInput("The span is empty: its end does not count. Give a later end.")
        if first >= now:
            raise InvalidInput("start: only the past can be marked as done.")
        yield from rules.mark_done(self.id, (first, min(last, now)))

    def _run_now(self) -> Operation[Job[Any]]:
        now, rule = yield from self._read()
        fields = rule.definition.fields
        if (end := fields.closed_until(now)) <= fields.first:
            raise Conflict(f"No window of rule {self.id!r} has closed since its start.")
        return Job(self._core, (yield from rules.run_window(self.id, (fields.floor(end - 1), end))))

    def _update(self, options: UpdateOptions) -> Operation[None]:
        check_known(
            options, UpdateOptions.__optional_keys__, "an option of a rule made at run time"
        )
        while True:  # until nobody else has changed it meanwhile
            _, rule = yield from self._read()
            changed = yield from self._definer.changed(rule.definition, options)
            if (yield from rules.put_rule(changed, replacing=rule.fingerprint)):
                return


def _resumed(cursor: str) -> datetime:
    if not (cursor.isascii() and cursor.removeprefix("-").isdigit() and len(cursor) < 16):
        raise InvalidInput(f"cursor: give the one of the page before, not {brief(cursor)}.")
    return to_datetime(min(max(int(cursor), EARLIEST), LATEST))
