"""Expressions, roles, `alike`, networks and a time to begin, through all three daemons."""

import random
from collections import defaultdict

import pytest
from msgspec import to_builtins
from msgspec.structs import replace
from support import fake_switch

from cobaltlike.faults import Fault
from cobaltlike.model.demand import ImageUse
from cobaltlike.model.jobs import JobState, JobSummary, Placement, Queue

HOUR = 3600
SERVER = {"name": "server", "nodes": 1, "where": "memory >= 1T"}
CLIENTS = {"name": "client", "nodes": 2}


@pytest.fixture
def make(make_world):
    def make(**options):
        world = make_world(
            nodes=0, settings=fake_switch.settings("100-101") + ", agent: {}", **options
        )
        world.add_nodes(["n1", "n2"], cpu="xeon", memory="64G")
        world.add_nodes(["n3"], cpu="epyc", memory="1T")
        world.add_nodes(["n4"], cpu="epyc", memory="64G")
        world.cable(["n1", "n2", "n3"], ports=2)
        return world

    return make


@pytest.fixture
def world(make):
    return make()


def why(world, jobid):
    return world.scheduler.explain_job(jobid)["reason"]


def state(world, jobid):
    return world.job(jobid)["state"]


def location(world, jobid):
    return world.job(jobid)["location"]


def with_roles(world, *roles, **fields):
    return world.submit(sum(role["nodes"] for role in roles), roles=list(roles), **fields)


class TestRoles:
    def test_the_nodes_are_listed_role_by_role_in_either_order(self, world):
        first = with_roles(world, SERVER, CLIENTS)
        assert location(world, first) == ["n3", "n1", "n2"]
        world.reach(first, "done")
        second = with_roles(world, CLIENTS | {"nodes": 3}, SERVER)
        assert world.reach(second, "running")["location"] == ["n1", "n2", "n4", "n3"]

    def test_why_names_the_role_that_waits(self, world):
        holder = world.submit(where="name = n3")
        said = why(world, with_roles(world, SERVER, CLIENTS))
        assert f"waits for job {holder} to end; it should start at about" in said
        assert "The free nodes do not suit it: role server: 0 nodes with 'memory >= 1T'" in said
        spec = world.spec(3, roles=[SERVER, CLIENTS])
        assert "role server" in world.called_by("bob", "scheduler").test_job(spec)["reason"]

    def test_why_tells_a_node_that_is_down_from_one_that_no_longer_suits(self, world):
        world.system.nodes_down(["n3"])
        jobid = with_roles(world, SERVER, CLIENTS)
        assert why(world, jobid).endswith("waits for n3 to return to service.")
        world.system.set_attributes([{"name": "n3"}], {"attributes": {"memory": "64G"}})
        assert "cannot start in queue default: role server: 0 nodes with 'memory" in why(
            world, jobid
        )
        assert state(world, world.submit(3)) != "queued"

    @pytest.mark.real
    def test_they_are_placed_in_a_reservation(self, world):
        start = world.clock.seconds() + HOUR
        spec = {"name": "r", "start": start, "duration": HOUR, "partitions": "n2:n3:n4"}
        world.scheduler.add_reservations([spec])
        jobid = with_roles(world, CLIENTS, SERVER, queue="R.r")
        assert world.scheduler.explain_job(jobid)["start"] == start
        assert world.reach(jobid, "running")["location"] == ["n2", "n4", "n3"]

    def test_nodes_that_another_scheduler_holds_are_put_in_order(self, world):
        world.scheduler.disable()
        jobid = with_roles(world, SERVER, CLIENTS)
        world.system.reserve_resources_until(["n2", "n3", "n4"], world.clock.seconds() + 60, jobid)
        world.scheduler.enable()
        assert world.reach(jobid, "running")["location"] == ["n3", "n2", "n4"]

    @pytest.mark.parametrize(
        ("fields", "wrong", "right"),
        [
            ({"roles": [SERVER, CLIENTS]}, ("n1", "n3", "n2"), ("n3", "n1", "n2")),
            ({"alike": ["cpu"]}, ("n2", "n3"), ("n3", "n4")),
            ({"networks": ["lan"]}, ("n4",), ("n3",)),
        ],
    )
    def test_the_system_daemon_refuses_nodes_that_do_not_suit(self, world, fields, wrong, right):
        world.scheduler.disable()
        jobid = world.submit(len(right), **fields)
        job = world.lives["scheduler"].component._db.jobs[jobid]
        assert world.system.allocate_nodes([to_builtins(Placement(job, wrong))]) == []
        assert world.system.allocate_nodes([to_builtins(Placement(job, right))]) == [jobid]

    def test_each_kept_node_is_written_ahead_with_its_roles_image(self, world):
        world.image_store.shared |= {world.image_store.add(n).name for n in ("debian", "fedora")}
        world.submit(1, 3000, walltime=60, where="name = n1")
        roles = SERVER | {"kernel": "debian"}, CLIENTS | {"nodes": 3, "kernel": "fedora"}
        with_roles(world, *roles)
        planned = world.lives["system"].component._parts.standby.demand.queue.planned
        images = {name: one.image for name, one in planned.items()}
        assert images == {"n2": "fedora@1", "n3": "debian@1", "n4": "fedora@1"}


