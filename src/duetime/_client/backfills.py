"""`app.backfills`: planning, starting and finding backfills."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypedDict, Unpack

from duetime._client.group import Group
from duetime._client.listing import LARGEST_PAGE, Listing
from duetime._model.backfills import Schedule
from duetime._model.errors import InvalidInput, NotFound
from duetime._model.filling import plan_filling
from duetime._model.names import check_choice, check_flag, check_integer, check_known, check_name
from duetime._model.planning import BackfillRequest, Planned, Requests
from duetime._model.records import Gap, GroupInfo, Mode
from duetime._model.rules import RuleDefinition, RuleFields, check_rule_id
from duetime._store import backfills, rules
from duetime._store.backfills import GroupHead
from duetime._store.requests import Operation, Page

if TYPE_CHECKING:
    from duetime._client.core import Core


class GroupOptions(TypedDict, total=False):
    on_error: str | None
    concurrency: int | None
    reverse: bool
    align: bool


def _group_head(mode: str, options: GroupOptions) -> GroupHead:
    check_known(options, GroupOptions.__optional_keys__, "an option of a backfill")
    chosen = Mode(check_choice(mode, "mode", [each.value for each in Mode]))
    on_error = options.get("on_error") or ("pause" if chosen is Mode.SERIAL else "continue")
    concurrency = options.get("concurrency")
    head = GroupHead(
        mode=chosen,
        on_error=check_choice(on_error, "on_error", ("continue", "pause")),
        concurrency=1
        if concurrency is None
        else check_integer(concurrency, "concurrency", 1, 1000),
        reverse=check_flag(options.get("reverse", False), "reverse"),
    )
    if chosen is not Mode.INDEPENDENT and (head.concurrency > 1 or head.reverse):
        raise InvalidInput(f'concurrency and reverse go with mode="independent", not "{chosen}".')
    return head


class Backfills:
    """A request is a list of items, each with a `rule_id` and a `start` and `end`, or `ranges`."""

    def __init__(self, core: "Core") -> None:
        self._core = core

    def start(
        self, requests: Requests, mode: str = "independent", **options: Unpack[GroupOptions]
    ) -> Group:
        """Run rules over past windows. The request is taken whole or not at all."""
        return self._core.store.run(self._start(requests, mode, options))

    async def astart(
        self, requests: Requests, mode: str = "independent", **options: Unpack[GroupOptions]
    ) -> Group:
        """The async twin of `start`."""
        return await self._core.store.arun(self._start(requests, mode, options))

    def plan(
        self, requests: Requests, mode: str = "independent", **options: Unpack[GroupOptions]
    ) -> dict[str, Schedule]:
        """The entries that `start` would give each rule. It starts nothing."""
        return self._core.store.run(self._preview(requests, mode, options))

    async def aplan(
        self, requests: Requests, mode: str = "independent", **options: Unpack[GroupOptions]
    ) -> dict[str, Schedule]:
        """The async twin of `plan`."""
        return await self._core.store.arun(self._preview(requests, mode, options))

    def fill_gaps(
        self,
        rule_ids: Sequence[str] | None = None,
        mode: str = "synchronized",
        **options: Unpack[GroupOptions],
    ) -> Group | None:
        """Backfill the missed and failed gaps of these rules, or of all. None if there are none."""
        return self._core.store.run(self._fill_gaps(rule_ids, mode, options))

    async def afill_gaps(
        self,
        rule_ids: Sequence[str] | None = None,
        mode: str = "synchronized",
        **options: Unpack[GroupOptions],
    ) -> Group | None:
        """The async twin of `fill_gaps`."""
        return await self._core.store.arun(self._fill_gaps(rule_ids, mode, options))

    def get(self, group_id: str) -> Group:
        """The group with this id. Raises `NotFound` if there is none."""
        return self._core.store.run(self._get(group_id))

    async def aget(self, group_id: str) -> Group:
        """The async twin of `get`."""
        return await self._core.store.arun(self._get(group_id))

    def list(self) -> Listing[GroupInfo]:
        """The groups, newest first."""
        return Listing(self._core.store, self._page)

    alist = list

    def _plan(
        self, requests: Requests, options: GroupOptions
    ) -> Operation[tuple[Sequence[Planned], Sequence[RuleDefinition]]]:
        """Also returns the rules that this app declares and the server lacks."""
        request, align = BackfillRequest(requests), check_flag(options.get("align", False), "align")
        now, stored = yield from rules.read_rules(request.rule_ids)
        declared = self._core.registry.rules
        new_rules = [
            declared[each] for each in request.rule_ids if each in declared and each not in stored
        ]
        found = [*new_rules, *(rule.definition for rule in stored.values())]
        known_ids = [*declared]
        if len(found) < len(request.rule_ids):
            known_ids += (yield from rules.list_rule_ids("", None, 50)).items
        fields = {rule.fields.id: rule.fields for rule in found}
        return request.plan(fields, [*dict.fromkeys(known_ids)], align, now), new_rules

    def _preview(
        self, requests: Requests, mode: str, options: GroupOptions
    ) -> Operation[dict[str, Schedule]]:
        _group_head(mode, options)
        planned, _ = yield from self._plan(requests, options)
        return {each.rule.id: Schedule(each.rule.interval, each.windows) for each in planned}

    def _start(self, requests: Requests, mode: str, options: GroupOptions) -> Operation[Group]:
        head = _group_head(mode, options)
        return (yield from self._store(head, *(yield from self._plan(requests, options))))

    def _store(
        self, head: GroupHead, planned: Sequence[Planned], new_rules: Sequence[RuleDefinition]
    ) -> Operation[Group]:
        group = Group(self._core, str(uuid.uuid4()))
        yield from backfills.start_group(group.id, head, planned, new_rules)
        return group

    def _fill_gaps(
        self, rule_ids: Sequence[str] | None, mode: str, options: GroupOptions
    ) -> Operation[Group | None]:
        head = _group_head(mode, options)
        is_one = isinstance(rule_ids, str)
        named = (
            None if rule_ids is None else [*map(check_rule_id, [rule_ids] if is_one else rule_ids)]
        )
        gapped: dict[str, tuple[RuleFields, Sequence[Gap]]] = {}
        cursor: str | None = ""
        while cursor is not None:
            page = (
                (yield from rules.list_rule_ids("", cursor, LARGEST_PAGE))
                if named is None
                else Page(named)
            )
            now, stored = yield from rules.read_rules(page.items, with_gaps=True)
            gapped |= {
                each: (rule.definition.fields, rule.gaps)
                for each, rule in stored.items()
                if rule.gaps
            }
            cursor = page.cursor
        if missing := [each for each in named or () if each not in stored]:
            raise rules.no_rule(missing[0])
        planned = plan_filling(gapped, now)
        return (yield from self._store(head, planned, ())) if planned else None

    def _get(self, group_id: str | uuid.UUID) -> Operation[Group]:
        group_id = check_name(str(group_id), "group_id")
        yield from backfills.read_group(group_id, "head")
        return Group(self._core, group_id)

    def _page(self, cursor: str | None, size: int) -> Operation[Page[GroupInfo]]:
        page = yield from backfills.list_group_ids(cursor, size)
        infos = []
        for group_id in page.items:
            with suppress(NotFound):  # dropped meanwhile
                infos.append((yield from Group(self._core, group_id)._info()))
        return Page(infos, page.cursor)
