"""Who may know an image's name."""


def hidden(images, viewer):
    return images.call("boss", "hidden_images", viewer, ["os", "no-such-image"]) == ["os"]


def test_the_owner_and_those_it_is_shared_with_know_it(images):
    images.add("ann", "os")
    images.call("ann", "share_image", "os", {"users": ["bob"]})
    assert [hidden(images, viewer) for viewer in ("ann", "bob", "cy")] == [False, False, True]


def test_the_public_knows_only_what_is_shared_with_all(images):
    images.add("boss", "os")
    assert hidden(images, None)
    images.call("boss", "share_image", "os", {"all": True})
    assert not hidden(images, None)


def test_a_removed_version_is_usable_only_for_its_owner(images):
    def usable(viewer):
        return images.call("boss", "usable_images", viewer, ["os@1", "no-such-image@1"])

    images.add("ann", "os")
    assert [usable(viewer) for viewer in ("ann", "bob", None)] == [["os@1"], [], []]
    images.call("ann", "share_image", "os", {"all": True})
    assert [usable(viewer) for viewer in ("ann", "bob", None)] == [["os@1"]] * 3
    images.call("ann", "delete_image", "os")
    images.add("ann", "os")
    images.call("ann", "share_image", "os", {"all": True})
    assert [usable(viewer) for viewer in ("ann", "bob", None)] == [["os@1"], [], []]


def test_a_user_goes_on_seeing_the_image_of_their_own_job(images):
    images.add("ann", "os")
    images.call("ann", "share_image", "os", {"users": ["bob", "cy"]})
    assert images.resolve("bob", "os") == "os@1"
    images.call("ann", "delete_image", "os")
    images.restart()
    assert [hidden(images, viewer) for viewer in ("ann", "bob", "cy")] == [False, False, True]
    assert images.resolve("bob", "os") is None
