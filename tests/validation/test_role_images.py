"""Each role's image is pinned for the job's user, as the job's own is."""

import pytest

from cobaltlike.faults import Fault


@pytest.fixture
def world(make_world):
    world = make_world(daemons=["system", "queue-manager"], settings="agent: {}")
    for name in ("debian", "router"):
        world.image_store.add(name)
    return world


def roles(*images):
    return [{"name": f"r{n}", "nodes": 1, "kernel": image} for n, image in enumerate(images)]


def stored(world, jobid):
    return world.lives["queue-manager"].component._db.jobs[jobid]


def images(world, jobid):
    job = stored(world, jobid)
    return [job.image, *(role.image for role in job.roles)]


def alter(world, jobid, **updates):
    world.called_by("alice").set_jobs([{"jobid": jobid}], updates)


def test_a_role_carries_the_version_the_digest_and_the_needs(world):
    newest = world.image_store.add("router")
    jobid = world.submit(None, kernel="debian", roles=roles(None, "router"))
    assert images(world, jobid) == ["debian@1", None, "router@2"]
    role = stored(world, jobid).roles[1]
    assert (role.digest, role.disk_needed) == (newest.digest, 2**30)
    assert role.boot_methods == ("user-image",)
    assert world.queue_manager.jobs_with_image("router@2") == [jobid]


def test_the_job_has_the_first_roles_image_if_all_name_one(world):
    world.queue_manager.set_queues([{}], {"kernel": "gone"})
    jobid = world.submit(None, roles=roles("router", "debian"), user_data="#cloud-config")
    assert images(world, jobid) == ["router@1", "router@1", "debian@1"]
    assert stored(world, jobid).digest == world.image_store.images["router@1"].digest


@pytest.mark.parametrize("name", ["secret", "secret@1"])
def test_a_role_cannot_have_another_users_image(world, name):
    world.image_store.add("secret", owner="bob")
    missing = f"role r1: Specified image {name} .* does not exist"
    with pytest.raises(Fault, match=missing):
        world.submit(None, roles=roles("debian", name))
    jobid = world.submit(None, kernel="debian", roles=roles(None, "router"))
    with pytest.raises(Fault, match=missing):
        alter(world, jobid, roles=roles(None, name))


def test_the_kinds_of_image_cannot_be_mixed(world):
    with pytest.raises(Fault, match="router@1 is managed, and default is an entry image"):
        world.submit(None, roles=roles(None, "router"))
    jobid = world.submit(None, roles=roles(None, "experimental"))
    assert images(world, jobid) == ["default", None, "experimental"]
    with pytest.raises(Fault, match="debian@1 is managed, and experimental is an entry image"):
        alter(world, jobid, kernel="debian")


def test_a_change_pins_anew_only_the_images_that_it_names(world):
    world.image_store.add("lent", owner="bob")
    world.image_store.shared.add("lent")
    jobid = world.submit(None, kernel="debian", roles=roles(None, "lent"))
    world.image_store.shared.clear()
    for name in ("debian", "router"):
        world.image_store.add(name)
    alter(world, jobid, walltime=30)
    assert images(world, jobid) == ["debian@1", None, "lent@1"]
    alter(world, jobid, kernel="router")
    assert images(world, jobid) == ["router@2", None, "lent@1"]
    alter(world, jobid, roles=roles("debian", "router"))
    assert images(world, jobid) == ["debian@2", "debian@2", "router@2"]
    assert stored(world, jobid).digest == world.image_store.images["debian@2"].digest
