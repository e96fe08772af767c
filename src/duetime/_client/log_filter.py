"""Which job a log record comes from."""

import logging

from duetime._client.context import running_attempt
from duetime._model.redaction import hide

_OWN_FIELDS = {*vars(logging.makeLogRecord({})), "asctime", "message"}


class JobLogFilter(logging.Filter):
    """Gives each record `job_id`, `task` and `attempt`, which are None outside a job.

    It also takes the values of the job's secret arguments out of the record.

    A worker adds it to the root logger's handlers. Add it yourself to any others.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        """Add the fields, and let every record through."""
        attempt = running_attempt.get()
        job = attempt and attempt.context
        for name in ("job_id", "task", "attempt"):
            vars(record).setdefault(name, getattr(job, name, None))
        if attempt and attempt.secrets:
            _hide_in(record, attempt.secrets)
        return True


def _hide_in(record: logging.LogRecord, secrets: list[str]) -> None:
    try:
        message = record.getMessage()
    except Exception:  # the handler would print the arguments with its complaint
        message = f"{record.msg} {record.args}"
    if (hidden := hide(message, secrets)) != message:
        record.msg, record.args = hidden, ()
    if record.exc_info:
        text = record.exc_text or logging.Formatter().formatException(record.exc_info)
        record.exc_text = hide(text, secrets)
    for name in extra_fields(record):
        if (hidden := hide(text := str(vars(record)[name]), secrets)) != text:
            vars(record)[name] = hidden


def extra_fields(record: logging.LogRecord) -> list[str]:
    """The names of what was given as `extra`, or added by a filter."""
    return [name for name in vars(record) if name not in _OWN_FIELDS]
