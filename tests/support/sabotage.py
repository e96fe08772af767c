"""Plants a fault in the store's Lua, to show that a check notices it."""

from contextlib import contextmanager

from duetime._store import scripts


@contextmanager
def planted(module, right, wrong):
    read = scripts._code
    assert right in read(module)
    scripts._code = lambda path: read(path).replace(right, wrong) if path == module else read(path)
    scripts.load_script.cache_clear()
    try:
        yield
    finally:
        scripts._code = read
        scripts.load_script.cache_clear()
