"""What the image store and the console daemon have stored opens whole, and is restored."""

import json
import shutil

import pytest
from support import old_state
from support.busy import OWNER
from support.busy_stores import CONSOLE_TEXT, UNFINISHED, image_file
from support.world import ADMIN

from cobaltlike.admin import restore
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault

VERSIONS = sorted(path.parent for path in old_state.FIXTURES.glob("*/store_answers.json"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def old(request):
    return request.param


def answers(old):
    return json.loads((old / "store_answers.json").read_text())


def resume(world, old, reports):
    world.mailbox = []
    world.resume(json.loads((old / "outside.json").read_text()), reports)
    world.start_stores()


def test_they_answer_as_they_did_and_work_goes_on(old, world):
    old_state.unpack(old, world.folder)
    resume(world, old, old_state.running_tasks(world.folder))
    for daemon, method, arguments, answer in answers(old):
        now = getattr(world.called_by(ADMIN, daemon), method)(*arguments)
        assert old_state.part_of(now, answer) == answer, method
    assert world.upload("new", UNFINISHED)["version"] == 8
    images = world.lives["image-store"].component
    with images.files.open(images.db.versions["os@2"]) as file:
        assert file.read() == image_file(b"two")

    jobid, node = world.job_named("running")
    assert CONSOLE_TEXT in world.consoles.by(OWNER).get_console_log(node, jobid)
    with pytest.raises(Fault):
        world.consoles.by("bob").get_console_log(node, jobid)


@pytest.mark.parametrize("has_files", [True, False])
def test_a_backup_has_the_catalogue_and_the_excerpts(old, world, monkeypatch, has_files):
    monkeypatch.setattr(restore.Account, "become", lambda account: None)
    if has_files:
        shutil.copytree(old / "state/images", world.folder / "images")
    done = restore.restore(Settings(state_dir=world.folder), old / "backup.tar.gz", 100, False)
    assert done.images.without_file == ([] if has_files else ["os@1", "os@2"])
    resume(world, old, {})
    then = {method: (arguments, answer) for _, method, arguments, answer in answers(old)}

    unshared = {"users": [], "groups": [], "projects": []}  # It may have been revoked since.
    listed = [image | unshared for image in then["get_managed_images"][1]]
    now = world.called_by(OWNER, "image-store").get_managed_images()
    assert old_state.part_of(now, listed) == listed
    assert world.upload("os", image_file(b"later"))["version"] > 100

    arguments, excerpts = then["get_console_excerpts"]
    assert excerpts[0]["lines"] == CONSOLE_TEXT.splitlines()
    now = world.consoles.by(OWNER).get_console_excerpts(*arguments)
    assert old_state.part_of(now, excerpts) == excerpts
    assert world.consoles.by("bob").get_console_excerpts(*arguments) == []
