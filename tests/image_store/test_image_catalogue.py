import grp
import pwd

import pytest
from twisted.internet.defer import Deferred, fail

from cobaltlike.faults import Fault, Unavailable


@pytest.mark.parametrize("kind", ["users", "groups", "all"])
def test_image_is_private_until_shared(images, kind):
    group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name
    sharing = {kind: {"users": ["nobody"], "groups": [group], "all": True}[kind]}
    images.add("ann", "os")

    def seen():
        return images.resolve("nobody", "os"), len(images.call("nobody", "get_managed_images"))

    assert seen() == (None, 0)
    assert len(images.call("boss", "get_managed_images")) == 1
    images.call("ann", "share_image", "os", sharing)
    assert seen() == ("os@1", 1)
    assert bool(images.resolve("bob", "os")) == (kind == "all")
    for call in (["delete_image", "os"], ["share_image", "os", sharing]):
        with pytest.raises(Fault, match="you own no image"):
            images.call("nobody", *call)
    images.call("ann", "share_image", "os", sharing, True)
    assert seen() == (None, 0)


def test_users_cannot_call_the_daemons_methods(images):
    for call in (["describe_image", "os@1"], ["resolve_image", "bob", "os"]):
        with pytest.raises(Fault, match="permission denied"):
            images.call("bob", *call)


def test_deleted_name_keeps_its_owner_and_numbers_but_not_its_sharing(images):
    images.add("ann", "os")
    images.add("ann", "os", b"two")
    images.call("ann", "share_image", "os", {"all": True})
    assert images.call("ann", "delete_image", "os@2") == ["os@2"]
    assert images.resolve("bob", "os") == "os@1"
    assert images.call("boss", "delete_image", "os") == ["os@1"]
    assert images.files() == []
    images.restart()
    with pytest.raises(Fault, match="belongs to another user"):
        images.add("bob", "os")
    image = images.add("ann", "os")
    assert (image["version"], image["all"]) == (3, False)


def test_nothing_is_deleted_if_a_job_needs_it_or_nobody_can_say(images):
    images.add("ann", "os")
    images.add("ann", "os", b"two")
    images.peers.jobs_with_image = lambda label: [1000] if label == "os@2" else []
    with pytest.raises(Fault, match=r"os@2 is needed by 1 job \(1000\)"):
        images.call("ann", "delete_image", "os")
    images.peers.jobs_with_image = lambda label: fail(Unavailable("away"))
    with pytest.raises(Unavailable, match="cannot tell"):
        images.call("ann", "delete_image", "os")
    assert [images.resolve("ann", label) for label in ("os@1", "os")] == ["os@1", "os@2"]
    assert len(images.files()) == 2


@pytest.mark.parametrize("needed", ["os", "os@1"])
def test_the_image_of_a_queue_or_a_reservation_is_not_deleted(images, world, needed):
    images.daemon._catalogue._queue_manager = world.queue_manager
    images.add("ann", "os")
    images.add("ann", "os", b"two")
    world.queue_manager.open_reservation_queue("R.class", None, needed)
    refusal = f"{needed} is the image of queue R.class, so nothing was deleted"
    with pytest.raises(Fault, match=refusal):
        images.call("ann", "delete_image", "os")
    assert images.call("ann", "delete_image", "os@2") == ["os@2"]
    with pytest.raises(Fault, match=refusal):
        images.call("ann", "delete_image", "os@1")
    world.queue_manager.retire_reservation_queue("R.class")
    assert images.call("ann", "delete_image", "os") == ["os@1"]


def test_version_is_hidden_while_the_queue_manager_is_asked_but_not_after_a_crash(images):
    images.add("ann", "os")
    images.add("ann", "os", b"two")
    images.peers.jobs_with_image = lambda label: Deferred()
    deletion = Deferred.fromCoroutine(images.start_call("ann", "delete_image", "os@2"))
    labels = ("os", "os@2", "os@1")
    assert [images.resolve("ann", label) for label in labels] == [None, None, "os@1"]
    assert images.call("boss", "describe_image", "os@2").version == 2
    images.restart()
    assert images.resolve("ann", "os") == "os@2"
    assert not deletion.called


def test_a_name_can_be_checked_before_the_work_and_tells_only_its_owner_of_sharing(images):
    assert images.call("ann", "check_image_name", "mine").users == ()
    images.add("ann", "mine")
    images.call("ann", "share_image", "mine", {"users": ["bob"]})
    assert images.call("ann", "check_image_name", "mine").users == ("bob",)
    for name, words in {"mine": "another user", "default": "boot entries", "a/b": "name: "}.items():
        with pytest.raises(Fault, match=words):
            images.call("bob", "check_image_name", name)
