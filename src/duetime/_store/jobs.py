"""Reading and changing a single job."""

from typing import NamedTuple

import msgspec

from duetime._model.errors import Conflict, NotFound, brief
from duetime._model.records import JobError, JobStatus
from duetime._store.requests import Operation, script
from duetime._store.stored import Record, State, decode_record, decode_state

_decode_errors = msgspec.msgpack.Decoder(list[tuple[str, str, str]]).decode
_WHY_NO_RETRY = {
    b"open": "it has not ended yet",
    b"complete": "it is complete. Enqueue it again instead",
    b"backfill": "it is a run of a backfill, which keeps its own order",
}


class StoredJob(NamedTuple):
    record: Record
    payload: bytes | msgspec.Raw
    status: JobStatus
    attempts: int
    due: int
    started: int | None
    finished: int | None
    errors: list[JobError]


def _not_found(job_id: str) -> NotFound:
    return NotFound(f"There is no job {brief(job_id)}. Ended jobs are trimmed: see Retention.")


def read_job(job_id: str) -> Operation[StoredJob]:
    reply = yield script("read_job", job_id)
    if not reply:
        raise _not_found(job_id)
    now, packed_record, packed_state, errors, payload, claimed_at = reply
    record = decode_record(packed_record)
    state = decode_state(packed_state) if packed_state else None
    history = state and state.history
    due = history.due if history else record.due

    if state and state.status != "open":
        status = JobStatus(state.status)
    elif claimed_at is not None:
        status = JobStatus.RUNNING
    elif history and history.hold == "unknown":
        status = JobStatus.WAITING
    else:
        status = JobStatus.READY if due <= now else JobStatus.SCHEDULED
    return StoredJob(
        record=record,
        payload=payload or record.payload,
        status=status,
        attempts=(state.attempts if state else 0) + (claimed_at is not None),
        due=due,
        started=state.started if state and claimed_at is None else claimed_at,
        finished=state.finished if state else None,
        errors=[JobError(*error) for error in _decode_errors(errors)] if errors else [],
    )


def read_ending(job_id: str) -> Operation[tuple[str, State | None]]:
    """Return the job's task, and its state if it has ended."""
    reply = yield script("read_state", job_id)
    if not reply:
        raise _not_found(job_id)
    state = decode_state(reply[1]) if reply[1] else None
    return reply[0].decode(), state if state and state.status != "open" else None


def cancel(job_id: str) -> Operation[bool]:
    outcome = yield script("cancel", job_id)
    if outcome == b"not_found":
        raise _not_found(job_id)
    return bool(outcome == b"cancelled")


def retry(job_id: str) -> Operation[None]:
    outcome = yield script("retry", job_id)
    if outcome == b"not_found":
        raise _not_found(job_id)
    if outcome != b"retried":
        raise Conflict(f"Job {job_id} cannot be retried: {_WHY_NO_RETRY[outcome]}.")
