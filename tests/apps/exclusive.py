"""sample's app, in a module that only one process at a time can import."""

import fcntl

from sample import app, ledger

__all__ = ["app"]

lock = ledger.path.with_name("lock").open("w")
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