def test_alike_nodes_are_waited_for(world):
    world.submit(1, 500, where="name = n1")
    world.submit(1, 50, where="name = n3", walltime=15)
    jobid = world.submit(2, alike=["cpu"])
    assert "at most 1 suitable node with the same cpu, 2 asked for" in why(world, jobid)
    assert world.reach(jobid, "running")["location"] == ["n3", "n4"]


def test_another_scheduler_may_pass_on_an_expression_and_alike(world):
    jobs = [
        {"jobid": 1, "nodes": 1, "where": "name = n2"},
        {"jobid": 2, "nodes": 2, "alike": ["cpu"]},
    ]
    assert world.system.find_job_location(jobs, []) == {"1": ["n2"], "2": ["n3", "n4"]}
    with pytest.raises(Fault, match="expected a value"):
        world.system.find_job_location([{"jobid": 3, "nodes": 1, "where": "cpu ="}], [])


class TestVlans:
    def test_a_job_waits_for_an_id_and_then_starts(self, world):
        first = world.submit(networks=["a", "b"])
        second = world.submit(networks=["a"])
        said = why(world, second)
        assert "waits for VLAN ids (it needs 1, and too many of the site's 2 are in use)" in said
        assert world.scheduler.explain_job(second)["start"] >= world.clock.seconds() + 1200
        assert world.reach(second, "done")["outcome"] == "completed"
        assert "requeue" not in world.timeline(second) and state(world, first) == "done"

    def test_an_extension_may_not_keep_an_id_from_a_protected_job(self, world):
        first = world.submit(1, 900, networks=["a", "b"], where="name = n1")
        second = world.submit(networks=["a"], where="name = n2")
        world.reach(first, "running")
        with pytest.raises(Fault, match=f"would delay job {second}"):
            world.scheduler.extend_job(first, 40)

    def test_an_id_that_a_switch_keeps_is_given_to_nobody(self, world):
        first = world.submit(networks=["a", "b"], where="name = n1")
        world.reach(first, "running")
        world.switch.rejects = lambda port, state: port in world.cables["n1"]
        second = world.submit(networks=["a"])
        world.reach(first, "done")
        world.wait(60)
        assert why(world, second).endswith("the VLAN ids that the ports of n1 are still in.")
        world.switch.rejects = lambda port, state: False
        assert world.reach(second, "done")["outcome"] == "completed"

    @pytest.mark.first_case
    @pytest.mark.parametrize("seed", range(2))
    def test_no_id_is_ever_in_two_jobs_and_none_is_placed_without_one(self, world, seed):
        pick = random.Random(seed)
        nodes = world.lives["system"].component._parts.db.nodes
        most = 0

        def is_done():
            nonlocal most
            holders = defaultdict(set)
            for node in nodes.values():
                for port in world.cables.get(node.name, ()):
                    if (vlan := world.switch.states[port]) in (100, 101):
                        holders[vlan].add(
                            last_job.setdefault(port, node.allocation and node.allocation.jobid)
                        )
                    else:
                        last_job.pop(port, None)
            assert all(len(jobs) == 1 for jobs in holders.values())
            most = max(most, len(set().union(*holders.values())))
            return not world.lives["scheduler"].component._db.jobs

        last_job = {}
        jobids = [
            world.submit(
                *(pick.choice([1, 1, 2]), pick.randint(10, 200)),
                walltime=pick.randint(15, 25),
                networks=pick.choice([[], ["a"], ["a"], ["a"], ["a", "b"]]),
            )
            for _ in range(8)
        ]
        world.until(is_done)
        assert most == 2
        for jobid in jobids:
            assert world.job(jobid)["outcome"] == "completed"
            assert world.timeline(jobid).count("placed on") == 1


class TestBegin:
    def test_it_blocks_nobody_and_starts_on_time_with_no_periodic_pass(self, world, monkeypatch):
        begin = world.clock.seconds() + 1000.5
        jobid = world.submit(4, begin=begin)
        assert "waits for its begin time" in why(world, jobid)
        assert world.scheduler.get_estimates() == {str(jobid): begin}
        other = world.submit(4, walltime=60)
        assert f", and then for job {other} to end; it should start" in why(world, jobid)
        world.reach(other, "done")
        monkeypatch.setattr(world.lives["scheduler"].component._cycle, "poke", lambda: None)
        world.wait(begin - world.clock.seconds() - 0.1)
        assert state(world, jobid) == "queued"
        world.wait(0.2)
        assert state(world, jobid) == "starting"

    @pytest.mark.parametrize("policy", ["default", "fcfs"])
    def test_its_wait_starts_then(self, make, policy):
        world = make(scheduler=f"policy: {policy}")
        world.submit(4, 600)
        late = world.submit(4, begin=world.clock.seconds() + 300)
        world.wait(100)
        world.reach(world.submit(4), "running")
        assert state(world, late) == "queued"

    def test_its_image_is_wanted_after_those_of_the_jobs_that_may_start(self, world):
        world.image_store.add("debian")
        world.submit(4, 600)
        world.submit(2, kernel="debian", begin=world.clock.seconds() + HOUR)
        world.submit(3, kernel="debian")
        waiting = world.lives["system"].component._parts.standby.demand.queue.waiting
        assert waiting == (ImageUse("debian@1", 3), ImageUse("debian@1", 2))


