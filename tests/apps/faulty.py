"""sample's app, on a worker that has a bug until the gate opens."""

from sample import app, ledger

from duetime._worker.executor import Executor

__all__ = ["app"]

take_report = Executor.take_report


def take_report_or_raise(executor, is_claiming):
    if executor.running and not ledger.is_open():
        raise KeyError("a bug in the worker")
    return take_report(executor, is_claiming)


Executor.take_report = take_report_or_raise
