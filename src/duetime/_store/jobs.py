"""Reading, listing and changing jobs."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec

from duetime._model.errors import Conflict, InvalidInput, NotFound, brief
from duetime._model.records import JobError, JobStatus
from duetime._store.requests import Operation, Page, script
from duetime._store.stored import Record, State, decode_record, decode_state, pack

Change: TypeAlias = Literal["cancel", "retry", "delete"]

_decode_errors = msgspec.msgpack.Decoder(list[tuple[str, str, str]]).decode
_REFUSALS = {
    b"open": "it has not ended yet",
    b"complete": "it is complete. Enqueue it again instead",
    b"backfill": "it is a run of a backfill, which keeps its own order. Retry the group",
    b"parent": "a job that it waits for has not completed, or is gone. Retry that one first",
    b"many_parents": "it waited for more jobs than it remembers. Enqueue it again, with after=",
    b"telling": "the jobs that waited for it are still being cancelled. A worker finishes that",
    b"key_taken": "another job holds its key now",
}
# What lua/lib/listing.lua keeps for each kind of source, by the first letter of its name.
_StreamId = Annotated[str, msgspec.Meta(pattern=r"^[1-9]\d{0,17}-\d{1,18}\Z")]
_Score = Annotated[str, msgspec.Meta(pattern=r"^-?\d{1,18}\Z")]
_Index = Annotated[int, msgspec.Meta(ge=1, le=1000)]
_POSITIONS: dict[str, Any] = {
    "s": _StreamId,
    "z": tuple[_Score, str],
    "l": tuple[_StreamId, _Index],
    "c": str,
}


class JobFilter(msgspec.Struct, omit_defaults=True):
    status: str | None = None
    task: str | None = None
    queue: str | None = None
    rule_id: str | None = None
    search: str | None = None


class StoredJob(NamedTuple):
    """`state` is without its result. `large_payload` is there only if the job was read alone."""

    id: str
    status: JobStatus
    waits_for: str | None
    record: Record
    state: State
    errors: list[JobError]
    claimed_at: int | None
    worker_id: str | None
    large_payload: bytes | None


def not_found(job_id: str) -> NotFound:
    return NotFound(f"There is no job {brief(job_id)}. Ended jobs are trimmed: see Retention.")


def _stored_job(description: list[Any], large_payload: bytes | None = None) -> StoredJob:
    job_id, status, waits_for, record, state, errors, claim = description
    return StoredJob(
        job_id.decode(),
        JobStatus(status.decode()),
        waits_for and waits_for.decode(),
        decode_record(record),
        decode_state(state),
        [JobError(*error) for error in _decode_errors(errors)] if errors else [],
        claim and claim[0],
        claim and claim[1].decode(),
        large_payload,
    )


def read_job(job_id: str) -> Operation[StoredJob]:
    if not (reply := (yield script("read_job", job_id))):
        raise not_found(job_id)
    return _stored_job(*reply)


def read_ending(job_id: str) -> Operation[tuple[str, State | None]]:
    """Return the job's task, and its state if it has ended."""
    if not (reply := (yield script("read_state", job_id))):
        raise not_found(job_id)
    task, packed_state, large_result = reply
    state = decode_state(packed_state) if packed_state else None
    if state and large_result:
        state.result = msgspec.Raw(large_result)
    return task.decode(), state if state and state.status != "open" else None


def _read_cursor(cursor: str) -> bytes:
    """It may have come over HTTP, so the script gets only what it could have made."""
    try:
        packed = base64.urlsafe_b64decode(cursor)
        positions = msgspec.msgpack.decode(packed) or {}
        return pack(
            {name: msgspec.convert(at, _POSITIONS[name[0]]) for name, at in positions.items()}
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InvalidInput("cursor: give the one that came with the page before.") from None


def list_jobs(chosen: JobFilter, cursor: str | None, size: int) -> Operation[Page[StoredJob]]:
    next_cursor, *found = yield script(
        "list_jobs", pack(chosen), _read_cursor(cursor) if cursor else b"", size
    )
    jobs = sorted(map(_stored_job, found), key=lambda job: job.id, reverse=True)
    return Page(jobs, next_cursor and base64.urlsafe_b64encode(next_cursor).decode())


def change_jobs(change: Change, job_ids: Sequence[str]) -> Operation[int]:
    """Returns how many it changed, and passes over the others."""
    words = (yield script("change_jobs", change, *job_ids)) if job_ids else []
    return int(words.count(b"done"))


def change_job(change: Change, job_id: str) -> Operation[bool]:
    (word,) = yield script("change_jobs", change, job_id)
    if word == b"not_found":
        raise not_found(job_id)
    if word in _REFUSALS:
        done = "retried" if change == "retry" else "deleted"
        raise Conflict(f"Job {job_id} cannot be {done}: {_REFUSALS[word]}.")
    return bool(word == b"done")


def find_key(task: str, key: str) -> Operation[str | None]:
    job_id = yield script("find_key", task, key)
    return job_id.decode() if job_id else None


def cancel_key(task: str, key: str) -> Operation[bool]:
    return bool((yield script("cancel_key", task, key)) == b"done")
