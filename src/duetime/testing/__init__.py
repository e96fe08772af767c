"""Test an app's tasks and rules on a real private server, with a clock that the test moves."""

from duetime.testing._harness import Harness, harness

__all__ = ["Harness", "harness"]
