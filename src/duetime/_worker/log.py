"""The workers' logger, and the log formats of duetime's own processes."""

import io
import json
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from duetime._client.log_filter import JobLogFilter
from duetime._model.instants import format_instant
from duetime._model.text import indented, printable
from duetime._store.stored import Fault

# "brief" is "text" without the date, for a terminal that somebody is watching.
LogStyle: TypeAlias = Literal["text", "brief", "json"]

logger = logging.getLogger("duetime")
_job_fields = JobLogFilter()


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        first, _, rest = super().format(record).partition("\n")
        is_from_job = fields.get("job_id") and record.name != logger.name
        job = "[{job_id} {task} #{attempt}] ".format_map(fields) if is_from_job else ""
        when = self.formatTime(record, self.datefmt)
        return f"{when} {record.levelname:<7} {printable(job + first)}{indented(rest)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_instant(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "job_id": getattr(record, "job_id", None),
            "task": getattr(record, "task", None),
            "attempt": getattr(record, "attempt", None),
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value}, default=str)


def log_to_stderr(style: LogStyle = "text", level: str = "INFO") -> None:
    """Logging that the app has set up is left alone, unless JSON is asked for."""
    handler = logging.StreamHandler(sys.stderr)
    is_json, time_format = style == "json", "%H:%M:%S" if style == "brief" else None
    handler.setFormatter(_JsonFormatter() if is_json else _TextFormatter(datefmt=time_format))
    logging.basicConfig(level=level, handlers=[handler], force=is_json)
    add_job_fields()


def flush_each_line() -> None:
    """To a file or a pipe, Python would hold `print` back, and lose it at a kill."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def flush_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):  # it has been closed
            stream.flush()


def log_faults(faults: Iterable[Fault]) -> None:
    for fault in faults:
        logger.error(
            "The server has set work aside after a script error, and tries again: %s", fault
        )


def add_job_fields() -> None:
    for handler in logging.getLogger().handlers:
        handler.addFilter(_job_fields)
