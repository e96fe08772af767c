"""`app.rules`, and a handle on one rule."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from duetime._client.by_name import ByName
from duetime._client.job import Job
from duetime._client.listing import Listing, whole
from duetime._client.task import AnyTask, Task
from duetime._model.errors import InvalidInput, NotFound, brief
from duetime._model.fidelity import Unfit
from duetime._model.instants import to_datetime
from duetime._model.names import check_known, check_name, did_you_mean
from duetime._model.records import Gap, RecentRun, RuleInfo, RuleStatus
from duetime._model.rules import PutOptions, ScheduleOptions, check_rule_id, define_rule
from duetime._model.signature import decode_untyped, encode_by_name
from duetime._store import rules
from duetime._store.requests import Operation, Page
from duetime._store.rules import StoredRule

if TYPE_CHECKING:
    from duetime._client.core import Core

_RULES_COMPARED = 200


class Rule:
    """A rule that the server holds."""

    def __init__(self, core: "Core", rule_id: str) -> None:
        self._core = core
        self.id = rule_id

    def __repr__(self) -> str:
        return f"<Rule {self.id}>"

    def info(self) -> RuleInfo:
        """The rule as it is now."""
        return self._core.store.run(self._info())

    async def ainfo(self) -> RuleInfo:
        """The async twin of `info`."""
        return await self._core.store.arun(self._info())

    def gaps(self) -> Sequence[Gap]:
        """The spans that live runs should have covered and no successful run has, oldest first."""
        return self._core.store.run(self._gaps())

    def agaps(self) -> Listing[Gap]:
        """The async twin of `gaps`."""
        return whole(self._core.store, self._gaps)

    def run_now(self) -> Job[Any]:
        """Run the last closed window, also if the rule is paused."""
        return self._core.store.run(self._run_now())

    async def arun_now(self) -> Job[Any]:
        """The async twin of `run_now`."""
        return await self._core.store.arun(self._run_now())

    def pause(self) -> None:
        """Stop firing. The windows that close meanwhile become a gap."""
        self._core.store.run(rules.change_rule(self.id, "pause"))

    async def apause(self) -> None:
        """The async twin of `pause`."""
        await self._core.store.arun(rules.change_rule(self.id, "pause"))

    def resume(self) -> None:
        """Fire again, from the next window that closes."""
        self._core.store.run(rules.change_rule(self.id, "resume"))

    async def aresume(self) -> None:
        """The async twin of `resume`."""
        await self._core.store.arun(rules.change_rule(self.id, "resume"))

    def delete(self) -> None:
        """Remove the rule with its gaps, and cancel its runs that have not started."""
        self._core.store.run(rules.change_rule(self.id, "delete"))

    async def adelete(self) -> None:
        """The async twin of `delete`."""
        await self._core.store.arun(rules.change_rule(self.id, "delete"))

    def _read(self, with_gaps: bool = False) -> Operation[tuple[int, StoredRule]]:
        now, found = yield from rules.read_rules([self.id], with_gaps)
        if not found:
            raise rules.no_rule(self.id)
        return now, found[self.id]

    def _info(self) -> Operation[RuleInfo]:
        return _describe(self._core, (yield from self._read())[1])

    def _gaps(self) -> Operation[Sequence[Gap]]:
        return (yield from self._read(with_gaps=True))[1].gaps

    def _run_now(self) -> Operation[Job[Any]]:
        now, rule = yield from self._read()
        fields = rule.definition.fields
        end = fields.floor(now - fields.delay)
        return Job(self._core, (yield from rules.run_window(self.id, fields.floor(end - 1), end)))


def _reason(rule: StoredRule) -> str | None:
    if rule.state.is_dormant:
        return "no worker has declared it yet"
    if rule.absent_upstream and rule.definition.fields.live and not rule.state.paused:
        return (
            f"every window is a gap: it runs after {rule.absent_upstream!r}, which is no live rule"
        )
    return rule.state.paused


def unfed_rules(core: "Core") -> Operation[list[str]]:
    """Why declared rules cannot run. It is no error: another app may yet declare what they lack."""
    declared = core.registry.rules
    live = {each for each, rule in declared.items() if rule.fields.live}
    doubtful = [each for each in sorted(live) if not live.issuperset(declared[each].fields.after)]
    if not doubtful:
        return []
    _, found = yield from rules.read_rules(doubtful)
    return [
        f"Rule {each!r} does not run, and {_reason(rule)}. {did_you_mean(absent, live - {each})}"
        for each, rule in found.items()
        if (absent := rule.absent_upstream) and not rule.state.paused
    ]


def _describe(core: "Core", rule: StoredRule) -> RuleInfo:
    fields, state = rule.definition.fields, rule.state
    is_live = fields.live and not state.is_dormant
    status = (
        RuleStatus.PAUSED if state.paused else RuleStatus.ACTIVE if is_live else RuleStatus.MANUAL
    )
    params = decode_untyped(rule.definition.params)[1]
    if task := core.registry.tasks.get(fields.task):
        with suppress(Unfit):
            params = task._signature.decode_params(rule.definition.params)
    return RuleInfo(
        id=fields.id,
        task=fields.task,
        queue=fields.queue,
        interval=fields.interval,
        every=timedelta(milliseconds=fields.every) if fields.every else None,
        cron=fields.cron,
        tz=fields.tz or "UTC",
        delay=timedelta(milliseconds=fields.delay),
        jitter=timedelta(milliseconds=fields.jitter),
        after=fields.after,
        live=fields.live,
        overlap=fields.overlap,
        catch_up=fields.catch_up,
        params=params,
        declared_in_code=bool(state.owner or state.is_dormant),
        status=status,
        paused=bool(state.paused),
        reason=_reason(rule),
        created_at=to_datetime(state.created_at),
        next_run_at=to_datetime(fields.next(state.cursor) + fields.delay)
        if status is RuleStatus.ACTIVE
        else None,
        unfinished_jobs=[*(run.job_id for run in state.live_runs), *rule.manual_runs],
        recent_runs=[
            RecentRun(run.job_id, to_datetime(run.window_end), run.status) for run in state.recent
        ],
        gap_count=rule.gap_count,
    )


class Rules:
    """Rules made at run time, and those that workers have declared in code."""

    def __init__(self, core: "Core", by_name: ByName) -> None:
        self._core, self._by_name = core, by_name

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

    def list(self, prefix: str = "") -> Listing[RuleInfo]:
        """The rules whose id starts with `prefix`, by id."""
        prefix = check_name(prefix, "prefix") if prefix else ""
        return Listing(self._core.store, lambda cursor, size: self._page(prefix, cursor, size))

    alist = list

    def _put(
        self,
        rule_id: str,
        task: AnyTask | str,
        params: Mapping[str, Any] | None,
        options: PutOptions,
    ) -> Operation[Rule]:
        check_known(options, PutOptions.__optional_keys__, "an option of a rule made at run time")
        rule_id, params = check_rule_id(rule_id), {} if params is None else params
        if not (isinstance(params, Mapping) and all(type(name) is str for name in params)):
            raise InvalidInput(f"params: give a dict with text keys, not {brief(params)}.")
        known = (
            task
            if isinstance(task, Task)
            else self._core.registry.tasks.get(check_name(task, "task"))
        )
        if known:
            name, settings, packed = (
                known.name,
                known._settings,
                known._signature.encode_params(params),
            )
        else:
            name, packed = str(task), encode_by_name(str(task), (), params)
            settings = (yield from self._by_name.template_of(name)).settings
        routing = {
            key: value
            for key, value in options.items()
            if key not in ScheduleOptions.__optional_keys__
        }
        yield from rules.put_rule(
            define_rule(rule_id, name, settings.with_task_options(routing), options, packed)
        )
        return Rule(self._core, rule_id)

    def _get(self, rule_id: str) -> Operation[Rule]:
        rule = Rule(self._core, check_rule_id(rule_id))
        try:
            yield from rule._read()
        except NotFound:
            if not (declared := self._core.registry.rules.get(rule.id)):
                stored = yield from rules.list_rule_ids("", None, _RULES_COMPARED)
                guess = did_you_mean(rule.id, [*self._core.registry.rules, *stored.items])
                raise rules.no_rule(rule.id, guess) from None
            yield from rules.put_rule(declared, is_dormant=True)  # before any worker has run
        return rule

    def _page(self, prefix: str, cursor: str | None, size: int) -> Operation[Page[RuleInfo]]:
        page = yield from rules.list_rule_ids(prefix, cursor and check_name(cursor, "cursor"), size)
        _, found = yield from rules.read_rules(page.items)
        return Page([_describe(self._core, rule) for rule in found.values()], page.cursor)
