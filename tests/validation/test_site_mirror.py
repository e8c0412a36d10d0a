"""The queue-manager checks jobs against its mirror, which may be behind."""

import pytest
from twisted.internet.defer import Deferred

from cobaltlike.faults import Fault, Unavailable


@pytest.fixture
def world(make_world):
    world = make_world(settings="agent: {}")
    world.image_store.add("debian")
    world.wait(1)
    return world


def asked_system(world):
    return world.calls.count(("system", "check_requests"))


def image_of(world, jobid):
    return world.queue_manager.get_history([{"jobid": jobid, "kernel": "*"}])[0]["kernel"]


def freeze_mirror(world, monkeypatch):
    """The poll that is under way brings one more change, and the next never ends."""
    mirror = world.lives["queue-manager"].component._runs.mirror

    async def never(wait_s):
        await Deferred()

    monkeypatch.setattr(mirror, "_pull", never)
    world.system.nodes_down(["n4"])
    world.wait(1)
    assert mirror.synced


def install(world, name, text="LABEL x\n  KERNEL vmlinuz\n  APPEND ro\n"):
    for stage in ("build", "boot"):
        (world.links / f"{stage}-{name}").write_text(text)


def test_a_job_for_the_rack_needs_no_call_to_the_system_daemon(world):
    world.submit(2, attrs={"power": "rack"}, where="name != n1")
    jobid = world.submit(kernel="debian", user_hold=True)
    world.called_by("alice").set_jobs([{"jobid": jobid}], {"nodes": 2})
    assert asked_system(world) == 0


def test_a_node_that_the_mirror_lacks_is_not_refused(world, monkeypatch):
    freeze_mirror(world, monkeypatch)
    world.add_nodes(["n5"], gpu="a100")
    assert world.submit(5)
    assert world.submit(where="gpu = a100")
    assert asked_system(world) == 2


def test_a_new_entry_image_is_taken_at_once_and_then_mirrored(world):
    install(world, "fresh")
    assert image_of(world, world.submit(kernel="fresh")) == "fresh"
    world.wait(1)
    world.submit(kernel="fresh")
    assert asked_system(world) == 1


def test_kernel_options_follow_a_changed_entry(world):
    install(world, "default", "LABEL x\n  LOCALBOOT 0\n")
    world.wait(61)
    with pytest.raises(Fault, match="takes no kernel options"):
        world.submit(kerneloptions="quiet")
    install(world, "default")
    assert world.submit(kerneloptions="quiet")


def test_a_managed_image_is_pinned_as_the_store_has_it_at_that_moment(world):
    world.image_store.shared.add("debian")
    assert image_of(world, world.submit(kernel="debian", by="bob")) == "debian@1"
    world.image_store.add("debian")
    assert image_of(world, world.submit(kernel="debian", by="bob")) == "debian@2"
    world.image_store.shared.clear()
    with pytest.raises(Fault, match="does not exist"):
        world.submit(kernel="debian", by="bob")


def test_only_managed_images_need_the_store(world):
    world.image_store.down = True
    with pytest.raises(Unavailable, match="image-store"):
        world.submit(kernel="debian")
    install(world, "fresh")
    assert world.submit()
    assert world.submit(kernel="fresh")


def test_a_job_whose_image_has_just_gone_is_held_until_it_is_back(world):
    (world.links / "boot-experimental").unlink()
    jobid = world.submit(kernel="experimental")
    assert "experimental" in world.reach(jobid, "admin_hold")["reason"]
    world.wait(30)
    assert world.timeline(jobid).count("gave its nodes back") == 1
    with pytest.raises(Fault, match="does not exist"):
        world.submit(kernel="experimental")
    install(world, "experimental")
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_a_batch_that_the_mirror_refuses_is_confirmed_in_one_call(world):
    specs = [world.spec(nodes=1 + index % 5) for index in range(50)]
    with pytest.raises(Fault, match="ask for 1 to 4"):
        world.queue_manager.add_jobs(specs)
    assert asked_system(world) == 1


def test_a_repeated_call_gets_its_job_although_that_would_now_be_refused(world):
    first = world.submit(4, submit_key="k", user_hold=True)
    world.system.remove_resources([{"name": "n4"}])
    world.wait(1)
    specs = [world.spec(4, submit_key="k"), world.spec(submit_key="l")]
    jobs = world.called_by("alice").add_jobs(specs)
    assert [job["jobid"] for job in jobs] == [first, first + 1]
