"""For each check, a way to break its promise on purpose, and the fault that brings that out."""

from collections.abc import Callable
from typing import NamedTuple

from duetime._model.signature import Signature
from duetime._worker.offloads import Offloads
from support.sabotage import plant


class Sabotage(NamedTuple):
    check: str
    fault: str
    changes: tuple[tuple[str, str, str], ...] = ()
    patch: Callable[[], None] = lambda: None
    faults: int = 8

    def apply(self):
        plant(*self.changes)
        self.patch()


def in_lua(check, *change, fault="flush_scripts", faults=8):
    return Sabotage(check, fault, (change,), faults=faults)


SABOTAGES = {
    "recovery": in_lua(
        "nothing_is_lost",
        "workers/recovery.lua",
        "suspects.record_crash(tx, job, removal.problem)",
        'require("jobs.finish").job(tx, job, "cancelled")',
        fault="kill_container",
        faults=3,
    ),
    "receipts": in_lua(
        "one_job_for_each_enqueue",
        *("runtime/receipts.lua", "number <= last_number", "false"),
        fault="lose_reply",
        faults=24,
    ),
    "delays": in_lua("nothing_starts_early", "jobs/records.lua", "+ ms or", "+ ms - 500 or"),
    "fencing": Sabotage(
        "one_recorded_finish",
        "cut_off_worker",
        (
            ("jobs/claims.lua", "job.history.worker == worker_id", "true"),
            ("workers/recovery.lua", '"UNLINK", key, ', '"UNLINK", '),
        ),
        faults=1,
    ),
    "completions": in_lua(
        "every_repeat_has_a_cause",
        "workers/completions.lua",
        "  if job.history.cancelled then",
        '  if job.attempts == 1 then require("workers.requeueing").requeue(tx, job, {})'
        " elseif job.history.cancelled then",
    ),
    "subprocesses": Sabotage(
        "no_subprocess_outlives_its_attempt",
        "flush_scripts",
        patch=lambda: setattr(Offloads, "end", lambda _: True),
    ),
    "suspects": in_lua(
        "poison_fails_in_time",
        *("workers/suspects.lua", "FAILS_AT = 3, 5", "FAILS_AT = 6, 6"),
        fault="poison_process",
        faults=1,
    ),
    "dependencies": in_lua(
        "dependents_wait", "flow/dependencies.lua", 'location.add_blocker(child, "job")', ""
    ),
    "barrier": in_lua(
        "backfills_keep_their_order", "rules/barrier.lua", "to ~= head.front", "false", faults=1
    ),
    "concurrency": in_lua(
        "concurrency_holds", "flow/buckets.lua", "bucket.concurrency > 0", "false"
    ),
    "rate": in_lua("rate_holds", "flow/buckets.lua", "= bucket.starts > 0 and", "= false and"),
    "keys": in_lua("keys_hold", "flow/unique.lua", "if not holder then", "if true then"),
    "order": in_lua("order_holds", "flow/order.lua", "elseif first_id then", "elseif false then"),
    "tenants": in_lua(
        "both_limits_hold",
        "flow/values.lua",
        "[VALUE], tx.caches",
        "[VALUE] .. tx.now, tx.caches",
    ),
    "steps": in_lua(
        "no_finished_step_runs_again", "jobs/steps.lua", "== 1 and size then", "== 2 then"
    ),
    "signals": in_lua(
        "each_signal_is_received_once",
        *("flow/waits.lua", "if not signals.add(tx, job, name, value) then", "if false then"),
    ),
    "rules": in_lua(
        "each_live_window_ran_once_or_is_a_gap",
        *("main.lua", 'require("rules.firing").tend(tx, id)', "nil"),
    ),
    "fields": Sabotage(
        "each_job_ran_on_code_that_it_fits",
        "flush_scripts",
        patch=lambda: setattr(Signature, "may_drop_fields", False),
    ),
    "pins": in_lua("no_key_leaks", "main.lua", "return job.history.has_pins", "return false"),
}
