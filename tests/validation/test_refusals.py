"""What could never run is refused, and the message names the cause."""

from functools import partial

import pytest
from support import fake_switch
from support.fakes import finish

from cobaltlike.faults import Code, Fault
from cobaltlike.timing.waiting import together

HOUR = 3600


def role(name, nodes=1, **fields):
    return {"name": name, "nodes": nodes, **fields}


def refusal(world, nodes=1, **fields):
    before = world.queue_manager.get_jobs([{"jobid": "*"}])
    with pytest.raises(Fault) as caught:
        world.submit(nodes, **fields)
    assert caught.value.code == Code.VALIDATION
    assert world.queue_manager.get_jobs([{"jobid": "*"}]) == before
    return str(caught.value)


@pytest.fixture
def make_site(make_world):
    def make(**options):
        world = make_world(nodes=0, **options)
        world.add_nodes(["n1", "n2"], cpu="xeon", memory="64G", rack="a")
        world.add_nodes(["n3"], cpu="epyc", memory="256G", rack="a")
        world.add_nodes(["n4"], cpu="epyc", memory="64G", rack="b")
        return world

    return make


@pytest.fixture
def world(make_site):
    return make_site(daemons=["system", "queue-manager"], settings="networks: {vlans: 100-101}")


def test_the_term_that_fails_is_named_with_what_exists(world):
    for fields, words in [
        ({"attrs": {"memroy": "64"}}, ["'memroy'", "did you mean 'memory'"]),
        ({"attrs": {"cpu": "Xeon"}}, ["'cpu=Xeon'", "did you mean 'xeon'"]),
        ({"where": "cpu = xeon and memory >= 1T"}, ["0 nodes with 'memory >= 1T'", "'256G'"]),
        ({"where": "memroy != 64"}, ["where: ", "did you mean 'memory'"]),
        ({"roles": [role("db", where="cpu != Xeon")]}, ["role db: where: ", "'xeon'"]),
        ({"roles": [role("db", where="memory > 1T")]}, ["role db: 0 nodes with 'memory > 1T'"]),
        ({"alike": ["rak"]}, ["'rak'", "did you mean 'rack'"]),
    ]:
        message = refusal(world, **fields)
        assert [word for word in words if word not in message] == [], message


def test_attrs_and_where_must_hold_for_the_same_nodes(world):
    assert world.submit(attrs={"cpu": "epyc"}, where="memory > 64G")
    assert "0 nodes with all" in refusal(world, attrs={"cpu": "xeon"}, where="memory > 64G")


def test_a_group_of_alike_nodes_must_be_large_enough(world):
    assert world.submit(3, alike=["rack"])
    assert "at most 2 suitable nodes with the same cpu" in refusal(world, 3, alike=["cpu"])


def test_roles_that_compete_are_named(world):
    big = "memory > 64G"
    assert world.submit(None, roles=[role("any", 3), role("db", where=big)])
    roles = [role("db", where=big), role("web"), role("cache", where=big)]
    assert "roles db and cache need 2 nodes" in refusal(world, None, roles=roles)


def test_roles_take_no_min_nodes(world):
    assert "no min_nodes" in refusal(world, None, roles=[role("a", 2)], attrs={"min_nodes": 1})


def test_networks_need_ports_and_vlan_ids(world):
    assert "0 suitable nodes with 1 port" in refusal(world, networks=["lan"])
    roles = [role("a", networks=["x", "y"]), role("b", networks=["y", "z"])]
    assert "3 networks, and this site has only 2 VLAN ids" in refusal(world, None, roles=roles)


def test_a_node_needs_a_port_for_each_network_of_its_job_and_its_role(make_site):
    world = make_site(settings=fake_switch.settings())
    world.cable(["n1"], ports=2)
    world.cable(["n2"])
    router = role("router", networks=["wan"])
    assert world.submit(None, roles=[role("client"), router], networks=["lan"])
    message = refusal(world, None, roles=[router | {"nodes": 2}], networks=["lan"])
    assert "role router: 1 suitable node with 2 ports" in message


def test_a_site_without_vlan_ids_says_so(make_site):
    assert "set system.networks.vlans" in refusal(make_site(), networks=["lan"])


