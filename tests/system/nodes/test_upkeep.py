"""The audit, power commands, kernel options and the images' record."""

from types import SimpleNamespace

import pytest
from support.fakes import BOOT_S, BUILD_S, finish

from cobaltlike.faults import Fault
from cobaltlike.system.deploy.deployer import Deployer
from cobaltlike.timing.waiting import sleep


def use_all(world, **fields):
    world.reach(world.submit(4, **fields), "done")


def switch_by_hand(world, name, on):
    finish(world.clock, world.rack.switch([name], on))


def command(world, name):
    return world.system.get_resources([{"name": name, "switching": "*"}])[0]["switching"]


def test_the_audit_switches_off_what_should_be_off_except_for_admins_nodes(world):
    use_all(world)
    world.system.nodes_down(["n2"])
    world.system.set_power(["n3"], "on")
    for name in ("n1", "n2"):
        switch_by_hand(world, name, True)
    world.wait(301)
    assert sorted(world.rack.on) == ["n2", "n3"]


def test_the_audit_leaves_nodes_that_no_job_has_had(world):
    world.rack.on["n1"] = None
    world.wait(1000)
    assert "n1" in world.rack.on


def test_the_audit_notices_a_warm_node_that_is_off(make_world):
    use_all(world := make_world(rebuild="never"))
    switch_by_hand(world, "n1", False)
    world.wait(301)
    assert [world.node(name)["phase"] for name in ("n1", "n2")] == ["off", "warm"]


def test_the_audit_mends_links(world):
    use_all(world)
    first, second, *_ = sorted(world.links.glob("01-*"))
    for link in (first, second):
        link.unlink()
    first.symlink_to("build-broken")
    world.wait(301)
    assert world.rack.link("n1") == world.rack.link("n2") == "boot-default"


def test_the_audit_does_not_warn_of_a_link_that_is_about_to_be_written(make_world, monkeypatch):
    world, warnings = make_world(settings="audit_interval: 1s"), []
    use_all(world)
    log = SimpleNamespace(warn=lambda _, nodes, finding: warnings.append((nodes, finding)))
    monkeypatch.setattr("cobaltlike.system.healing.power_sync.log", log)

    async def link_later(deployer, node, link=Deployer._link):
        await sleep(world.clock, 60)
        await link(deployer, node)

    monkeypatch.setattr(Deployer, "_link", link_later)
    max(world.links.glob("01-*")).unlink()
    world.reach(world.submit(kernel="experimental"), "done")
    assert warnings == [("n4", "the link was wrong, and is mended")]


def test_power_commands_are_confirmed_and_a_job_can_still_take_the_node(world):
    use_all(world)
    world.rack.log.clear()
    for action in ("on", "cycle"):
        world.system.set_power(["n1"], action)
    assert [node["power"] for node in world.system.get_power(["n1", "n2"])] == ["on", "off"]
    assert (world.node("n1")["phase"], world.node("n1")["reason"]) == ("on", "switched on by root")
    assert world.rack.story("n1") == ["on", "boot-default", "off", "on", "boot-default"]
    use_all(world)
    assert world.rack.story("n1")[5:] == ["off", "on", "build-default", "boot-default", "off"]


def test_a_power_command_that_fails_says_so_and_keeps_jobs_away_meanwhile(world):
    world.rack.faults["n1"] = "power-ignored"
    world.system.set_power(["n1"], "on")
    assert (command(world, "n1")["pending"], world.idle_nodes()) == (True, ["n2", "n3", "n4"])
    world.restart("system")
    world.until(lambda: not command(world, "n1")["pending"])
    assert "took the command, but was not on" in command(world, "n1")["error"]
    assert (world.node("n1")["phase"], len(world.idle_nodes())) == ("off", 4)


def test_a_jobs_node_is_switched_only_by_force_and_only_by_admins(world):
    world.reach(world.submit(), "running")
    with pytest.raises(Fault, match="n1 is in use by job 1000; force it, or end the job"):
        world.system.set_power(["n2", "n1"], "on")
    with pytest.raises(Fault, match="permission denied"):
        world.called_by("alice", "system").set_power(["n1"], "off", True)
    with pytest.raises(Fault, match="did you mean 'cycle'"):
        world.system.set_power(["n2"], "cycel")
    assert list(world.rack.on) == ["n1"]
    world.system.set_power(["n1"], "off", True)
    assert not world.rack.on


def test_kernel_options_reach_the_boot_entry_and_no_other_job(make_world):
    world = make_world(nodes=1, rebuild="image-change")
    for options in ("isolcpus=1  quiet", "isolcpus=1 quiet", None):
        world.reach(world.submit(kerneloptions=options), "done")
    assert world.rack.command_lines == ["ro", "ro isolcpus=1 quiet", "ro"]


@pytest.mark.parametrize("options", ["a;b", "$(x)", 'a="b"', "a && b", "#", "x" * 1025])
def test_kernel_options_cannot_be_more_than_options(world, options):
    with pytest.raises(Fault, match="kerneloptions: "):
        world.submit(kerneloptions=options)


def test_an_image_that_boots_from_disk_refuses_kernel_options(world):
    (world.links / "boot-default").write_text("DEFAULT disk\nLABEL disk\n  LOCALBOOT 0\n")
    with pytest.raises(Fault, match="takes no kernel options"):
        world.submit(kerneloptions="quiet")


def test_images_have_their_measured_times(world):
    use_all(world, kernel="experimental")
    world.restart("system")
    images = {image["name"]: image for image in world.called_by("bob", "system").get_images()}
    figures = ("pool", "builds", "build_seconds", "boot_seconds")
    assert [images["experimental"][key] for key in figures] == [
        "default",
        4,
        BUILD_S,
        pytest.approx(BOOT_S, abs=2),
    ]
    assert [images["default"][key] for key in figures] == [None, 0, None, None]
