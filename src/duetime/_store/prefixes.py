"""Finding a job or a group by the start of its id."""

import re
from typing import Literal

import msgspec

from duetime._model.errors import InvalidInput
from duetime._store.commands import Command
from duetime._store.library import Access
from duetime._store.requests import Operation

_PREFIX = re.compile("[0-9a-f]{1,13}")


class _Found(msgspec.Struct):
    ids: list[str]
    cursor: str


_FIND_IDS = Command[_Found]("find_ids", Access.READ, _Found)


def complete_id(kind: Literal["job", "group"], given: str) -> Operation[str]:
    """What is not the start of any id is returned as it is, for its reader to refuse."""
    ids: set[str] = set()
    cursor = "0" if _PREFIX.fullmatch(given) else None
    while cursor:
        found = yield from _FIND_IDS({"kind": kind, "prefix": given, "cursor": cursor})
        ids.update(found.ids)
        if len(ids) > 1:
            first, second, *_ = sorted(ids)
            raise InvalidInput(
                f"Several {kind}s begin with {given}, such as {first} and {second}. Give more."
            )
        cursor = found.cursor if found.cursor != "0" else None
    return ids.pop() if ids else given
