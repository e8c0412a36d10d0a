"""Random jobs, faults and restarts, beside a model of what each disk holds."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from cobaltlike.faults import Fault
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Phase
from cobaltlike.planner.standby import MOST_WRITES_AHEAD

NODES = ["n1", "n2", "n3"]
PRIVATE = {"alice": "secret", "bob": "hidden"}


class Disks:
    """Follows the agents' work, and checks each node that comes up for a job."""

    def __init__(self, world):
        self.world = world
        self.image = {}  # The managed image that is whole on each node.
        self.traces = defaultdict(set)  # The users whose data or private image may be there.
        self.lent = set()  # The nodes with parts of alice's image that is public now and then.
        self.writes_ahead = defaultdict(set)  # The ids of those tasks since each node's last job.
        self.is_lent = {}  # Whether that image was public when each node's job took it.
        self.checked = Counter()
        self.problems = []
        self._work, world.agents._work = world.agents._work, self.work
        self.follow()

    def follow(self):
        self.nodes = self.world.lives["system"].component._parts.db.nodes
        self.nodes.watch(self.node_changed)

    async def work(self, name, task, report, spent_s):
        report, spent_s = await self._work(name, task, report, spent_s)
        is_done = report.progress == "done"
        if task.action == "erase":
            self.image[name] = None
            if is_done:
                self.traces[name].clear()
                self.lent.discard(name)
        elif task.action == "write":
            images = self.world.image_store.images.values()
            image = next(one for one in images if one.digest == task.source.digest)
            self.image[name] = image.label if is_done else None
            if image.name in PRIVATE.values():
                self.traces[name].add(image.owner)
            elif image.name == "fedora":
                self.lent.add(name)
        elif task.action == "configure":
            self.traces[name].add(task.access.user)
        return report, spent_s

    def node_changed(self, name, old, new):
        if new.group is not None:
            self.writes_ahead[name].clear()
            if old.group is None:
                self.is_lent[name] = "fedora" in self.world.image_store.shared
        elif new.image_ahead and new.phase is Phase.BUILDING:
            self.writes_ahead[name].add(new.deploy.began)
            if len(self.writes_ahead[name]) > MOST_WRITES_AHEAD:
                self.problems.append(f"{name} is written ahead again and again")
        if new.entry and new.entry.stage == "build" and new.phase is Phase.BUILDING:
            self.image[name] = None
        if new.phase is Phase.READY and old.phase is not Phase.READY and new.deploy.user:
            self.check(name, new.deploy)

    def check(self, name, deploy):
        self.checked[name] += 1
        self.traces[name].add(deploy.user)
        if self.traces[name] != {deploy.user}:
            self.problems.append(f"job {deploy.jobid} finds {self.traces[name]} on {name}")
        may_find = deploy.user == "alice" or self.is_lent[name] or "fedora" in deploy.image
        if name in self.lent and not may_find:
            self.problems.append(f"job {deploy.jobid} finds parts of fedora on {name}")
        if is_managed(deploy.image) and self.image.get(name) != deploy.image:
            self.problems.append(f"job {deploy.jobid} finds {self.image.get(name)} on {name}")


class History:
    """Each method but `play` is something that may happen. None is a fault of a job or a node."""

    def __init__(self, world, seed):
        self.world, self.random, self.disks = world, random.Random(seed), Disks(world)
        self.jobs, self.deleted = [], set()

    def play(self, events):
        mishaps = self.delete, self.new_version, self.store_away, self.restart, self.admin
        for _ in range(events):
            with suppress(Fault):
                self.random.choice([*[self.submit] * 5, *mishaps, self.lose_agents, self.share])()
            self.world.wait(self.random.choice([0, 3, 20, 45, 60, 150]))

    def submit(self):
        user = self.random.choice(list(PRIVATE))
        image = self.random.choice(["debian", "fedora", "default", *[PRIVATE[user]] * 2])
        nodes, seconds = self.random.choice([1, 1, 1, 2, 3]), self.random.choice([5, 100])
        self.jobs.append(self.world.submit(nodes, seconds, by=user, kernel=image))

    def delete(self):
        for jobid in self.jobs[-1:]:
            self.deleted.add(jobid)
            self.world.queue_manager.del_jobs([{"jobid": jobid}])

    def new_version(self):
        self.world.image_store.add(self.random.choice(["debian", "secret"]))

    def share(self):
        self.world.image_store.shared ^= {"fedora"}

    def store_away(self):
        self.world.image_store.down = True
        self.world.wait(self.random.choice([10, 350]))
        self.world.image_store.down = False

    def restart(self):
        daemon = self.random.choice(["system", "scheduler"])
        self.world.kill(daemon)
        self.world.wait(self.random.choice([0, 70]))
        self.world.start(daemon, settle=False)
        if daemon == "system":
            self.disks.follow()

    def admin(self):
        system, names = self.world.system, [self.random.choice(NODES)]
        match self.random.randrange(4):
            case 0:
                system.inspect_nodes(names)
            case 1:
                system.nodes_rebuild(names)
            case 2:
                system.set_power(names, self.random.choice(["off", "on"]))
                self.world.wait(20)
                system.set_power(names, "off")
            case 3:
                system.nodes_down(names)
                self.world.wait(self.random.choice([0, 30]))
                system.nodes_up(names)

    def lose_agents(self):
        waiting = [name for name in NODES if self.disks.nodes[name].phase is Phase.STANDBY]
        for name in waiting if len(waiting) > 1 else ():
            self.world.rack.on[name].cancel()


@pytest.mark.first_case
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 24))]
)
def test_each_job_gets_its_image_and_nothing_of_another_user(make, seed):
    rebuild, bound = ["always", "user-change"][seed % 2], ["all", "1"][seed // 2 % 2]
    pool = f"standby: {bound}, standby_time: 10m, idle_time: 1m"
    world = make(nodes=len(NODES), rebuild=rebuild, pool=pool)
    world.image_store.add("hidden", owner="bob")
    history = History(world, seed)
    history.play(events=40)
    for jobid in history.jobs:
        while (job := world.job(jobid))["state"] != "done":
            assert world.clock.seconds() < job["events"][-1]["time"] + 9000, job
            world.wait(50)
        assert job["outcome"] == "completed" or jobid in history.deleted, job
    world.wait(900)
    assert history.disks.checked
    assert history.disks.problems == []
    assert (world.rack.on, world.idle_nodes()) == ({}, NODES)
