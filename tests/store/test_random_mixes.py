"""Random mixes of every feature go through the real scripts. SEEDS=1000 makes a long run."""

import os

import pytest

from support.sabotage import planted
from support.world import World

STEPS = 120


def live_through(world):
    for _ in range(STEPS):
        world.step()
        world.check()
    world.drain()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
def test_every_step_passes_the_audit_and_everything_drains(make_app, stored, clock, seed):
    live_through(World(make_app, stored, clock, seed))


@pytest.mark.large
@pytest.mark.damages_data
def test_a_planted_permit_leak_is_caught(make_app, stored, clock):
    give_back = "if job.limit then location.limits().give_back(tx, job) end"
    unless_cancelled = give_back.replace("then", 'and to ~= "cancelled" then')
    leak = planted(("jobs/location.lua", give_back, unless_cancelled))

    def run_every_seed():
        for seed in range(10, 22):
            live_through(World(make_app, stored, clock, seed))
            stored.roll_back({})
            clock.advance(0)

    with leak, pytest.raises(AssertionError, match="a permit has leaked"):
        run_every_seed()
