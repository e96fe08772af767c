"""The public names, which `duetime` loads on first use."""

from duetime._app import App
from duetime._client.call import Call
from duetime._client.context import JobContext, current
from duetime._client.group import Group
from duetime._client.job import Job
from duetime._client.listing import Listing
from duetime._client.log_filter import JobLogFilter
from duetime._client.rule import Rule
from duetime._client.task import Task
from duetime._client.tasks import Tasks
from duetime._model.backfills import Schedule
from duetime._model.control import Abort, Retry, Snooze
from duetime._model.errors import (
    Conflict,
    DuetimeError,
    InvalidInput,
    JobFailed,
    NotFound,
    ServerUnavailable,
)
from duetime._model.group_records import (
    BackfillInfo,
    Entry,
    EntryStatus,
    GroupInfo,
    GroupStatus,
    Mode,
    Span,
)
from duetime._model.limits import Limit
from duetime._model.options import Retention
from duetime._model.records import (
    Blockage,
    Check,
    CheckStatus,
    JobError,
    JobInfo,
    JobStatus,
    Progress,
    QueueInfo,
    Run,
    Step,
    WorkerInfo,
)
from duetime._model.rule_records import (
    Gap,
    GapReason,
    Health,
    RecentRun,
    RuleInfo,
    RuleStatus,
    Window,
    WindowStatus,
)
from duetime._model.rules import Upstream
from duetime._model.stats import Histogram, Period, QueueTotals, TaskTotals, Totals, Trimmed

__all__ = [
    "Abort",
    "App",
    "BackfillInfo",
    "Blockage",
    "Call",
    "Check",
    "CheckStatus",
    "Conflict",
    "DuetimeError",
    "Entry",
    "EntryStatus",
    "Gap",
    "GapReason",
    "Group",
    "GroupInfo",
    "GroupStatus",
    "Health",
    "Histogram",
    "InvalidInput",
    "Job",
    "JobContext",
    "JobError",
    "JobFailed",
    "JobInfo",
    "JobLogFilter",
    "JobStatus",
    "Limit",
    "Listing",
    "Mode",
    "NotFound",
    "Period",
    "Progress",
    "QueueInfo",
    "QueueTotals",
    "RecentRun",
    "Retention",
    "Retry",
    "Rule",
    "RuleInfo",
    "RuleStatus",
    "Run",
    "Schedule",
    "ServerUnavailable",
    "Snooze",
    "Span",
    "Step",
    "Task",
    "TaskTotals",
    "Tasks",
    "Totals",
    "Trimmed",
    "Upstream",
    "Window",
    "WindowStatus",
    "WorkerInfo",
    "current",
]
