"""The workers' logger, and the log formats of duetime's own processes."""

import io
import json
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from textwrap import dedent
from typing import Any, Literal, TypeAlias

from duetime._client.log_filter import JobLogFilter, extra_fields
from duetime._model.errors import brief
from duetime._model.instants import format_instant
from duetime._model.jsonable import jsonable
from duetime._model.text import indented, printable
from duetime._store.stored import Fault

# "brief" is "text" without the date, for a terminal that somebody is watching.
LogStyle: TypeAlias = Literal["text", "brief", "json"]

logger = logging.getLogger("duetime")
_job_fields = JobLogFilter()


class _NeverDisabled(type(logger)):  # type: ignore[misc]
    """`dictConfig` and `fileConfig` disable each logger that they are not told of.

    Nobody means to lose failures that way. To silence duetime, set its logger's level.
    """

    disabled = property(lambda _self: False, lambda _self, _value: None)


logger.__class__ = _NeverDisabled


class _TextFormatter(logging.Formatter):
    def __init__(self, is_brief: bool) -> None:
        super().__init__()
        self._is_brief = is_brief

    def format(self, record: logging.LogRecord) -> str:
        fields, is_ours = vars(record), record.name == logger.name
        first, _, rest = super().format(record).partition("\n")
        job = "[{job_id} {task} #{attempt}] ".format_map(fields) if fields.get("job_id") else ""
        moment = datetime.fromtimestamp(record.created).astimezone()
        when = f"{moment:%H:%M:%S %Z}" if self._is_brief else moment.isoformat(" ", "milliseconds")
        line = printable(first if is_ours else job + first)
        return f"{when} {record.levelname:<7} {line}{indented(dedent(rest))}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        exception = record.exc_text or (record.exc_info and self.formatException(record.exc_info))
        line = {
            "time": format_instant(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **({"exception": dedent(exception)} if exception else {}),
        }
        for name in extra_fields(record):
            value = vars(record)[name]
            if value is not None or name not in ("job_id", "task", "attempt"):
                line[f"extra_{name}" if name in line else name] = _as_json(value)
        return json.dumps(line)


def _as_json(value: object) -> Any:
    try:
        return jsonable(value)
    except Exception:  # one field must not lose the line
        return brief(value)


def log_to_stderr(style: LogStyle = "text", level: str = "INFO") -> None:
    """Logging that the app has set up is left alone, unless JSON or another level is asked for."""
    handler, is_json = logging.StreamHandler(sys.stderr), style == "json"
    handler.setFormatter(_JsonFormatter() if is_json else _TextFormatter(style == "brief"))
    logging.basicConfig(level=level, handlers=[handler], force=is_json)
    if level != "INFO":
        logger.setLevel(level)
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
