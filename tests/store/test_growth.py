"""No script's work grows with what it does not touch. It is counted in server commands."""

import pytest

from duetime._store.store import Store
from support import large

MOST_COMMANDS = 4000  # about 10 ms


@pytest.fixture
def counts(server, monkeypatch):
    """How many commands the server has run for each request."""
    counts, perform = [], Store._perform

    def total():
        return server.client.info("stats")["total_commands_processed"]

    def perform_and_count(store, step):
        before = total()
        try:
            return perform(store, step)
        finally:
            counts.append(total() - before)

    def start():
        monkeypatch.setattr(Store, "_perform", perform_and_count)
        counts.clear()
        return counts

    return start


def act(scene, app, size, counts):
    acts = scene(app, size)
    next(acts)
    counted = counts()
    next(acts, None)
    return list(counted)


@pytest.mark.own_server
@pytest.mark.parametrize("scene", large.SCENES, ids=lambda scene: scene.__name__)
def test_no_script_is_long_in_a_large_namespace(app, counts, scene):
    assert max(act(scene, app, 2500, counts)) < MOST_COMMANDS


@pytest.mark.own_server
@pytest.mark.parametrize(
    ("scene", "grows_with_size"),
    [
        (large.an_unknown_task_in_many_queues, False),
        (large.replacing_beside_many_workers, False),
        (large.one_limit_over_many_queues, True),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_job_costs_the_same_beside_ten_times_as_much(make_app, counts, scene, grows_with_size):
    def typical_cost(size):
        counted = sorted(act(scene, make_app(namespace=str(size)), size, counts))
        return sum(counted) / size if grows_with_size else counted[len(counted) * 3 // 4]

    assert typical_cost(2500) <= 1.25 * typical_cost(250)
