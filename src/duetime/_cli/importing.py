"""A quicker start for duetime's own processes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Modules last as long as the process, so the collector need never search them.

    That takes a third off the time of a command, most of it at the exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