def test_an_expression_that_was_accepted_does_not_hinder_other_changes(world):
    jobid, alice = world.submit(where="name != n4"), world.called_by("alice")
    world.system.remove_resources([{"name": "n4"}])
    assert alice.set_jobs([{"jobid": jobid}], {"walltime": 30})
    with pytest.raises(Fault, match="no node is named 'n4'"):
        alice.set_jobs([{"jobid": jobid}], {"where": "name != n4 and cpu = xeon"})


def test_a_lease_takes_none_of_it_and_a_queue_that_overflows_does(make_site):
    world = make_site(settings="providers: {far: {}}")
    leasing = {"provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([{"name": "far", **leasing}])
    world.queue_manager.set_queues([{"name": "default"}], leasing | {"overflow": 5})
    asked = {"where": "cpu = xeon", "alike": ["cpu"], "roles": [role("a")], "networks": ["lan"]}
    for key, value in asked.items():
        assert f"from far, so its jobs take no {key}" in refusal(world, queue="far", **{key: value})
    jobid = world.submit(where="cpu = xeon", attrs={"overflow": True}, user_hold=True)
    with pytest.raises(Fault, match="take no where"):
        world.queue_manager.set_jobs([{"jobid": jobid}], {"queue": "far"})


class TestInAReservation:
    @pytest.fixture
    def world(self, make_site):
        world = make_site()
        self.reserve(world, "r")
        return world

    def reserve(self, world, name, **fields):
        spec = {"name": name, "start": world.clock.seconds() + HOUR, "duration": HOUR}
        world.scheduler.add_reservations([spec | {"partitions": "n1:n2"} | fields])

    def test_the_job_must_fit_its_nodes_and_its_window(self, world):
        now = world.clock.seconds()
        big = [role("db", where="memory > 64G")]
        for fields, words in [
            ({"nodes": 3}, "it has 2 nodes, and the job needs 3"),
            ({"walltime": 60}, "it lasts 1h, and the walltime is 1h"),
            ({"attrs": {"cpu": "epyc"}}, "0 nodes with 'cpu=epyc'"),
            ({"roles": big}, "role db: 0 nodes with 'memory > 64G'"),
            ({"begin": now + 1.75 * HOUR}, "it has 15m left when the job may begin"),
            ({"begin": now + 3 * HOUR}, "before the job may begin"),
        ]:
            message = refusal(world, queue="R.r", **fields)
            assert message.startswith("the job can never fit reservation r: ")
            assert words in message
        assert world.submit(2, queue="R.r", walltime=59)
        assert world.submit(3, queue="R.r", attrs={"min_nodes": 2})

    @pytest.mark.real
    def test_only_what_is_left_counts_unless_it_recurs(self, world):
        self.reserve(world, "daily", partitions="n3", cycle=24 * HOUR)
        world.wait(1.75 * HOUR)
        assert "it has 15m left, and the walltime is 20m" in refusal(world, queue="R.r")
        assert world.submit(queue="R.daily")

    def test_a_job_cannot_be_moved_or_altered_out_of_it(self, world):
        large, small = world.submit(3, user_hold=True), world.submit(queue="R.r")
        for jobid, updates in [(large, {"queue": "R.r"}), (small, {"walltime": 90})]:
            with pytest.raises(Fault, match="can never fit reservation r"):
                world.called_by("alice").set_jobs([{"jobid": jobid}], updates)

    def test_any_reservation_of_the_queue_will_do_and_so_will_its_own_nodes(self, world):
        later = {"start": world.clock.seconds() + 5 * HOUR, "duration": 3 * HOUR}
        self.reserve(world, "long", queue="R.r", **later)
        self.reserve(world, "shared", queue="default", partitions="n3")
        assert world.submit(queue="R.r", walltime=120)
        assert world.submit(4, walltime=120)

    def test_without_the_scheduler_the_job_is_taken(self, world):
        world.kill("scheduler")
        assert world.submit(3, queue="R.r")


def test_two_changes_at_once_cannot_make_a_job_that_was_never_checked(world):
    jobid = world.submit()
    alter = partial(world.queue_manager.call, "set_jobs", [{"jobid": jobid}])
    with pytest.raises(Fault, match="has just changed; try again"):
        finish(world.clock, together([alter({"nodes": 3}), alter({"where": "cpu = xeon"})]))
    assert world.queue_manager.get_jobs([{"nodes": "*", "where": "*"}]) == [
        {"nodes": 3, "where": None}
    ]
