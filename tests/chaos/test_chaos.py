import pytest

from chaos.run import run


def test_the_promises_hold_through_a_short_mix_of_faults(tmp_path):
    result = run(tmp_path, seed=1, faults=14, seconds=60, rate=400)
    assert result.problems == {}
    assert result.accepted > 100


@pytest.mark.parametrize(
    ("sabotage", "fault", "broken"),
    [
        ("fencing", "cut_off_worker", "one_recorded_finish"),
        ("barrier", "flush_scripts", "backfills_keep_their_order"),
    ],
)
def test_the_checker_catches_a_promise_that_is_broken_on_purpose(tmp_path, sabotage, fault, broken):
    assert (
        broken
        in run(
            tmp_path, seed=1, faults=1, jobs=100, rate=400, only=fault, sabotage=sabotage
        ).problems
    )
