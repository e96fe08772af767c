"""`duetime rule put` and `duetime rule update`, which take the same options."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from duetime import App, InvalidInput, Upstream
from duetime._cli.options import AsJson, Namespace, Url
from duetime._cli.output import report
from duetime._model.errors import brief
from duetime._model.jsonable import parse_json
from duetime._model.names import check_choice
from duetime._model.text import printable

_REMOVABLE = ("after", "catch-up", "deadline", "end", "expires", "on-late", "skip", "start", "tags")


def _one(metavar: str, meaning: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=meaning)


def _upstream(
    after: list[str] | None, back: list[str], no_overlap: list[str], before: list[Upstream]
) -> object:
    """A rule that was in `after` before keeps its options."""
    if not (after or back or no_overlap):
        return None
    known = {each.rule_id: asdict(each) for each in before}
    given = {each: known.get(each, {"rule_id": each}) for each in after or known}
    options: list[tuple[str, str, object]] = [(each, "overlap", False) for each in no_overlap]
    options += [(each.rpartition("=")[0], "back", each.rpartition("=")[2]) for each in back]
    for rule_id, name, value in options:
        if rule_id not in given:
            raise InvalidInput(
                f"{brief(rule_id)} is in no --after. Write it as in --after daily --back daily=6d."
            )
        given[rule_id][name] = value
    return [*given.values()]


def defining(is_update: bool) -> Callable[..., None]:
    def define(
        rule_id: Annotated[str, Argument(metavar="RULE_ID")],
        task: Annotated[str | None, _one("NAME", "The task that it calls.", "--task")] = None,
        params: Annotated[str | None, _one("JSON", "An object of the task's arguments.")] = None,
        every: Annotated[str | None, _one("DURATION", "The length of a window.")] = None,
        cron: Annotated[str | None, _one("LINE", "Five fields, or @daily and so on.")] = None,
        tz: Annotated[str | None, _one("ZONE", "The zone of --cron.")] = None,
        skip: Annotated[list[str] | None, _one("DATE", "No firing. May be repeated.")] = None,
        start: Annotated[str | None, _one("TIME", "It is responsible from then.")] = None,
        end: Annotated[str | None, _one("TIME", "No window begins from then on.")] = None,
        delay: Annotated[str | None, _one("DURATION", "Start this long after a window.")] = None,
        jitter: Annotated[str | None, _one("DURATION", "And up to this much later.")] = None,
        after: Annotated[list[str] | None, _one("ID", "A rule that feeds it. Repeatable.")] = None,
        back: Annotated[list[str] | None, _one("ID=DURATION", "Read this far back in it.")] = None,
        no_later: Annotated[
            list[str] | None, _one("ID", "Need none of its windows that end after this rule's.")
        ] = None,
        catch_up: Annotated[str | None, _one("WHAT", "latest or all.")] = None,
        deadline: Annotated[str | None, _one("DURATION", "A window is late after this.")] = None,
        on_late: Annotated[str | None, _one("NAME", "The task to call then.")] = None,
        tags: Annotated[list[str] | None, _one("TEXT", "May be repeated.", "--tag")] = None,
        live: Annotated[bool | None, Option(help="Whether it fires by itself.")] = None,
        overlap: Annotated[bool | None, Option(help="Whether its runs may overlap.")] = None,
        queue: Annotated[str | None, _one("NAME", "By default the task's.")] = None,
        priority: Annotated[int | None, _one("N", "By default the task's.")] = None,
        expires: Annotated[str | None, _one("DURATION", "Drop a run that starts later.")] = None,
        remove: Annotated[
            list[str] | None,
            Option(
                metavar="OPTION", help="Take an option away, such as end.", hidden=not is_update
            ),
        ] = None,
        url: Url = None,
        namespace: Namespace = None,
        as_json: AsJson = False,
    ) -> None:
        rules = App(url, namespace=namespace).rules
        before = rules.get(rule_id).info().upstream if is_update else []
        given: dict[str, Any] = {
            "task": task,
            "params": None if params is None else parse_json(params, "--params"),
            "every": every,
            "cron": cron,
            "tz": tz,
            "skip": skip,
            "start": start,
            "end": end,
            "delay": delay,
            "jitter": jitter,
            "live": live,
            "overlap": overlap,
            "tags": tags,
            "catch_up": catch_up,
            "deadline": deadline,
            "on_late": on_late,
            "queue": queue,
            "priority": priority,
            "expires": expires,
            "after": _upstream(after, back or [], no_later or [], before),
        }
        options = {name: value for name, value in given.items() if value is not None}
        for name in remove or ():
            options[check_choice(name, "--remove", _REMOVABLE).replace("-", "_")] = None
        if is_update:
            (rule := rules.get(rule_id)).update(**options)
        elif task:
            rule = rules.put(rule_id, **options)
        else:
            raise InvalidInput("Give the --task that the rule calls.")
        info = rule.info()
        reason = f": {info.reason}" if info.reason else ""
        report(as_json, info, f"Saved. Rule {rule_id} is {info.status}{printable(reason)}.")

    return define
