"""Watches a project's Python files for `duetime dev`."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import PythonFilter, watch

from duetime._worker.log import logger

_WAKE_MS = 100


@contextmanager
def on_edits(folder: Path, reload: Callable[[], None]) -> Iterator[None]:
    """Every edit from the start of the block on is noticed."""
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    is_watching, is_over = threading.Event(), threading.Event()

    def follow() -> None:
        try:
            for changes in watch(
                folder,
                watch_filter=PythonFilter(),
                stop_event=is_over,
                rust_timeout=_WAKE_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                is_watching.set()
                if paths := sorted({path for _, path in changes}):
                    _forget_bytecode(paths)
                    logger.info("%s has changed: reloading", os.path.relpath(paths[0], folder))
                    reload()
        except OSError as error:
            logger.warning("Edits will not reload the worker: %s", error)
        finally:
            is_watching.set()

    thread = threading.Thread(target=follow, name="edits", daemon=True)
    thread.start()
    try:
        is_watching.wait()
        yield
    finally:
        is_over.set()
        thread.join()


def _forget_bytecode(paths: list[str]) -> None:
    """Python would trust it after an edit that keeps the size, within the same second."""
    for path in paths:
        with suppress(OSError):
            os.unlink(cache_from_source(path))
