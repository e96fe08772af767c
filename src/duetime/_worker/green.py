"""gevent and eventlet, whose patches take away the real threads and sockets that a worker needs."""

import sys

from duetime._model.errors import DuetimeError


def refuse_green_threads() -> None:
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_anything_patched():
        library = "gevent"
    elif eventlet and eventlet.already_patched:
        library = "eventlet"
    else:
        return
    raise DuetimeError(
        f"A worker cannot run in a process that {library} has monkey-patched. Patch only in the "
        "program that needs it, such as your web server, and not in a module that tasks import."
    )
