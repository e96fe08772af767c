from duetime._store import exchange, membership
from duetime._store.commands import fill_timetables
from duetime._store.exchange import ALL_TURNS, Notices, Outcome, Report, Room
from duetime._store.stored import pack
from duetime._worker.member import Lineage, Member, new_lineage, new_worker_id
from duetime._worker.options import check_worker_options


def _refusal(reply):
    return reply.notices and reply.notices.refusal


def step_of(job_id, name, count=0):
    return job_id, pack(("step", name, count, 0, "done", None))[1:]


class HandWorker:
    """A worker that the test drives one exchange at a time. It runs no code."""

    def __init__(self, app, age=0, queues=None):
        options = check_worker_options(100, queues, "1h", 0)
        lineage = Lineage(new_worker_id(), new_lineage().began - age)
        self._member = Member(app._core, options, new_worker_id(), lineage)
        self.id, self._run, self._number = self._member.id, app._core.store.run, 0
        self._run(self._member.join())
        self.held, self.steps, self.loses_next_reply = {}, {}, False
        self.turns, self.bytes = ALL_TURNS, 2**26

    def exchange(self, free=100, complete=(), outcomes=(), steps=()):
        """Returns the new claims, by id, once the server has nothing more to do."""
        claims = self.exchange_once(free, complete, outcomes, steps)
        while self._has_more:
            claims |= self.exchange_once(max(free - len(claims), 0))
        return claims

    def exchange_once(self, free=100, complete=(), outcomes=(), steps=()):
        report = Report(list(complete), [b"\xc0"] * len(complete), list(outcomes), None, steps)
        reply = self._deliver(Room(free, free, 1, self.turns, self.bytes), report)
        for job_id in report.job_ids():
            self.held.pop(job_id, None)
        notices = reply.notices or Notices()
        if notices.refusal:
            self._member._exchanges, self.held, self._has_more = self._number, {}, True
            self._run(self._member.join())
            return {}
        claims = dict(zip(reply.ids, reply.records, strict=True))
        self.held |= claims
        self.steps |= {job_id: (notices.steps or {}).get(job_id, []) for job_id in claims}
        self.cancels, self.now_us, self.wait_us = notices.cancels, reply.now_us, reply.wait_us
        if notices.wanted_timetables:
            self._run(fill_timetables(notices.wanted_timetables))
        could_claim = len(claims) < free and (reply.live_left or reply.backfill_left)
        self._has_more = notices.wanted_timetables or reply.wait_us == 0 or could_claim
        return claims

    def _deliver(self, room, report):
        self._number += 1
        request = (self.id, self._number, room, report)
        reply = self._run(exchange.exchange(*request))
        if _refusal(reply) == "out_of_step":
            waiting = {each.job_id for each in report.outcomes if each.wait}
            for job_id in [each for each in self.held if self.steps[each] or each in waiting]:
                del self.held[job_id]  # as a worker does, since their steps may be lost
            for job_id in self._run(exchange.resync(self.id, self._number, list(self.held))):
                del self.held[job_id]
            reply = self._run(exchange.exchange(*request))
        if self.loses_next_reply and not _refusal(reply):
            self.loses_next_reply = False
            assert self._run(exchange.exchange(*request)).ids == reply.ids
        return reply

    def fail(self, job_id, free=100):
        return self.exchange(free, outcomes=[Outcome(job_id, "fail", ("ValueError", "no", ""))])

    def leave(self, crashed=False):
        self._run(membership.leave(self.id, (), ("WorkerCrashed", "", "") if crashed else None))
        self.held = {}
