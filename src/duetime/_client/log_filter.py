"""Which job a log record comes from."""

import logging

from duetime._client.context import running_attempt


class JobLogFilter(logging.Filter):
    """Gives each record `job_id`, `task` and `attempt`, which are None outside a job.

    A worker adds it to the root logger's handlers. Add it yourself to any others.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        """Add the fields, and let every record through."""
        attempt = running_attempt.get()
        job = attempt and attempt.context
        for name in ("job_id", "task", "attempt"):
            vars(record).setdefault(name, getattr(job, name, None))
        return True
