"""Images that are shared with projects, against a real queue-manager."""

import pytest
from support.fakes import finish

from cobaltlike.faults import Fault, Unavailable


@pytest.fixture
def site(images, world):
    images.daemon._catalogue._queue_manager = world.queue_manager
    world.queue_manager.add_project("optics", {"members": ["bob"]})
    images.add("ann", "os")
    images.call("ann", "share_image", "os", {"projects": ["optics"]})
    return world


def users_of(images):
    users = [user for user in ("bob", "cat") if images.resolve(user, "os")]
    assert users == [user for user in ("bob", "cat") if images.call(user, "get_managed_images")]
    usable = [one for one in ("bob", "cat") if images.call("boss", "usable_images", one, ["os@1"])]
    assert users == usable
    return users


def test_a_change_of_members_holds_at_once(images, site):
    assert users_of(images) == ["bob"]
    site.queue_manager.set_project("optics", {"members": ["cat"]})
    assert users_of(images) == ["cat"]
    images.call("ann", "share_image", "os", {"projects": ["optics"]}, True)
    assert users_of(images) == []


def test_a_later_project_of_the_same_name_gets_nothing(images, site):
    site.queue_manager.del_project("optics")
    site.queue_manager.add_project("optics", {"members": ["cat"]})
    assert users_of(images) == []
    finish(images.clock, images.daemon.forget_removed_projects())
    assert images.call("ann", "check_image_name", "os").projects == ()
    images.call("ann", "share_image", "os", {"projects": ["optics"]})
    finish(images.clock, images.daemon.forget_removed_projects())
    assert users_of(images) == ["cat"]


def test_a_project_that_does_not_exist_is_refused(images, site):
    with pytest.raises(Fault, match=r"there is no project 'optic'.*optics"):
        images.call("ann", "share_image", "os", {"projects": ["optic"]})


def test_without_the_queue_manager_only_those_who_need_no_project_get_it(images, site):
    site.kill("queue-manager")
    assert images.resolve("ann", "os") == "os@1"
    with pytest.raises(Unavailable, match="cannot look up the projects"):
        images.resolve("bob", "os")
