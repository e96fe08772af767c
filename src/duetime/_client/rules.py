"""`app.rules`: making, finding and controlling rules."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from duetime._client.by_name import ByName
from duetime._client.defining import Definer
from duetime._client.listing import Listing
from duetime._client.rule import Rule
from duetime._client.rule_info import describe
from duetime._client.task import AnyTask
from duetime._model.errors import InvalidInput, NotFound
from duetime._model.names import check_choice, check_known, check_name, did_you_mean
from duetime._model.rule_records import Health, RuleInfo
from duetime._model.rules import PutOptions, check_rule_id
from duetime._store import rules
from duetime._store.requests import Operation, Page
from duetime._store.rules import RuleChange

if TYPE_CHECKING:
    from duetime._client.core import Core

_RULES_COMPARED = 200


def _filters(prefix: str | None, tag: str | None) -> tuple[str, str | None]:
    return check_name(prefix, "prefix") if prefix else "", check_name(tag, "tag") if tag else None


class Rules:
    """Rules made at run time, and those that workers have declared in code."""

    def __init__(self, core: "Core", by_name: ByName) -> None:
        self._core, self._definer = core, Definer(core, by_name)

    def put(
        self,
        rule_id: str,
        *,
        task: AnyTask | str,
        params: Mapping[str, Any] | None = None,
        **options: Unpack[PutOptions],
    ) -> Rule:
        """Make or change a rule that calls `task(run, **params)`."""
        return self._core.store.run(self._put(rule_id, task, params, options))

    async def aput(
        self,
        rule_id: str,
        *,
        task: AnyTask | str,
        params: Mapping[str, Any] | None = None,
        **options: Unpack[PutOptions],
    ) -> Rule:
        """The async twin of `put`."""
        return await self._core.store.arun(self._put(rule_id, task, params, options))

    def get(self, rule_id: str) -> Rule:
        """The rule with this id. Raises `NotFound` if there is none."""
        return self._core.store.run(self._get(rule_id))

    async def aget(self, rule_id: str) -> Rule:
        """The async twin of `get`."""
        return await self._core.store.arun(self._get(rule_id))

    def pause(self, *, tag: str | None = None, prefix: str | None = None) -> int:
        """Pause the rules that have this tag and this start of their id, and count them."""
        return self._core.store.run(self._change_all("pause", prefix, tag))

    async def apause(self, *, tag: str | None = None, prefix: str | None = None) -> int:
        """The async twin of `pause`."""
        return await self._core.store.arun(self._change_all("pause", prefix, tag))

    def resume(self, *, tag: str | None = None, prefix: str | None = None) -> int:
        """Like `pause`, but resumes them."""
        return self._core.store.run(self._change_all("resume", prefix, tag))

    async def aresume(self, *, tag: str | None = None, prefix: str | None = None) -> int:
        """The async twin of `resume`."""
        return await self._core.store.arun(self._change_all("resume", prefix, tag))

    def delete(self, *, tag: str | None = None, prefix: str | None = None) -> int:
        """Like `pause`, but deletes them. If one of them may not be deleted, none is."""
        return self._core.store.run(self._change_all("delete", prefix, tag))

    async def adelete(self, *, tag: str | None = None, prefix: str | None = None) -> int:
        """The async twin of `delete`."""
        return await self._core.store.arun(self._change_all("delete", prefix, tag))

    def list(
        self, prefix: str = "", *, tag: str | None = None, health: str | None = None
    ) -> Listing[RuleInfo]:
        """The rules whose id starts with `prefix`, by id."""
        prefix, tag = _filters(prefix, tag)
        health = check_choice(health, "health", [*map(str, Health)]) if health else None
        return Listing(self._core.store, lambda at, size: self._page(prefix, tag, health, at, size))

    alist = list

    def _put(
        self,
        rule_id: str,
        task: AnyTask | str,
        params: Mapping[str, Any] | None,
        options: PutOptions,
    ) -> Operation[Rule]:
        check_known(options, PutOptions.__optional_keys__, "an option of a rule made at run time")
        rule_id = check_rule_id(rule_id)
        yield from rules.put_rule((yield from self._definer.new(rule_id, task, params, options)))
        return Rule(self._core, self._definer, rule_id)

    def _get(self, rule_id: str) -> Operation[Rule]:
        rule = Rule(self._core, self._definer, check_rule_id(rule_id))
        try:
            yield from rule._read()
        except NotFound:
            if not (declared := self._core.registry.rules.get(rule.id)):
                stored = yield from rules.list_rule_ids("", None, _RULES_COMPARED)
                guess = did_you_mean(rule.id, [*self._core.registry.rules, *stored.items])
                raise rules.no_rule(rule.id, guess) from None
            yield from rules.put_rule(declared, is_dormant=True)  # before any worker has run
        return rule

    def _change_all(
        self, change: RuleChange, prefix: str | None, tag: str | None
    ) -> Operation[int]:
        if not (prefix or tag):
            raise InvalidInput(f"Give the tag or the prefix of the rules to {change}.")
        prefix, tag = _filters(prefix, tag)
        rule_ids = yield from rules.all_rule_ids(prefix, tag=tag)
        if change == "delete":
            yield from rules.change_rules(rule_ids, "check_delete")
        return (yield from rules.change_rules(rule_ids, change))

    def _page(
        self, prefix: str, tag: str | None, health: str | None, cursor: str | None, size: int
    ) -> Operation[Page[RuleInfo]]:
        cursor, is_unwell = cursor and check_name(cursor, "cursor"), health not in (None, Health.OK)
        while True:
            page = yield from rules.list_rule_ids(
                prefix, cursor, size, tag=tag, is_unwell=is_unwell
            )
            infos = yield from self._infos(page.items)
            infos = [each for each in infos if health in (None, each.health)]
            if infos or not (cursor := page.cursor):
                return Page(infos, page.cursor)

    def _infos(self, rule_ids: Sequence[str]) -> Operation[Sequence[RuleInfo]]:
        _, found = yield from rules.read_rules(rule_ids)
        return [describe(self._core, rule) for rule in found.values()]

    def _unwell(self, most: int) -> Sequence[RuleInfo]:
        """Some of the rules that are not ok. It costs the same however many rules there are."""
        run = self._core.store.run
        infos = run(self._infos(run(rules.find_unwell(most))))
        return [each for each in infos if each.health is not Health.OK]
