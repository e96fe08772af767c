"""duetime: jobs on time, and rules with backfills, on Redis or Valkey."""

from duetime._client.app import App
from duetime._client.backfills import Group
from duetime._client.context import JobContext, current
from duetime._client.job import Job
from duetime._client.task import Call, Task
from duetime._model.control import Abort, Retry, Snooze
from duetime._model.errors import (
    Conflict,
    DuetimeError,
    InvalidInput,
    JobFailed,
    NotFound,
    ServerUnavailable,
)
from duetime._model.options import Retention
from duetime._model.records import (
    BackfillInfo,
    Entry,
    EntryStatus,
    GroupInfo,
    GroupStatus,
    JobError,
    JobInfo,
    JobStatus,
    Mode,
    QueueInfo,
    Run,
    WorkerInfo,
)

__all__ = [
    "Abort",
    "App",
    "BackfillInfo",
    "Call",
    "Conflict",
    "DuetimeError",
    "Entry",
    "EntryStatus",
    "Group",
    "GroupInfo",
    "GroupStatus",
    "InvalidInput",
    "Job",
    "JobContext",
    "JobError",
    "JobFailed",
    "JobInfo",
    "JobStatus",
    "Mode",
    "NotFound",
    "QueueInfo",
    "Retention",
    "Retry",
    "Run",
    "ServerUnavailable",
    "Snooze",
    "Task",
    "WorkerInfo",
    "current",
]
