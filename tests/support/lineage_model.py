"""What rules have computed, worked out window by window from the manual's words."""

import statistics
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

ORIGIN = datetime(2027, 1, 4, tzinfo=UTC)
_REACH = timedelta(days=3)


class Window(NamedTuple):
    rule: str
    start: datetime
    end: datetime


def _boundaries(options):
    first, last = ORIGIN - _REACH, ORIGIN + _REACH
    if every := options.get("every"):
        origin = options.get("start", first)
        steps = range((first - origin) // every, (last - origin) // every)
        return [origin + every * step for step in steps]
    firings = CronSim(options["cron"], first.astimezone(ZoneInfo(options["tz"])))
    return [at.astimezone(UTC) for at in takewhile(lambda at: at < last, firings)]


class LineageModel:
    """`rules` maps ids to options, with `after` as a list of `Upstream`."""

    def __init__(self, rules):
        self.rules, self.done, self.stale = rules, set(), set()
        self.windows = {
            rule: [Window(rule, *pair) for pair in pairwise(_boundaries(options))]
            for rule, options in rules.items()
        }
        self._usual = {
            rule: statistics.median_low(w.end - w.start for w in windows)
            for rule, windows in self.windows.items()
        }
        self._needs, self.running, self._dirty = {}, {}, set()

    def needs(self, window):
        return {w for w in self.reads(window) if w.end > self.rules[w.rule].get("start", w.start)}

    def reads(self, window):
        if window not in self._needs:
            upstreams = self.rules[window.rule]["after"]
            self._needs[window] = {w for each in upstreams for w in self._needs_of(window, each)}
        return self._needs[window]

    def _needs_of(self, own, upstream):
        options, theirs = self.rules[upstream.rule_id], self.windows[upstream.rule_id]
        theirs = [w for w in theirs if w.start < options.get("end", w.end)]
        if self._usual[upstream.rule_id] < self._usual[own.rule]:
            needed = [w for w in theirs if w.start < own.end and w.end > own.start - upstream.back]
        else:
            ended = [w for w in theirs if w.end <= own.end]
            needed = [w for w in ended if w.end > own.start - upstream.back] or ended[-1:]
        return [w for w in needed if upstream.overlap or w.end <= own.end]

    def start(self, job_id, window, ignores_upstream):
        assert window in self.windows[window.rule]
        assert ignores_upstream or self.needs(window) <= self.done, "it started without its input"
        self.running[job_id] = window
        self._dirty.discard(job_id)

    def complete(self, job_id):
        window = self.running.pop(job_id)
        if job_id in self._dirty:
            self._make_stale(window)
        else:
            self.mark_done(window)
            self._tell_readers(window)

    def fail(self, job_id, is_live, is_cancelled):
        window = self.running.pop(job_id)
        if window in self.done and not is_live:
            self.done.remove(window)
            self._tell_readers(window)
        if not is_cancelled:
            self.stale.discard(window)

    def mark_done(self, window):
        self.done.add(window)
        self.stale.discard(window)

    def _make_stale(self, window):
        self.done.discard(window)
        self.stale.add(window)
        self._tell_readers(window)

    def _tell_readers(self, changed):
        self._dirty |= {
            job for job, window in self.running.items() if changed in self.reads(window)
        }
        for window in [each for each in self.done if changed in self.reads(each)]:
            self._make_stale(window)
