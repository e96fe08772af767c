"""The exchange loop: one call reports what has ended, promotes what is due and claims more."""

import asyncio
from time import monotonic
from typing import Any

from msgspec.structs import replace

from duetime._model.stats import TRIMMED, TRIMMING_FIX
from duetime._store import exchange, membership
from duetime._store.commands import fill_timetables
from duetime._store.exchange import ExchangeReply, Notices, Room
from duetime._store.jobs import read_job
from duetime._store.stored import StoredStep
from duetime._worker.executor import Executor
from duetime._worker.fine_alarm import FineAlarm
from duetime._worker.log import log_faults, logger
from duetime._worker.member import Member
from duetime._worker.options import POLL_SECONDS, WorkerOptions
from duetime._worker.outage import persist
from duetime._worker.supervision import Supervision
from duetime._worker.wakeups import WakeupListener

_LARGEST_CLAIM = 250
_IDLE_CHECK_SECONDS = 0.02
_REPORT_WITHIN_SECONDS = 0.005
_WAKING_SECONDS = 15e-6  # the least that waking from sleep takes
_NO_ROOM = Room(0, 0, 0, 0, 0)


class ExchangeLoop:
    def __init__(
        self, member: Member, options: WorkerOptions, supervision: Supervision, state: Any
    ) -> None:
        self.member, self._on_reply = member, supervision.on_reply
        self.loop = asyncio.get_running_loop()
        self.wait_us: int | None = None  # from the last reply
        self._error: Exception | None = None
        self._is_woken = self._may_delay_reports = False
        self._sleeper: asyncio.Future[None] | None = None
        self._alarm = FineAlarm(self.wake)
        self._report_timer: asyncio.TimerHandle | None = None
        self.is_claiming = True

        store, keys, slots = member.store, member.keys, options.concurrency
        self.executor = Executor(member.core.registry, options, supervision, self)
        self.executor.state = state
        self._own_wakeups = WakeupListener(store, keys.own_wakeups, self.wake)
        self._live_wakeups = WakeupListener(store, keys.live_wakeups, self.wake)
        self._backfill_wakeups = WakeupListener(store, keys.backfill_wakeups, self.wake)
        # Under load, the server prepares one batch while the loop runs another.
        self._largest_claim = min(slots if slots < 64 else (slots + 1) // 2, _LARGEST_CLAIM)

    def wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            if self._sleeper and not self._sleeper.done():
                self._sleeper.set_result(None)

    def stop_claiming(self) -> None:
        self.is_claiming = False
        self.wake()

    async def run(self, until_idle: bool) -> None:
        """Returns once it claims no more and has reported every job, or when all is idle."""
        executor, member = self.executor, self.member

        def has_work() -> bool:
            return bool(executor.running or executor.unreported or executor.unreported.tallies)

        while self.is_claiming or has_work():
            next_at = await self.run_once()
            if until_idle and next_at and not (executor.running or executor.unreported):
                if await member.ask(lambda: exchange.is_idle(member.id)):
                    self.stop_claiming()
                next_at = min(next_at, monotonic() + _IDLE_CHECK_SECONDS)
            if next_at and (self.is_claiming or has_work()):
                await self.sleep_until(next_at)

    async def run_once(self) -> float:
        """Make one exchange. Returns the monotonic time of the next, or 0 for at once."""
        if self._error:
            raise self._error
        executor = self.executor
        self._is_woken = False
        if self._report_timer:
            self._report_timer.cancel()
            self._report_timer = None
        report = executor.take_report(self.is_claiming)
        kept = [each.job_id for each in report.outcomes if each.verb == "again"]
        room = executor.room(len(kept)) if self.is_claiming else _NO_ROOM
        if room.free > self._largest_claim:
            room = replace(room, free=self._largest_claim)

        sent_at = monotonic()
        reply = await self.member.exchange(room, report, executor)
        executor.in_flight = None
        if kept:
            executor.slots.give_back(set(kept).difference(reply.ids if reply else ()))
        if reply is None:
            await self._start_over()
            executor.steps.confirm()
            return 0
        self._take(reply)
        has_made_work = reply.notices and await self._heed(reply.notices)
        executor.steps.confirm()
        return 0 if has_made_work else self._plan_next(reply, sent_at)

    async def sleep_until(self, moment: float) -> None:
        """Or until something wakes it."""
        if not self._is_woken:
            self._sleeper = self.loop.create_future()
            self.loop.call_soon(self._alarm.set, moment)  # jobs just claimed start first
            await self._sleeper

    async def close(self) -> None:
        await self.executor.close()
        self._alarm.close()
        for listener in (self._own_wakeups, self._live_wakeups, self._backfill_wakeups):
            await listener.close()

    def fail(self, error: Exception) -> None:
        """The worker's own code has raised in a callback. That ends it, as it would here."""
        self._error = error
        self.wake()

    def hear_news(self, is_urgent: bool) -> None:
        """The report on a job that nothing waits for can go along with the next claim."""
        if self._is_woken:
            return
        if is_urgent or not (self._may_delay_reports and self.executor.running):
            self.wake()
        elif not self._report_timer:
            self._report_timer = self.loop.call_later(_REPORT_WITHIN_SECONDS, self.wake)

    def _take(self, reply: ExchangeReply) -> None:
        if self.is_claiming:
            self.executor.start(reply)
        else:
            self.executor.decline(reply.ids)
        self.wait_us = reply.wait_us
        self._on_reply()

    async def _heed(self, notices: Notices) -> bool:
        """Returns whether that has made work for the next exchange."""
        if notices.cancels:
            self.executor.cancel(notices.cancels)
        log_faults(notices.faults)
        for kind in notices.trimmed:
            logger.warning(
                "%s are being trimmed early. %s", TRIMMED[kind].capitalize(), TRIMMING_FIX
            )
        for job_id in notices.damaged:
            logger.error("Job %s is skipped: the server has lost its data", job_id)
        if names := notices.wanted_timetables:
            await self.member.ask(lambda: fill_timetables(names))
        return bool(names)

    def _plan_next(self, reply: ExchangeReply, sent_at: float) -> float:
        room = self.executor.room() if self.is_claiming else _NO_ROOM
        has_backfill_room = room.free > 0 and room.backfill > 0
        # While it has a slot to spare and listens, no job waits for the slot of an unreported one.
        self._may_delay_reports = room.free > 0 and not (reply.live_left or reply.backfill_left)
        can_claim_more = (room.free and reply.live_left) or (
            has_backfill_room and reply.backfill_left
        )
        is_delayed = self._report_timer and self._may_delay_reports
        has_report = self.executor.unreported and not is_delayed
        if can_claim_more or has_report or reply.wait_us == 0:
            return 0
        self._own_wakeups.arm()
        if room.free:
            self._live_wakeups.arm()
        if has_backfill_room:
            self._backfill_wakeups.arm()
        if reply.wait_us is None:
            return sent_at + POLL_SECONDS
        # Counted from the sending, the next exchange reaches the server just when work is due.
        return sent_at + min(reply.wait_us / 1e6 - _WAKING_SECONDS, POLL_SECONDS)

    async def _start_over(self) -> None:
        logger.warning(
            "This worker was given up for dead, so it stops its %d jobs, which run again elsewhere",
            len(self.executor.running),
        )
        self.executor.give_up(self.executor.job_ids())
        await self.member.ask(self.member.join)

    async def read_steps(self, job_id: str) -> list[StoredStep]:
        return (await self.member.core.store.arun(persist(lambda: read_job(job_id)))).steps or []

    async def read_payload(self, job_id: str) -> bytes | None:
        member = self.member
        return await member.core.store.arun(
            persist(lambda: membership.read_payload(member.keys, job_id))
        )
