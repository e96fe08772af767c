"""Rules that note their runs, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta

from support.by_hand import HandWorker

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def utc(text):
    """Reads "01-04 15:05" as a time in 2027."""
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=UTC)


def short(moment):
    return moment.astimezone(UTC).strftime("%m-%d %H:%M")


def span(rule_id, start, end):
    return {"rule_id": rule_id, "start": f"2027-{start}", "end": f"2027-{end}"}


class Pipeline:
    """`failing` and `hanging` hold pairs of a rule and a window's start, as `short` gives it.

    `inputs` has, for each run, the hours of `load` within its window that had run when it started.
    """

    def __init__(self, app, clock):
        self.app, self.clock, self.worker = app, clock, None
        self.runs, self.inputs, self.failing, self.hanging, self.jobs = [], {}, set(), set(), []
        self._loaded = set()

    def rule(self, rule_id, **options):
        self.app.rule(id=rule_id, name=rule_id, **options)(lambda: None)

    def load_and_daily(self, tz="UTC", **options):
        self.rule("load", every="1h", **options)
        self.rule("daily", cron="@daily", tz=tz, after="load", **options)

    def work(self):
        """Until nothing is left to do."""
        self.worker = self.worker or HandWorker(self.app)
        self._note(self.worker.exchange())
        while ended := [job for job, run in self._held() if self._key(run) not in self.hanging]:
            job_id = ended[0]
            run = dict(self._held())[job_id]
            if run and self._key(run) in self.failing:
                self._note(self.worker.fail(job_id))
                continue
            if run and run.rule_id == "load":
                self._loaded.add(run.window_start)
            self._note(self.worker.exchange(complete=[job_id]))

    def work_until(self, text, step="1h"):
        while self.clock.now < utc(text):
            self.clock.advance(step)
            self.work()

    def at(self, text):
        self.clock.set(utc(text))
        self.work()

    def backfill(self, *requests, **options):
        group = self.app.backfills.start(requests, **options)
        self.work()
        return group.info()

    def starts(self, rule_id):
        return [short(run.window_start) for run in self.runs if run.rule_id == rule_id]

    def gaps(self, rule_id):
        return [(short(g.start), short(g.end), g.reason) for g in self.get(rule_id).gaps()]

    def get(self, rule_id):
        return self.app.rules.get(rule_id)

    def _held(self):
        held = self.worker.held.items()
        return [(job, r.extras and r.extras.run and r.extras.run.as_run()) for job, r in held]

    def _key(self, run):
        return run and (run.rule_id, short(run.window_start))

    def _note(self, claims):
        for record in claims.values():
            if not (record.extras and record.extras.run):
                self.jobs.append(record)
                continue
            self.runs.append(run := record.extras.run.as_run())
            overlapping = (run.window_start - HOUR < at < run.window_end for at in self._loaded)
            self.inputs[self._key(run)] = sum(overlapping)