class TestLeases:
    @pytest.fixture
    def world(self, make_world):
        return make_world(settings="providers: {cloud: {}}")

    def test_a_lease_is_not_asked_for_before_the_time_to_begin(self, world):
        queue = {"name": "far", "state": "running", "provider": "cloud", "maxleased": 2}
        world.queue_manager.add_queues([queue])
        begin = world.clock.seconds() + 100
        jobid = world.submit(queue="far", begin=begin)
        assert world.scheduler.explain_job(jobid)["start"] == begin
        world.wait(99)
        assert state(world, jobid) == "queued"
        world.wait(2)
        assert state(world, jobid) != "queued"

    def test_a_job_with_an_expression_never_overflows(self):
        queue = Queue("default", provider="cloud", overflow_s=60)
        job = JobSummary(
            1, "alice", "default", JobState.QUEUED, 1, 600, 0, attrs={"overflow": True}
        )
        assert queue.leases_from(job) == 60
        assert queue.leases_from(replace(job, begin=500)) == 560
        assert queue.leases_from(replace(job, where="cpu = xeon")) is None


class TestAnotherScheduler:
    @pytest.fixture
    def world(self, make):
        world = make()
        world.scheduler.disable()
        return world

    def run(self, world, jobid, *nodes):
        return world.queue_manager.run_jobs([{"jobid": jobid}], list(nodes))

    def test_named_nodes_go_to_the_roles_that_they_suit(self, world):
        jobid = with_roles(world, SERVER, CLIENTS)
        self.run(world, jobid, "n1", "n2", "n3")
        assert location(world, jobid) == ["n3", "n1", "n2"]

    def test_an_order_that_suits_the_roles_is_kept(self, world):
        jobid = with_roles(world, SERVER, CLIENTS)
        self.run(world, jobid, "n3", "n4", "n1")
        assert location(world, jobid) == ["n3", "n4", "n1"]

    @pytest.mark.parametrize(
        ("fields", "words"),
        [
            ({"where": "cpu = xeon"}, "1 node with 'cpu = xeon'"),
            ({"alike": ["cpu"]}, "the same cpu"),
            ({"networks": ["lan"]}, "port for private networks"),
            ({"roles": [SERVER, CLIENTS | {"nodes": 1}]}, "role server"),
            ({"begin": 4e9}, "may not begin"),
        ],
    )
    def test_a_start_that_breaks_the_request_is_refused(self, world, fields, words):
        jobid = world.submit(2, **fields)
        with pytest.raises(Fault, match=words):
            self.run(world, jobid, "n1", "n4")
        assert state(world, jobid) == "queued"
        self.run(world, world.submit(2), "n1", "n4")  # The nodes were not kept.

    def test_find_job_location_heeds_roles_networks_and_begin(self, world):
        world.submit(1, begin=4e9)
        ids = [world.submit(1, networks=["lan"]) for _ in range(3)]
        keys = ["jobid", "nodes", "walltime", "where", "alike", "roles", "networks", "begin"]
        query = [dict.fromkeys(keys, "*")]
        placed = world.system.find_job_location(world.queue_manager.get_jobs(query), [])
        assert placed == {str(ids[0]): ["n1"], str(ids[1]): ["n2"]}  # There are two VLAN ids.
        world.queue_manager.del_jobs([{"jobid": jobid} for jobid in ids])
        jobid = with_roles(world, CLIENTS | {"nodes": 1}, SERVER)
        placed = world.system.find_job_location(world.queue_manager.get_jobs(query), [])
        assert placed == {str(jobid): ["n4", "n3"]}


def test_a_job_that_the_subnets_are_too_small_for_is_refused(make_world):
    settings = fake_switch.settings("100-199").replace("vlans:", "subnets: 10.0.0.0/20, vlans:")
    world = make_world(nodes=2, settings=settings)
    world.cable(["n1", "n2"], ports=9)
    first = {"name": "a", "nodes": 1, "networks": [f"a{n}" for n in range(9)]}
    second = {"name": "b", "nodes": 1, "networks": [f"b{n}" for n in range(8)]}
    with pytest.raises(Fault, match="too small for 17 networks of 2 nodes"):
        with_roles(world, first, second)
    world.reach(with_roles(world, first, second | {"networks": second["networks"][1:]}), "running")
