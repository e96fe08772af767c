"""What an app shares with its tasks, jobs, rules and workers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from duetime._client.registry import Registry
from duetime._client.sharing import SharedSends
from duetime._model.options import Retention, Settings
from duetime._store.store import Store

if TYPE_CHECKING:
    from duetime._client.tracing import Tracing


@dataclass(eq=False)
class Core:
    """Handles read `store` at each call, so that they follow when it is redirected."""

    store: Store
    defaults: Settings
    retention: Retention
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None
    registry: Registry = field(default_factory=Registry)
    shared_sends: SharedSends = field(default_factory=SharedSends)
    tracing: "Tracing | None" = None
    is_under_harness: bool = False

    @contextmanager
    def under_harness(self, store: Store, retention: Retention) -> Iterator[None]:
        before = self.store, self.retention, self.is_under_harness
        self.store, self.retention, self.is_under_harness = store, retention, True
        try:
            yield
        finally:
            self.store, self.retention, self.is_under_harness = before
