"""An extension is acknowledged only if the script really gets the time."""

import pytest
from support.fakes import finish
from twisted.internet.defer import Deferred

from cobaltlike.faults import Fault, Unavailable


@pytest.fixture
def jobid(world):
    world.reach(jobid := world.submit(seconds=1500), "running")
    return jobid


def report_of(world):
    return world.forker.reports[world.forker.started[-1].name]


@pytest.mark.parametrize("state", ["is_behind", "is_interrupted"])
def test_it_waits_while_the_scripts_node_cannot_be_told(world, jobid, state):
    report_of(world)[state] = True
    with pytest.raises(Unavailable, match="cannot be reached"):
        world.scheduler.extend_job(jobid, 30)
    report_of(world)[state] = False
    world.scheduler.extend_job(jobid, 30)
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_it_is_acknowledged_only_when_the_node_has_taken_it(world, jobid):
    report_of(world)["extended_to_s"] = 0
    with pytest.raises(Unavailable, match="cannot be reached"):
        finish(world.clock, world.scheduler.call("extend_job", jobid, 30), 10)
    world.clock.callLater(1, report_of(world).update, {"extended_to_s": 1800})
    finish(world.clock, world.scheduler.call("extend_job", jobid, 30), 10)
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_it_is_refused_once_the_shepherd_may_have_ended_the_script(world, jobid):
    world.forker.down = True
    world.wait(1300)
    world.forker.down = False
    with pytest.raises(Fault, match="its walltime has run out"):
        world.scheduler.extend_job(jobid, 30)


def test_a_look_at_the_time_that_began_before_it_does_not_end_the_script(world, jobid):
    sound, answer = world.forker.ask, Deferred()

    async def slow(*request):
        world.forker.ask = sound
        await answer
        return await sound(*request)

    world.wait(1190)
    world.forker.ask = slow
    world.lives["system"].component._parts.runs.poke_all()
    world.wait(0)
    world.scheduler.extend_job(jobid, 30)
    world.wait(20)
    answer.callback(None)
    assert world.reach(jobid, "done")["outcome"] == "completed"
