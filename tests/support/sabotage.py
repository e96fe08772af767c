"""Plants faults in the store's Lua, to show that they are noticed or contained."""

from contextlib import contextmanager

from duetime._store import library

_read_modules = library.read_modules


def plant(*changes):
    """Each change is a file, some of its text, and what is to stand there instead."""
    modules = _read_modules()
    for path, right, wrong in changes:
        assert right in modules[path], (path, right)
        modules[path] = modules[path].replace(right, wrong)
    library.read_modules = lambda: modules
    library.library.cache_clear()


@contextmanager
def planted(*changes):
    plant(*changes)
    try:
        yield
    finally:
        plant()
