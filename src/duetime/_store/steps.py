"""Signals, and the jobs that a job has waited for."""

from collections.abc import Sequence

import msgspec

from duetime._model.codec import ANY
from duetime._model.errors import Conflict, InvalidInput
from duetime._model.fidelity import Unfit
from duetime._model.names import check_name
from duetime._store.commands import Change, Command
from duetime._store.jobs import not_found
from duetime._store.library import Access
from duetime._store.requests import Operation

_LARGEST_SIGNAL = 64 * 1024


class _Ids(msgspec.Struct):
    ids: list[str]


_SIGNAL = Change("signal", Access.WRITE, needs_receipt=True, stores_work=True)
_READ_PARENTS = Command[_Ids]("read_parents", Access.READ, _Ids)


def signal_job(job_id: str, name: str, value: object) -> Operation[bool]:
    return _signal({"job_id": job_id}, name, value)


def signal_key(
    task: str, aliases: Sequence[str], key: str, name: str, value: object
) -> Operation[bool]:
    return _signal({"task": task, "aliases": aliases, "key": key}, name, value)


def _signal(target: dict[str, object], name: str, value: object) -> Operation[bool]:
    try:
        data = ANY.encode(value)
    except Unfit as error:
        cause = str(error).partition(", or annotate")[0]  # advice that cannot be followed here
        raise InvalidInput(f"value: a signal has no annotation, so {cause}.") from None
    if len(data) > _LARGEST_SIGNAL:
        raise InvalidInput(f"value: a signal may take 64 KiB, not {len(data):,} bytes.")
    answer = yield from _SIGNAL(target | {"name": check_name(name, "name")}, data)
    if answer.refusal == "not_found":
        raise not_found(str(target["job_id"]))
    if answer.refusal:  # lua/flow/signals.lua has these numbers
        raise Conflict("The job has 1,000 signals, or 1 MiB of them, that it has not received.")
    return answer.job_id is not None


def read_parents(job_id: str, start: int, count: int) -> Operation[list[str]]:
    return (yield from _READ_PARENTS({"job_id": job_id, "from": start, "count": count})).ids
