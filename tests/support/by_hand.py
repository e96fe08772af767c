from duetime._store import workers
from duetime._store.rules import fill_pages
from duetime._store.workers import Outcome, Report, Room
from duetime._worker.member import Lineage, Member, new_lineage, new_worker_id
from duetime._worker.options import check_worker_options


class HandWorker:
    """A worker that the test drives one exchange at a time. It runs no code."""

    def __init__(self, app, age=0, queues=None):
        options = check_worker_options(100, queues, "1h", 0)
        lineage = Lineage(new_worker_id(), new_lineage().began - age)
        self._member = Member(app, options, new_worker_id(), "supervised", lineage)
        self._run, self._number = app._link.run, 0
        self._run(self._member.join())
        self.held = {}

    def exchange(self, free=100, complete=(), outcomes=()):
        """Returns the new claims, by id, once the server has nothing more to do."""
        claims = self.exchange_once(free, complete, outcomes)
        while self._has_more:
            claims |= self.exchange_once(free - len(claims))
        return claims

    def exchange_once(self, free=100, complete=(), outcomes=()):
        for job_id in (*complete, *(outcome.job_id for outcome in outcomes)):
            del self.held[job_id]
        self._number += 1
        report = Report(list(complete), [b"\xc0"] * len(complete), list(outcomes))
        reply = self._run(
            workers.exchange(self._member.id, self._number, Room(free, free, 1), report)
        )
        claims = dict(zip(reply.ids, reply.records, strict=True))
        self.held |= claims
        self.cancels, self.now_us, self.wait_us = reply.cancels, reply.now_us, reply.wait_us
        if reply.wanted_pages:
            self._run(fill_pages(reply.wanted_pages))
        self._has_more = reply.wanted_pages or reply.wait_us == 0
        return claims

    def fail(self, job_id, free=100):
        return self.exchange(free, outcomes=[Outcome(job_id, "fail", ("ValueError", "no", ""))])

    def leave(self, crashed=False):
        self._run(
            workers.leave(self._member.id, (), ("WorkerCrashed", "", "") if crashed else None)
        )
        self.held = {}
