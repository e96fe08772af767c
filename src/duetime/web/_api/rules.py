"""`/api/rules`. An id may hold slashes, so the routes with a suffix come first."""

from duetime import Gap, JobInfo, RuleInfo
from duetime.web._paging import PAGE_SIZE, Paged, page_of
from duetime.web._routing import Routes, Visit

routes = Routes("/api/rules")


@routes.add("GET", "")
def list_rules(
    visit: Visit, *, prefix: str = "", cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[RuleInfo]:
    """List the rules by id."""
    return page_of(visit.app.rules.list(prefix), cursor, limit)


@routes.add("GET", "/{rule_id:path}/gaps")
def list_gaps(
    visit: Visit, rule_id: str, *, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Paged[Gap]:
    """List a rule's gaps, oldest first."""
    return page_of(visit.app.rules.get(rule_id).gaps(), cursor, limit)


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


@routes.add("DELETE", "/{rule_id:path}")
def delete_rule(visit: Visit, rule_id: str) -> dict[str, str]:
    """Delete a rule that no running worker declares."""
    visit.app.rules.get(rule_id).delete()
    return {"deleted": rule_id}
