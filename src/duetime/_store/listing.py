"""Listing jobs."""

import base64
from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec

from duetime._model.errors import InvalidInput
from duetime._store.commands import Command
from duetime._store.jobs import StoredJob
from duetime._store.library import Access
from duetime._store.requests import Operation, Page
from duetime._store.stored import pack

_MOST_EXAMINED = 1000  # for one page
_LARGEST_PAGE_BYTES = 4 * 2**20


class JobFilter(msgspec.Struct, omit_defaults=True):
    status: str | None = None
    task: str | None = None
    queue: str | None = None
    rule_id: str | None = None
    search: str | None = None
    aliases: Sequence[str] = ()  # of the task, which no worker need have declared yet


class _Position(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """As lua/jobs/listing.lua keeps it."""

    id: str | None = None
    score: Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)] | None = None
    entry: Annotated[str, msgspec.Meta(pattern=r"^[1-9]\d{0,17}-\d{1,18}\Z")] | None = None
    index: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None
    worker: str | None = None
    scan: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]*:\d{1,19}\Z")] | None = None


# What each kind of source needs of its position, by the first word of its name.
_NEEDED_FIELDS = {
    "ready": ["entry"],
    "log": ["entry", "index"],
    "due": ["score", "id"],
    "blocked": ["score", "id"],
    "running": [],
}


class _Cursor(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    positions: dict[str, _Position] | None = None
    lanes: str | None = None


class _Found(msgspec.Struct):
    jobs: list[StoredJob]
    examined: int
    cursor: _Cursor | None = None


_LIST_JOBS = Command[_Found]("list_jobs", Access.READ, _Found)


def _read_cursor(text: str) -> _Cursor:
    """It may have come over HTTP, so the script gets only what it could have made."""
    try:
        cursor = msgspec.msgpack.decode(base64.urlsafe_b64decode(text), type=_Cursor)
        is_whole = all(
            getattr(position, name) is not None
            for source, position in (cursor.positions or {}).items()
            for name in _NEEDED_FIELDS[source.partition(" ")[0]]
        )
    except (ValueError, KeyError):
        is_whole = False
    if not is_whole:
        raise InvalidInput("cursor: give the one that came with the page before.")
    return cursor


def list_jobs(
    chosen: JobFilter, cursor_text: str | None, size: int, keeps: Callable[[StoredJob], bool]
) -> Operation[Page[StoredJob]]:
    """Neither the page nor its cursor shows that the script found a job which it does not keep."""
    cursor = _read_cursor(cursor_text) if cursor_text else _Cursor()
    jobs: dict[str, StoredJob] = {}
    examined = weight = 0
    while len(jobs) < size and examined < _MOST_EXAMINED and weight < _LARGEST_PAGE_BYTES:
        left = {"size": size - len(jobs), "most_examined": _MOST_EXAMINED - examined}
        found = yield from _LIST_JOBS({"filter": chosen, "cursor": cursor, **left})
        kept = [*filter(keeps, found.jobs)]
        jobs |= {job.id: job for job in kept}
        examined, weight = examined + found.examined, weight + sum(map(_weight, kept))
        if not found.cursor:
            return Page(_newest_first(jobs))
        cursor = found.cursor
    return Page(_newest_first(jobs), base64.urlsafe_b64encode(pack(cursor)).decode())


def _weight(job: StoredJob) -> int:
    return len(job.record.payload) + sum(len(text) for each in job.problems for text in each)


def _newest_first(jobs: dict[str, StoredJob]) -> list[StoredJob]:
    return [jobs[job_id] for job_id in sorted(jobs, reverse=True)]
