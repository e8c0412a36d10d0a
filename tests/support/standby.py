"""What the tests of standby do to a World, and ask of it."""

from msgspec import to_builtins
from msgspec.structs import replace

from cobaltlike.model.demand import PlannedDeploy, QueueDemand

TO_STANDBY = ["on", "agent", "erase"]
FROM_DISK = ["configure", "start"]


def run(world, kernel="debian", user="alice", **fields):
    """What n1 went through while the job waited."""
    before = len(world.rack.story("n1"))
    jobid = world.submit(by=user, kernel=kernel, **fields)
    world.reach(jobid, "running")
    story = world.rack.story("n1")[before:]
    assert world.reach(jobid, "done")["outcome"] == "completed"
    return story


def on_standby(world):
    rows = world.system.get_resources([{"name": "*", "phase": "standby", "image": "*"}])
    return {row["name"]: row["image"] for row in rows}


def writes(world, name="n1"):
    return [task for task in world.agents.tasks[name] if task.action == "write"]


def tell(world, waiting=(), **planned):
    """As the scheduler does, so that a test can say what the queue wants."""
    if world.lives["scheduler"].alive:
        world.kill("scheduler")
    start = world.clock.seconds() + 9000
    demand = QueueDemand({n: PlannedDeploy(image, start) for n, image in planned.items()}, waiting)
    world.system.set_queue_demand(to_builtins(demand))


def restart_with(world, **pool):
    """The system daemon, with these changes to the settings of the default pool."""
    system = world.settings.system
    pools = {"default": replace(system.pool("default"), **pool)}
    world.settings = replace(world.settings, system=replace(system, pools=pools))
    world.restart("system")
