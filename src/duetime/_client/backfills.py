"""`app.backfills`: planning, starting and finding backfills."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from duetime._client.coverage import read_standings
from duetime._client.group import Group
from duetime._client.listing import Listing
from duetime._model.backfills import Schedule
from duetime._model.errors import InvalidInput, NotFound
from duetime._model.filling import plan_filling, plannable
from duetime._model.group_records import GroupInfo, Mode
from duetime._model.names import check_choice, check_flag, check_integer, check_known, check_name
from duetime._model.planning import BackfillRequest, Choices, Planned, Requests
from duetime._model.rules import RuleDefinition, check_rule_id
from duetime._model.widening import Graph, Standing, absent_upstream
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


class RequestOptions(GroupOptions, total=False):
    upstream: Literal["fill", "ignore"] | None
    downstream: bool
    missing_only: bool


def _choices(options: RequestOptions) -> Choices:
    check_known(options, RequestOptions.__optional_keys__, "an option of a backfill")
    if (upstream := options.get("upstream")) is not None:
        check_choice(upstream, "upstream", ("fill", "ignore"))
    flags = ("align", "downstream", "missing_only")
    return Choices(upstream=upstream, **{n: check_flag(options.get(n, False), n) for n in flags})


def _group_head(mode: str, options: Mapping[str, Any]) -> GroupHead:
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
        ignores_upstream=options.get("upstream") == "ignore",
    )
    if chosen is not Mode.INDEPENDENT and (head.concurrency > 1 or head.reverse):
        raise InvalidInput(f'concurrency and reverse go with mode="independent", not "{chosen}".')
    return head


def _check_named(rule_ids: Sequence[str], standings: Mapping[str, Standing]) -> None:
    """A rule that is named alone is told why its gaps stay. Among others it would hold them up."""
    for rule_id in rule_ids:
        if not (standing := standings.get(rule_id)):
            raise rules.no_rule(rule_id)
        absent = {*standing.rule.after} - standings.keys()
        if absent and standing.gaps and len(rule_ids) == 1:
            raise absent_upstream(rule_id, min(absent))


class Backfills:
    """A request is a list of items, each with a `rule_id` and a `start` and `end`, or `ranges`."""

    def __init__(self, core: "Core") -> None:
        self._core = core

    def start(
        self, requests: Requests, mode: str = "independent", **options: Unpack[RequestOptions]
    ) -> Group:
        """Run rules over past windows. The request is taken whole or not at all."""
        return self._core.store.run(self._start(requests, mode, options))

    async def astart(
        self, requests: Requests, mode: str = "independent", **options: Unpack[RequestOptions]
    ) -> Group:
        """The async twin of `start`."""
        return await self._core.store.arun(self._start(requests, mode, options))

    def plan(
        self, requests: Requests, mode: str = "independent", **options: Unpack[RequestOptions]
    ) -> dict[str, Schedule]:
        """The entries that `start` would give each rule. It starts nothing."""
        return self._core.store.run(self._preview(requests, mode, options))

    async def aplan(
        self, requests: Requests, mode: str = "independent", **options: Unpack[RequestOptions]
    ) -> dict[str, Schedule]:
        """The async twin of `plan`."""
        return await self._core.store.arun(self._preview(requests, mode, options))

    def fill_gaps(
        self,
        rule_ids: Sequence[str] | None = None,
        mode: str = "independent",
        **options: Unpack[GroupOptions],
    ) -> Group | None:
        """Backfill the gaps of these rules, or of all, with the input that they lack.

        It leaves out pauses, and what another group has. None means that this leaves nothing.
        """
        return self._core.store.run(self._fill_gaps(rule_ids, mode, options))

    async def afill_gaps(
        self,
        rule_ids: Sequence[str] | None = None,
        mode: str = "independent",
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

    def list(self, rule_id: str | None = None) -> Listing[GroupInfo]:
        """The groups, newest first. With `rule_id`, those that include that rule."""
        rule_id = None if rule_id is None else check_rule_id(rule_id)
        return Listing(self._core.store, lambda cursor, size: self._page(rule_id, cursor, size))

    alist = list

    def _plan(
        self, requests: Requests, options: RequestOptions
    ) -> Operation[tuple[Sequence[Planned], Sequence[RuleDefinition]]]:
        """Also returns the rules that this app declares and the server lacks."""
        choices, request = _choices(options), BackfillRequest(requests)
        now, standings, new_rules = yield from read_standings(
            self._core, request.rule_ids, choices.downstream
        )
        known_ids = [*self._core.registry.rules]
        if not all(each in standings for each in request.rule_ids):
            known_ids += (yield from rules.list_rule_ids("", None, 50)).items
        return request.plan(Graph(standings, now), [*dict.fromkeys(known_ids)], choices), new_rules

    def _preview(
        self, requests: Requests, mode: str, options: RequestOptions
    ) -> Operation[dict[str, Schedule]]:
        _group_head(mode, options)
        planned, _ = yield from self._plan(requests, options)
        return {p.rule.id: Schedule(p.rule.interval, p.windows, p.left_out) for p in planned}

    def _start(self, requests: Requests, mode: str, options: RequestOptions) -> Operation[Group]:
        head = _group_head(mode, options)
        return (yield from self._store(head, *(yield from self._plan(requests, options))))

    def _store(
        self, head: GroupHead, planned: Sequence[Planned], new_rules: Sequence[RuleDefinition]
    ) -> Operation[Group]:
        group, included = Group(self._core, str(uuid.uuid4())), {each.rule.id for each in planned}
        for rule in new_rules:  # a script must know the windows of a rule to tell what is needed
            if rule.fields.id not in included:
                yield from rules.put_rule(rule, is_dormant=True)
        yield from backfills.start_group(group.id, head, planned, new_rules)
        return group

    def _fill_gaps(
        self, rule_ids: Sequence[str] | None, mode: str, options: GroupOptions
    ) -> Operation[Group | None]:
        check_known(options, GroupOptions.__optional_keys__, "an option of fill_gaps")
        head = _group_head(mode, options)
        if rule_ids is None:
            named = yield from rules.all_rule_ids(is_unwell=True)
        else:
            given = [rule_ids] if isinstance(rule_ids, str) else rule_ids
            named = [*dict.fromkeys(map(check_rule_id, given))]
        now, standings, new_rules = yield from read_standings(self._core, named)
        if rule_ids is None:
            standings = plannable(standings)
        else:
            _check_named(named, standings)
        planned = plan_filling(Graph(standings, now), [each for each in named if each in standings])
        return (yield from self._store(head, planned, new_rules)) if planned else None

    def _get(self, group_id: str | uuid.UUID) -> Operation[Group]:
        group_id = check_name(str(group_id), "group_id")
        yield from backfills.read_group(group_id, "head")
        return Group(self._core, group_id)

    def _page(
        self, rule_id: str | None, cursor: str | None, size: int
    ) -> Operation[Page[GroupInfo]]:
        page = yield from backfills.list_group_ids(rule_id, cursor, size)
        infos = []
        for group_id in page.items:
            with suppress(NotFound):  # dropped meanwhile
                infos.append((yield from Group(self._core, group_id)._info()))
        return Page(infos, page.cursor)
