"""Loading the library into a server as functions."""

import random
from contextlib import suppress

from redis import exceptions

from duetime._store.address import Node
from duetime._store.library import NAME_PREFIX, Library
from duetime._store.requests import Operation, Probe

LIBRARIES_KEPT = 8


def load_functions(library: Library, node: Node, deadline: float) -> Operation[None]:
    """Raises the server's error if it refuses."""
    try:
        yield Probe(node, ("FUNCTION", "LOAD", library.source), deadline)
    except exceptions.ResponseError as error:
        if "already exists" not in str(error):  # else another client was quicker
            raise
    else:
        with suppress(exceptions.ResponseError):
            yield from _delete_surplus(library, node, deadline)


def _delete_surplus(library: Library, node: Node, deadline: float) -> Operation[None]:
    """The server does not say which releases are in use. One that is loads its library again."""
    listed = yield Probe(node, ("FUNCTION", "LIST", "LIBRARYNAME", f"{NAME_PREFIX}*"), deadline)
    names = {dict(zip(each[::2], each[1::2], strict=True))[b"library_name"] for each in listed}
    others = sorted(names - {library.name.encode()})
    for name in random.SystemRandom().sample(others, max(len(others) + 1 - LIBRARIES_KEPT, 0)):
        yield Probe(node, ("FUNCTION", "DELETE", name), deadline)
