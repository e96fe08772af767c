"""A handle on one backfill group."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from duetime._client.listing import Listing, whole
from duetime._client.waiting import wait_for
from duetime._model.backfills import Schedule, span_of
from duetime._model.durations import Duration
from duetime._model.errors import NotFound
from duetime._model.group_records import BackfillInfo, Entry, EntryStatus, GroupInfo, GroupStatus
from duetime._model.instants import to_datetime
from duetime._model.rules import check_rule_id
from duetime._store.backfills import StoredBackfill, StoredGroup, change_group, read_group
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._client.core import Core


class Group:
    """The backfills of one request."""

    def __init__(self, core: "Core", group_id: str) -> None:
        self._core = core
        self.id = group_id

    def __repr__(self) -> str:
        return f"<Group {self.id}>"

    def info(self) -> GroupInfo:
        """The group as it is now."""
        return self._core.store.run(self._info())

    async def ainfo(self) -> GroupInfo:
        """The async twin of `info`."""
        return await self._core.store.arun(self._info())

    def join(self, timeout: Duration | None = None) -> GroupInfo:
        """Wait until the group is not running, and return its info."""
        return self._core.store.run(self._join(timeout))

    async def ajoin(self, timeout: Duration | None = None) -> GroupInfo:
        """The async twin of `join`."""
        return await self._core.store.arun(self._join(timeout))

    def schedule(self, rule_id: str) -> Schedule:
        """One rule's entries as they stand now, oldest first, each computed when it is read."""
        return self._core.store.run(self._schedule(rule_id))

    def aschedule(self, rule_id: str) -> Listing[Entry]:
        """The async twin of `schedule`."""
        return whole(self._core.store, lambda: self._schedule(rule_id))

    def schedules(self, rule_ids: Sequence[str] | None = None) -> dict[str, Schedule]:
        """The entries of these rules, or of all, at one instant."""
        return self._core.store.run(self._schedules(rule_ids))

    async def aschedules(self, rule_ids: Sequence[str] | None = None) -> dict[str, Schedule]:
        """The async twin of `schedules`."""
        return await self._core.store.arun(self._schedules(rule_ids))

    def pause(self) -> None:
        """Start no more runs. Those that are running finish."""
        self._core.store.run(change_group(self.id, "pause"))

    async def apause(self) -> None:
        """The async twin of `pause`."""
        await self._core.store.arun(change_group(self.id, "pause"))

    def resume(self) -> None:
        """Go on, without the entries that have failed."""
        self._core.store.run(change_group(self.id, "resume"))

    async def aresume(self) -> None:
        """The async twin of `resume`."""
        await self._core.store.arun(change_group(self.id, "resume"))

    def retry(self) -> None:
        """Run the failed entries again, in order, and go on."""
        self._core.store.run(change_group(self.id, "retry"))

    async def aretry(self) -> None:
        """The async twin of `retry`."""
        await self._core.store.arun(change_group(self.id, "retry"))

    def cancel(self) -> None:
        """End the group, and cancel the runs that are running."""
        self._core.store.run(change_group(self.id, "cancel"))

    async def acancel(self) -> None:
        """The async twin of `cancel`."""
        await self._core.store.arun(change_group(self.id, "cancel"))

    def _info(self) -> Operation[GroupInfo]:
        group = yield from read_group(self.id, "backfills")
        head = group.head
        reason = head.reason
        if awaited := head.waits_for:
            reason = f"it waits for rule {awaited.rule_id!r} in group {awaited.group_id}"
        return GroupInfo(
            id=self.id,
            mode=head.mode,
            status=head.status,
            reason=reason,
            created_at=to_datetime(head.created_at),
            finished_at=None if head.ended_at is None else to_datetime(head.ended_at),
            backfills=[self._backfill_info(group, backfill) for backfill in group.backfills],
        )

    def _backfill_info(self, group: StoredGroup, stored: StoredBackfill) -> BackfillInfo:
        plan, backfill = stored.plan, stored.backfill
        counts = {
            EntryStatus.PENDING: 0,
            EntryStatus.RUNNING: len(stored.running),
            EntryStatus.COMPLETE: backfill.complete,
            EntryStatus.FAILED: backfill.failed,
            EntryStatus.CANCELLED: backfill.cancelled,
        }
        is_cancelled = group.head.status is GroupStatus.CANCELLED
        rest = EntryStatus.CANCELLED if is_cancelled else EntryStatus.PENDING
        counts[rest] += plan.total - sum(counts.values())
        return BackfillInfo(
            id=str(uuid.uuid5(uuid.UUID(self.id), plan.rule)),
            rule_id=plan.rule,
            start=to_datetime(plan.start),
            end=to_datetime(plan.end),
            total=plan.total,
            counts=counts,
            left_out=span_of(plan.left_out),
        )

    def _join(self, timeout: Duration | None) -> Operation[GroupInfo]:
        return wait_for(self._core, self._look_for_stop, timeout, f"backfill group {self.id}")

    def _look_for_stop(self) -> Operation[GroupInfo | None]:
        group = yield from read_group(self.id, "head")
        return None if group.head.status is GroupStatus.RUNNING else (yield from self._info())

    def _schedule(self, rule_id: str) -> Operation[Schedule]:
        return (yield from self._schedules([rule_id])).popitem()[1]

    def _schedules(self, rule_ids: Sequence[str] | None) -> Operation[dict[str, Schedule]]:
        wanted = None if rule_ids is None else [check_rule_id(each) for each in rule_ids]
        group = yield from read_group(self.id, "entries")
        by_rule = {stored.plan.rule: stored for stored in group.backfills}
        for rule_id in wanted or ():
            if rule_id not in by_rule:
                raise NotFound(f"Group {self.id} does not backfill rule {rule_id!r}.")
        return {
            each: group.schedule(by_rule[each]) for each in (by_rule if wanted is None else wanted)
        }
