"""Nodes on standby tell a dead node from a network that is down."""

from support.standby import run


def test_a_dead_node_is_given_up_beside_nodes_that_are_written_ahead(make):
    world = make(nodes=2, pool="lost_after: 60")
    run(world, nodes=2)
    world.wait(200)
    jobid = world.submit(kernel="debian", seconds=1100)
    (name,) = world.reach(jobid, "running")["location"]
    world.rack.up.discard(name)
    world.until(lambda: world.quarantined() == [name], within_s=400)
