"""The sample app. A job process imports it only once the gate is open."""

import psutil
from sample import app, ledger

from support.waiting import wait_until

__all__ = ["app"]

if "worker" not in psutil.Process().parent().cmdline():
    ledger.note("import", None)
    wait_until(ledger.is_open)
