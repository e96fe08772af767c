"""Starting backfills, and following them."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from duetime._client.listing import AsyncListing
from duetime._client.waiting import wait_for
from duetime._model.backfills import Backfill, BackfillRequest, Schedule
from duetime._model.durations import Duration
from duetime._model.errors import NotFound
from duetime._model.instants import to_datetime
from duetime._model.names import check_choice, check_name
from duetime._model.records import BackfillInfo, Entry, EntryStatus, GroupInfo, GroupStatus, Mode
from duetime._model.rules import check_rule_id
from duetime._store import backfills
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._client.app import App

Requests: TypeAlias = Iterable[Mapping[str, Any]] | Mapping[str, Any]


class Group:
    """The backfills of one request."""

    def __init__(self, app: "App", group_id: str) -> None:
        self._app = app
        self.id = group_id

    def __repr__(self) -> str:
        return f"<Group {self.id}>"

    def info(self) -> GroupInfo:
        """The group as it is now."""
        return self._app._link.run(self._info())

    async def ainfo(self) -> GroupInfo:
        """The async twin of `info`."""
        return await self._app._link.arun(self._info())

    def join(self, timeout: Duration | None = None) -> GroupInfo:
        """Wait until the group is not running, and return its info."""
        return self._app._link.run(self._join(timeout))

    async def ajoin(self, timeout: Duration | None = None) -> GroupInfo:
        """The async twin of `join`."""
        return await self._app._link.arun(self._join(timeout))

    def schedule(self, rule_id: str) -> Sequence[Entry]:
        """One rule's entries as they stand now, oldest first, each computed when it is read."""
        return self._app._link.run(self._schedule(rule_id))

    def aschedule(self, rule_id: str) -> AsyncListing[Entry]:
        """The async twin of `schedule`."""
        return AsyncListing(lambda: self._app._link.arun(self._schedule(rule_id)))

    def _info(self) -> Operation[GroupInfo]:
        group = yield from backfills.read_group(self.id, "backfills")
        parts = [
            self._backfill_info(place, backfill, backfill.job in group.running_jobs)
            for place, backfill in group.backfills.items()
        ]
        return GroupInfo(self.id, group.head.mode, group.head.status, group.head.reason, parts)

    def _backfill_info(self, place: str, backfill: Backfill, is_running: bool) -> BackfillInfo:
        counts = {
            EntryStatus.RUNNING: int(is_running),
            EntryStatus.COMPLETE: backfill.complete,
            EntryStatus.FAILED: backfill.failed,
            EntryStatus.CANCELLED: backfill.cancelled,
        }
        return BackfillInfo(
            id=str(uuid.uuid5(uuid.UUID(self.id), place)),
            rule_id=backfill.rule,
            start=to_datetime(backfill.start),
            end=to_datetime(backfill.end),
            total=backfill.total,
            counts={EntryStatus.PENDING: backfill.total - sum(counts.values())} | counts,
        )

    def _join(self, timeout: Duration | None) -> Operation[GroupInfo]:
        return wait_for(self._look_for_stop, timeout, f"backfill group {self.id}")

    def _look_for_stop(self) -> Operation[GroupInfo | None]:
        group = yield from backfills.read_group(self.id, "status")
        return None if group.head.status is GroupStatus.RUNNING else (yield from self._info())

    def _schedule(self, rule_id: str) -> Operation[Sequence[Entry]]:
        rule_id = check_rule_id(rule_id)
        group = yield from backfills.read_group(self.id, "failures")
        for place, backfill in group.backfills.items():
            if backfill.rule == rule_id:
                failures = [failure for failure in group.failures if failure.place == place]
                return Schedule(backfill, failures, backfill.job in group.running_jobs)
        raise NotFound(f"Group {self.id} does not backfill rule {rule_id!r}.")


class Backfills:
    """`app.backfills`"""

    def __init__(self, app: "App") -> None:
        self._app = app

    def start(
        self, requests: Requests, mode: str = "independent", *, on_error: str | None = None
    ) -> Group:
        """Run rules over past windows. Each request has a `rule_id`, a `start` and an `end`."""
        return self._app._link.run(self._start(requests, mode, on_error))

    async def astart(
        self, requests: Requests, mode: str = "independent", *, on_error: str | None = None
    ) -> Group:
        """The async twin of `start`."""
        return await self._app._link.arun(self._start(requests, mode, on_error))

    def get(self, group_id: str) -> Group:
        """The group with this id. Raises `NotFound` if there is none."""
        return self._app._link.run(self._get(group_id))

    async def aget(self, group_id: str) -> Group:
        """The async twin of `get`."""
        return await self._app._link.arun(self._get(group_id))

    def _start(self, requests: Requests, mode: str, on_error: str | None) -> Operation[Group]:
        chosen = Mode(check_choice(mode, "mode", [each.value for each in Mode]))
        if on_error is None:
            on_error = "pause" if chosen is Mode.SERIAL else "continue"
        head = backfills.GroupHead(
            chosen, check_choice(on_error, "on_error", ("continue", "pause"))
        )
        request, declared = BackfillRequest(requests), self._app._rules

        stored = yield from backfills.read_rules(request.rule_ids)
        known_ids = list(dict.fromkeys([*declared, *stored.some_ids]))
        planned = request.plan(declared | stored.found, known_ids, stored.now)
        new_rules = [declared[each.rule] for each in planned if each.rule not in stored.found]
        group = Group(self._app, str(uuid.uuid4()))
        yield from backfills.start_group(group.id, head, planned, new_rules)
        return group

    def _get(self, group_id: str | uuid.UUID) -> Operation[Group]:
        group_id = check_name(str(group_id), "group_id")
        yield from backfills.read_group(group_id, "status")
        return Group(self._app, group_id)
