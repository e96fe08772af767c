"""The errors that duetime raises."""

import reprlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duetime._model.records import JobInfo

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def brief(value: object) -> str:
    """Show a user's value in a message: short, and with control characters escaped."""
    try:
        return _brief.repr(value)
    except ValueError:  # an int with more digits than Python will print
        return f"<{type(value).__name__}>"


class DuetimeError(Exception):
    """The root of duetime's errors."""


class InvalidInput(DuetimeError, ValueError):
    """An argument or option cannot be used. Nothing was stored."""


class NotFound(DuetimeError):
    """There is no such job, rule or group, or it has been trimmed."""


class Conflict(DuetimeError):
    """The request is well formed, but the current state rules it out."""


class ServerUnavailable(DuetimeError):
    """The server could not be reached in time, or cannot take the request now."""


class JobFailed(DuetimeError):
    """A job ended without a result. `info` says how."""

    def __init__(self, info: "JobInfo") -> None:
        super().__init__(info)
        self.info = info

    def __str__(self) -> str:
        info = self.info
        ending = "failed" if info.status == "failed" else f"is {info.status}"
        cause = f": {info.errors[-1].type}: {info.errors[-1].message}" if info.errors else ""
        return f"job {info.id} of {info.task} {ending}{cause}"
