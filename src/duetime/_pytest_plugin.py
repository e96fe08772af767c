"""pytest loads this wherever duetime is installed, so it imports the rest only on use."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from duetime.testing import Harness


@pytest.fixture
def duetime_harness() -> Iterator[Callable[..., "Harness"]]:
    """It takes the arguments of `harness`, and opens one that closes when the test ends."""
    from duetime.testing import harness

    with ExitStack() as stack:

        def open_harness(*args: Any, **kwargs: Any) -> "Harness":
            return stack.enter_context(harness(*args, **kwargs))

        yield open_harness
