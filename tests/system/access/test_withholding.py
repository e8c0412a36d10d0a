"""Pools that withhold root or kernel options, and each way in which a job could get them."""

import pytest
from msgspec.structs import replace
from support.consoles import ConsoleSite

from cobaltlike.config.settings import Rebuild
from cobaltlike.faults import Fault

NO_ROOT, NO_OPTIONS = "give_root: false", "allow_kernel_options: false"
NEEDS = [
    ({"kernel": "mine"}, "gives no root, so it starts only admins' images, and not mine@1"),
    ({"kernel": "bobs"}, "gives no root, so it starts only admins' images, and not bobs@1"),
    ({"kernel": "site", "user_data": "#cloud-config"}, "gives no root, so it takes no user data"),
    ({"kernel": "site", "kerneloptions": "init=/bin/sh"}, "takes no kernel options"),
    ({"kernel": "default", "kerneloptions": "single"}, "takes no kernel options"),
]


@pytest.fixture
def make_site(make_world):
    """n1 and n2 are in the pool `default`, which withholds. `open` have a pool that does not."""

    def make(pool=NO_ROOT, open=(), **options):
        world = make_world(nodes=2, settings="agent: {}", pool=pool, **options)
        for name, owner in (("site", "root"), ("mine", "alice"), ("bobs", "bob")):
            world.image_store.add(name, owner)
        world.image_store.shared |= {"site", "bobs"}
        if open:
            set_pool(world, "open", give_root=True, allow_kernel_options=True)
            world.add_nodes(open, pool="open")
        return world

    return make


def set_pool(world, name="default", **changes):
    """As a reload does."""
    pools = world.settings.system.pools
    pools[name] = replace(pools["default"], **changes)
    world.restart("system")
    drivers = world.lives["system"].component._parts.access.drivers
    for by_pool in (drivers.probes, drivers.launchers):
        by_pool.update(dict.fromkeys(pools, by_pool["default"]))
    world.wait(5)


def accesses(world, node):
    return [task.access for task in world.agents.tasks[node] if task.access]


def running(world, *arguments, **fields):
    jobid = world.submit(*arguments, seconds=1000, **fields)
    return jobid, world.reach(jobid, "running")["location"]


def test_an_admins_image_starts_without_root_and_the_owner_is_told(make_site):
    world = make_site(open=["n3"])
    jobid, _ = running(world, 3, kernel="site")
    assert [accesses(world, name)[0].gives_root for name in ("n1", "n3")] == [False, True]
    assert "the job gets no root on n[1-2]" in world.timeline(jobid)
    without_root = world.called_by("alice", "system").get_access(jobid)["without_root"]
    assert without_root == {"n1": "default", "n2": "default"}


@pytest.mark.first_case
@pytest.mark.parametrize(("fields", "cause"), NEEDS)
def test_a_job_that_needs_root_goes_elsewhere_or_is_refused_with_the_cause(
    make_site, fields, cause
):
    world = make_site(open=["n3"])
    with pytest.raises(Fault, match=f"pool default {cause}: that leaves 1 node, and the job asks"):
        world.submit(2, **fields)
    assert running(world, **fields)[1] == ["n3"]
    waiting = world.submit(**fields)
    assert running(world, kernel=fields["kernel"].replace("mine", "site").replace("bobs", "site"))
    assert world.job(waiting)["state"] == "queued"
    assert world.reach(waiting, "done")["location"] == ["n3"]


def test_a_queue_of_such_nodes_refuses_it_and_so_does_a_move_there(make_site):
    world = make_site(open=["n3"])
    world.queue_manager.add_queues([{"name": "research", "state": "running"}])
    world.system.set_queue_assignments("research", ["n3"])
    world.wait(1)
    with pytest.raises(Fault, match="pool default gives no root"):
        world.submit(kernel="mine")
    spec = {"nodecount": 1, "time": 20, "kernel": "mine", "queue": "research"}
    assert world.called_by("alice", "system").validate_job(spec)
    jobid = world.submit(kernel="mine", queue="research", user_hold=True)
    with pytest.raises(Fault, match="pool default gives no root"):
        world.called_by("alice").set_jobs([{"jobid": jobid}], {"queue": "default"})


def test_a_pool_can_withhold_only_kernel_options(make_site):
    world = make_site(NO_OPTIONS)
    with pytest.raises(Fault, match="pool default takes no kernel options"):
        world.submit(kernel="mine", kerneloptions="quiet")
    _, (node,) = running(world, kernel="mine", user_data="#cloud-config")
    assert accesses(world, node)[0].gives_root


