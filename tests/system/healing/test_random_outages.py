"""An outage of any length, at any moment, fails no job and keeps no node out for long."""

from contextlib import contextmanager
from random import Random

import pytest

from cobaltlike.faults import Unavailable

TWO_ATTEMPTS_AND_A_TEST_S = 900  # Half of `retest_after`.


@contextmanager
def boot_server_away(world):
    """A node that boots meanwhile hangs until its next power cycle."""
    world.rack.faults.update(dict.fromkeys(world.rack.macs, "dead"))
    yield
    world.rack.faults.clear()


@contextmanager
def network_cut(world):
    async def no_route(*arguments):
        raise Unavailable("no route to the head")

    with boot_server_away(world), pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.rack, "cut_off", {"power", *world.rack.macs})
        patch.setattr(world.rack, "call_back", no_route)
        patch.setattr(world.agents, "poll", no_route)
        yield


def cases(outage, *telling):
    """These seeds have shown faults. The others run only with --slow."""
    marks = {seed: [] if seed in telling else [pytest.mark.slow] for seed in [*telling, *range(40)]}
    return [pytest.param(outage, seed, marks=marks[seed]) for seed in marks]


@pytest.mark.parametrize(
    ("outage", "seed"), [*cases(boot_server_away, 2, 5, 6, 74), *cases(network_cut, 6)]
)
def test_nodes_that_met_it_together_are_soon_back(make_world, outage, seed):
    """One that is alone in meeting it cannot be told from a sick node."""
    dice = Random(seed)
    world = make_world(nodes=6, settings="agent: {}")
    world.image_store.shared.add(world.image_store.add("debian").name)
    victims = set()

    def note_victim(name, old, new):
        if new.quarantine or (new.deploy and new.deploy.attempt > 1):
            victims.add(name)

    world.lives["system"].component._parts.db.nodes.watch(note_victim)
    images = dice.choice([["default"], ["debian"], ["default", "debian"]])
    jobids = [
        world.submit(dice.choice([1, 1, 2, 4]), dice.randrange(1, 200), kernel=dice.choice(images))
        for _ in range(8)
    ]
    world.wait(dice.randrange(600))
    with outage(world):
        world.wait(dice.choice([5, 20, 50, 70, 100, 130, 200, 400, 700]))
    world.wait(TWO_ATTEMPTS_AND_A_TEST_S)
    assert world.quarantined() == [] or len(victims) == 1
    assert {world.reach(jobid, "done")["outcome"] for jobid in jobids} == {"completed"}
