"""The exchange loop: one call reports what has ended, promotes what is due and claims more."""

import asyncio
import math
from collections.abc import Callable

from duetime._store import exchange, membership
from duetime._store.commands import fill_timetables
from duetime._store.exchange import ExchangeReply, Room
from duetime._worker.doorbell import Doorbell
from duetime._worker.executor import Executor, Surroundings
from duetime._worker.log import log_faults, logger
from duetime._worker.member import Member
from duetime._worker.options import POLL_SECONDS
from duetime._worker.outage import persist

_LARGEST_CLAIM = 250
_IDLE_CHECK_SECONDS = 0.02
_ROUND_TRIP_US = 250  # of a wait, about this much passes on the way here and back
_NO_ROOM = Room(0, 0, 0)


class ExchangeLoop:
    def __init__(
        self, member: Member, surroundings: Surroundings, on_reply: Callable[[ExchangeReply], None]
    ) -> None:
        self._member, self._on_reply = member, on_reply
        self._loop = asyncio.get_running_loop()
        self._is_isolated = member.profile.kind == "isolated"
        self._is_woken = False
        self._sleeper: asyncio.Future[None] | None = None
        self.is_claiming = True

        app, keys, slots = member.app, member.keys, member.profile.concurrency
        self.executor = Executor(app._registry, slots, surroundings, self._read_payload, self.wake)
        self._own_bell = Doorbell(member.link, keys.own_wakeups, self.wake)
        self._live_bell = Doorbell(member.link, keys.live_wakeups, self.wake)
        self._backfill_bell = Doorbell(member.link, keys.backfill_wakeups, self.wake)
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

    async def run(self, until_idle: bool, until_stuck: bool) -> None:
        """Returns once it claims no more and has reported every job, or when all is idle.

        With `until_stuck` it does not wait for jobs that are stuck.
        """
        executor, member = self.executor, self._member

        def has_work() -> bool:
            running = executor.healthy if until_stuck else executor.running
            unreported = executor.unreported
            return bool(self.is_claiming or running or unreported or unreported.tallies)

        while has_work():
            wait = await self.run_once()
            if until_idle and wait and not (executor.running or executor.unreported):
                if await member.ask(lambda: exchange.is_idle(member.id)):
                    self.stop_claiming()
                wait = min(wait, _IDLE_CHECK_SECONDS)
            if wait and has_work():
                await self._sleep(wait)

    async def run_once(self) -> float:
        """Make one exchange, and return the seconds until the next is needed."""
        executor = self.executor
        self._is_woken = False
        report = executor.take_report(self.is_claiming)
        kept = [each.job_id for each in report.outcomes if each.verb == "again"]
        room = executor.room(len(kept)) if self.is_claiming else _NO_ROOM
        if room.free > self._largest_claim:
            room = Room(self._largest_claim, room.backfill, room.aged)

        reply = await self._member.exchange(room, report, executor)
        if kept:
            executor.uncap(set(kept).difference(reply.ids if reply else ()))
        if reply is None:
            await self._start_over()
            return 0
        self._take(reply)
        if names := reply.wanted_timetables:
            await self._member.ask(lambda: fill_timetables(names))
            return 0
        return self._plan_wait(reply)

    async def close(self) -> None:
        self.executor.close()
        for bell in (self._own_bell, self._live_bell, self._backfill_bell):
            await bell.close()

    def _take(self, reply: ExchangeReply) -> None:
        if self.is_claiming:
            self.executor.start(reply)
        else:
            self.executor.decline(reply.ids)
        if self._is_isolated:
            self.is_claiming = False
        if reply.cancels:
            self.executor.cancel(reply.cancels)
        self._on_reply(reply)
        log_faults(reply.faults)
        for job_id in reply.damaged:
            logger.error("Job %s is skipped: the server has lost its data", job_id)

    def _plan_wait(self, reply: ExchangeReply) -> float:
        room = self.executor.room() if self.is_claiming else _NO_ROOM
        has_backfill_room = room.free > 0 and room.backfill > 0
        can_claim_more = (room.free and reply.live_left) or (
            has_backfill_room and reply.backfill_left
        )
        if can_claim_more or self.executor.unreported:
            return 0
        self._own_bell.arm()
        if room.free:
            self._live_bell.arm()
        if has_backfill_room:
            self._backfill_bell.arm()
        if reply.wait_us is None:
            return POLL_SECONDS
        # The loop's timers count whole ms. If one fires early, the server says so.
        millis = max(math.ceil((reply.wait_us - _ROUND_TRIP_US) / 1000), 0)
        return min(millis / 1000, POLL_SECONDS)

    async def _sleep(self, seconds: float) -> None:
        if not self._is_woken:
            self._sleeper = self._loop.create_future()
            timer = self._loop.call_later(seconds, self.wake)
            try:
                await self._sleeper
            finally:
                timer.cancel()

    async def _start_over(self) -> None:
        logger.warning(
            "This worker was given up for dead, so it stops its %d jobs, which run again elsewhere",
            len(self.executor.running),
        )
        self.executor.give_up(self.executor.job_ids())
        await self._member.ask(self._member.join)

    async def _read_payload(self, job_id: str) -> bytes | None:
        member = self._member
        return await member.app._link.arun(
            persist(lambda: membership.read_payload(member.keys, job_id))
        )
