"""`/api/rules`. An id may hold slashes, so the routes with a suffix come first."""

from collections.abc import Mapping
from typing import Any, Required, TypedDict

from duetime import Gap, Health, InvalidInput, JobInfo, RuleInfo, Window
from duetime._model.errors import brief
from duetime._model.names import check_known
from duetime._model.rules import PutOptions, UpdateOptions
from duetime.web._paging import PAGE_SIZE, Paged, page_of
from duetime.web._routing import Routes, Visit

routes = Routes("/api/rules")


class NewRule(PutOptions, total=False):
    """A task's name, and the options of a rule."""

    task: Required[str]
    params: Mapping[str, Any] | None


class Count(TypedDict):
    """How many rules that was."""

    count: int


def _options(visit: Visit) -> Any:
    if not isinstance(body := visit.json(), dict):
        raise InvalidInput(f"The body must be an object of a rule's options, not {brief(body)}.")
    check_known(body, UpdateOptions.__optional_keys__, "an option of a rule made at run time")
    return body


@routes.add("GET", "")
def list_rules(
    visit: Visit,
    *,
    prefix: str = "",
    tag: str | None = None,
    health: Health | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Paged[RuleInfo]:
    """List the rules by id."""
    return page_of(visit.app.rules.list(prefix, tag=tag, health=health), cursor, limit)


@routes.add("DELETE", "")
def delete_rules(visit: Visit, *, tag: str | None = None, prefix: str | None = None) -> Count:
    """Delete the rules with this `tag` or `prefix`, all or none."""
    return {"count": visit.app.rules.delete(tag=tag, prefix=prefix)}


@routes.add("POST", "/pause")
def pause_rules(visit: Visit, *, tag: str | None = None, prefix: str | None = None) -> Count:
    """Pause the rules with this `tag` or `prefix`."""
    return {"count": visit.app.rules.pause(tag=tag, prefix=prefix)}


@routes.add("POST", "/resume")
def resume_rules(visit: Visit, *, tag: str | None = None, prefix: str | None = None) -> Count:
    """Resume the rules with this `tag` or `prefix`."""
    return {"count": visit.app.rules.resume(tag=tag, prefix=prefix)}


@routes.add("GET", "/{rule_id:path}/gaps")
def list_gaps(
    visit: Visit, rule_id: str, *, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[Gap]:
    """List a rule's gaps, oldest first."""
    return page_of(visit.app.rules.get(rule_id).gaps(), cursor, limit)


@routes.add("GET", "/{rule_id:path}/windows")
def list_windows(
    visit: Visit,
    rule_id: str,
    *,
    start: str | None = None,
    end: str | None = None,
    merged: bool = False,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Paged[Window]:
    """List a rule's windows, oldest first. With `merged`, those in a row that are alike are one."""
    rule = visit.app.rules.get(rule_id)
    return page_of((rule.coverage if merged else rule.windows)(start, end), cursor, limit)


@routes.add("POST", "/{rule_id:path}/mark-done")
def mark_done(visit: Visit, rule_id: str, *, start: str, end: str) -> RuleInfo:
    """Count a span as covered, with no run."""
    (rule := visit.app.rules.get(rule_id)).mark_done(start, end)
    return rule.info()


@routes.add("POST", "/{rule_id:path}/pause")
def pause_rule(visit: Visit, rule_id: str) -> RuleInfo:
    """Stop a rule from firing."""
    (rule := visit.app.rules.get(rule_id)).pause()
    return rule.info()


@routes.add("POST", "/{rule_id:path}/resume")
def resume_rule(visit: Visit, rule_id: str) -> RuleInfo:
    """Let a rule fire again, from its next window."""
    (rule := visit.app.rules.get(rule_id)).resume()
    return rule.info()


@routes.add("POST", "/{rule_id:path}/run", status=201)
def run_rule(visit: Visit, rule_id: str) -> JobInfo:
    """Run the last closed window now."""
    return visit.app.rules.get(rule_id).run_now().info()


@routes.add("GET", "/{rule_id:path}")
def get_rule(visit: Visit, rule_id: str) -> RuleInfo:
    """One rule, with its recent runs."""
    return visit.app.rules.get(rule_id).info()


@routes.add("PUT", "/{rule_id:path}", body=NewRule)
def put_rule(visit: Visit, rule_id: str) -> RuleInfo:
    """Make a rule, or replace all its options."""
    if "task" not in (options := _options(visit)):
        raise InvalidInput("task must be given.")
    return visit.app.rules.put(rule_id, **options).info()


@routes.add("PATCH", "/{rule_id:path}", body=UpdateOptions)
def update_rule(visit: Visit, rule_id: str) -> RuleInfo:
    """Change some options, and keep the rest. Null takes an option away."""
    (rule := visit.app.rules.get(rule_id)).update(**_options(visit))
    return rule.info()


@routes.add("DELETE", "/{rule_id:path}")
def delete_rule(visit: Visit, rule_id: str) -> dict[str, str]:
    """Delete a rule that no running worker declares."""
    visit.app.rules.get(rule_id).delete()
    return {"deleted": rule_id}
