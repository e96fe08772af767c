"""Reading and changing jobs."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec

from duetime._model.errors import Conflict, NotFound, brief
from duetime._model.records import JobStatus
from duetime._model.redaction import Hidden
from duetime._store.commands import Change, Command
from duetime._store.library import Access
from duetime._store.requests import Operation
from duetime._store.stored import Problem, Record, State, StoredStep

JobChange: TypeAlias = Literal["cancel", "retry", "delete", "run_now"]

_CHANGES_PER_CALL = 125
_REFUSALS = {
    "unfinished": "it has not ended yet",
    "complete": "it is complete. Enqueue it again instead",
    "backfill": "it is a run of a backfill, which keeps its own order. Retry the group",
    "parent": "a job that it waits for has not completed, or is gone. Retry that one first",
    "unknown_parents": "an older release has not kept its parents. Enqueue it again, with after=",
    "telling": "the jobs that waited for it are still being cancelled. A worker finishes that",
    "key_taken": "another job holds its key now",
}


class StoredJob(msgspec.Struct):
    """`state` is without its result. `large_payload` is there only if the job was read alone.

    `task` is the task's present name, and `hidden` what workers have declared about its secrets.
    """

    id: str
    task: str
    status: JobStatus
    record: Record
    state: State
    waits_for: str | None = None
    problems: list[Problem] = []
    large_payload: msgspec.Raw = msgspec.Raw()
    hidden: Hidden | None = None
    steps: list[StoredStep] | None = None

    @property
    def lacks_steps(self) -> bool:
        """As it does in a list, if they are large."""
        return self.steps is None and bool(self.state.history and self.state.history.has_steps)

    @property
    def enqueued_at(self) -> int:
        """An id is the microsecond at which it was given out."""
        return int(self.id, 16) // 1000


class _Outcome(msgspec.Struct):
    task: str
    state: State | None = None
    large_result: msgspec.Raw = msgspec.Raw()


class _Words(msgspec.Struct):
    words: list[str]


_READ_JOB = Command[StoredJob | None]("read_job", Access.READ, StoredJob | None)
_READ_STATE = Command[_Outcome | None]("read_state", Access.READ, _Outcome | None)
_CHANGE_JOBS = Command[_Words]("change_jobs", Access.WRITE, _Words, needs_receipt=True)
_FIND_KEY = Change("find_key", Access.READ)
_CANCEL_KEY = Change("cancel_key", needs_receipt=True)


def not_found(job_id: str) -> NotFound:
    return NotFound(f"There is no job {brief(job_id)}. Ended jobs are trimmed: see Retention.")


def read_job(job_id: str) -> Operation[StoredJob]:
    if not (job := (yield from _READ_JOB({"job_id": job_id}))):
        raise not_found(job_id)
    return job


def read_final_state(job_id: str) -> Operation[tuple[str, State | None]]:
    """Return the job's task, and its state if it has ended."""
    if not (found := (yield from _READ_STATE({"job_id": job_id}))):
        raise not_found(job_id)
    if not (state := found.state) or state.finished is None:
        return found.task, None
    state.result = found.large_result or state.result
    return found.task, state


def change_jobs(change: JobChange, job_ids: Sequence[str]) -> Operation[int]:
    """Returns how many it changed, and passes over the others."""
    changed = 0
    for start in range(0, len(job_ids), _CHANGES_PER_CALL):
        request = {"change": change, "job_ids": job_ids[start : start + _CHANGES_PER_CALL]}
        changed += (yield from _CHANGE_JOBS(request)).words.count("done")
    return changed


def change_job(change: JobChange, job_id: str) -> Operation[bool]:
    (word,) = (yield from _CHANGE_JOBS({"change": change, "job_ids": [job_id]})).words
    if word == "not_found":
        raise not_found(job_id)
    if word in _REFUSALS:
        done = "retried" if change == "retry" else "deleted"
        raise Conflict(f"Job {job_id} cannot be {done}: {_REFUSALS[word]}.")
    return word == "done"


def find_key(task: str, aliases: Sequence[str], key: str) -> Operation[str | None]:
    return (yield from _FIND_KEY({"task": task, "aliases": aliases, "key": key})).job_id


def cancel_key(task: str, aliases: Sequence[str], key: str) -> Operation[bool]:
    answer = yield from _CANCEL_KEY({"task": task, "aliases": aliases, "key": key})
    return answer.job_id is not None