def test_each_role_goes_where_its_image_may(make_site):
    world = make_site(open=["n3"])
    roles = [{"name": "a", "nodes": 1, "kernel": "mine"}, {"name": "b", "nodes": 2}]
    assert running(world, 3, kernel="site", roles=roles)[1] == ["n3", "n1", "n2"]
    with pytest.raises(Fault, match="starts only admins' images, and not mine@1"):
        world.submit(3, kernel="mine", roles=roles)
    with pytest.raises(Fault, match="takes no kernel options"):
        world.submit(3, kernel="site", roles=roles, kerneloptions="single")


@pytest.mark.parametrize("changes", [{"kernel": "mine"}, {"kerneloptions": "single"}])
def test_qalter_cannot_add_what_the_pool_withholds(make_site, changes):
    world = make_site()
    jobid = world.submit(kernel="site", user_hold=True)
    with pytest.raises(Fault, match="pool default"):
        world.called_by("alice").set_jobs([{"jobid": jobid}], changes)


def test_qalter_moves_a_job_to_a_pool_that_allows_it(make_site):
    world = make_site(open=["n3"])
    jobid = world.submit(kernel="site", user_hold=True)
    for changes in ({"kerneloptions": "single"}, {"user_hold": False}):
        world.called_by("alice").set_jobs([{"jobid": jobid}], changes)
    assert world.reach(jobid, "done")["location"] == ["n3"]


def test_reimaging_takes_only_admins_images_there(make_site):
    world = make_site(open=["n3"])
    jobid, _ = running(world, 3, kernel="site")
    alice = world.called_by("alice", "system")
    with pytest.raises(Fault, match="n2: pool default gives no root"):
        alice.reimage_job_nodes(jobid, ["n3", "n2"], "mine")
    alice.reimage_job_nodes(jobid, ["n3"], "mine")
    alice.reimage_job_nodes(jobid, ["n2"], "site")
    world.wait(200)
    assert [access.gives_root for access in accesses(world, "n2")] == [False, False]
    assert len(accesses(world, "n3")) == 2


def test_no_spare_comes_from_such_a_pool(make_site):
    world = make_site(open=["n3"])
    world.agents.silent.add("n3")
    world.submit(kernel="mine")
    world.until(world.quarantined)
    world.wait(600)
    assert accesses(world, "n1") == accesses(world, "n2") == []


@pytest.mark.parametrize("fields", [{"kernel": "mine@1"}, {"kerneloptions": "single"}])
def test_nodes_that_somebody_else_has_chosen_are_refused_too(make_site, fields):
    with pytest.raises(Fault, match="n1: pool default"):
        make_site().add_group(["n1"], **fields)


@pytest.mark.first_case
@pytest.mark.parametrize("fields", [fields for fields, _ in NEEDS[1:]])
def test_a_job_that_was_accepted_earlier_waits_and_says_why(make_site, fields):
    world = make_site("")
    jobid = world.submit(user_hold=True, **fields)
    set_pool(world, give_root=False)
    world.called_by("alice").set_jobs([{"jobid": jobid}], {"user_hold": False})
    world.wait(600)
    assert world.job(jobid)["state"] == "queued"
    assert "cannot start: it needs 1 node" in str(world.scheduler.explain_job(jobid))
    assert " in a pool that allows " in str(world.scheduler.explain_job(jobid))
    set_pool(world, give_root=True)
    assert world.reach(jobid, "done")["outcome"] == "completed"


@pytest.mark.parametrize(("give_root", "writes"), [(True, 1), (False, 2)])
def test_a_disk_on_which_somebody_was_root_is_written_anew(make_site, give_root, writes):
    world = make_site("standby: 0", rebuild=Rebuild.IMAGE_CHANGE)
    world.reach(world.submit(2, kernel="site"), "done")
    world.wait(100)
    set_pool(world, give_root=give_root)
    world.reach(world.submit(2, kernel="site"), "done")
    assert world.rack.story("n1").count("write") == writes


@pytest.mark.real
def test_no_users_image_is_written_ahead_there(make_site):
    world = make_site(open=["n3"])
    for image in ("site", "bobs", "bobs", "bobs"):
        world.reach(world.submit(kernel=image), "done")
    world.wait(1000)
    written = {
        task.source.digest for n in ("n1", "n2") for task in world.agents.tasks[n] if task.source
    }
    assert written == {world.image_store.images["site@1"].digest}


@pytest.mark.parametrize("pool", [NO_ROOT, NO_OPTIONS])
def test_only_admins_type_on_a_console_there(make_site, pool):
    site = ConsoleSite(make_site(pool))
    site.run(nodes=2)
    seat = site.attach("alice")
    site.say("the loader's menu")
    assert "the loader's menu" in seat.read()
    for attempt in (lambda: seat.type(b"e"), lambda: seat.daemon.take_console(*seat.place)):
        with pytest.raises(Fault, match="you can only watch n1, since pool default withholds"):
            attempt()
    site.attach(None).type(b"admin")
    assert site.server.lines["n1"].typed == b"admin"
