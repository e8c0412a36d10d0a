"""What `setup` and `doctor` do about the erase, and how `setup` edits the settings."""

import os
import subprocess

import pytest
import yaml
from support.lab import PROGRAMS

from cobaltlike.admin.doctor import imaging
from cobaltlike.admin.network_setup import ALL, initialise
from cobaltlike.admin.settings_text import with_key
from cobaltlike.config.settings import load_settings, parse_settings
from cobaltlike.drivers.boot import disk_loaders
from cobaltlike.faults import Fault
from cobaltlike.model.nodes import Node

SETTINGS = "etc/cobaltlike/cobaltlike.yaml"


def run_setup(root, *flags):
    command = [PROGRAMS / "cobaltlike", "setup", "--root", root, *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_new_site_has_the_agent_and_can_still_be_put_on_a_network(tmp_path):
    assert "ramdisk /tftpboot/agent" in run_setup(tmp_path)
    settings = load_settings(tmp_path / SETTINGS)
    assert settings.system.agent
    assert (settings.network.listen, settings.system.netboot) == ("127.0.0.1", None)
    assert initialise(tmp_path / SETTINGS, {ALL: "head"}, None)[0].host == "head"


def test_an_older_site_is_told_and_gets_the_agent_only_when_it_asks(tmp_path):
    (file := tmp_path / SETTINGS).parent.mkdir(parents=True)
    file.write_text("# mine\n")
    assert "cobaltlike setup --agent" in run_setup(tmp_path)
    assert file.read_text() == "# mine\n"
    assert "no disk is erased" not in run_setup(tmp_path, "--agent")
    assert load_settings(file).system.agent


@pytest.fixture
def found(tmp_path):
    (tmp_path / "agent").mkdir()
    for name in ("vmlinuz", "initrd", *disk_loaders.FILES.values()):
        (tmp_path / "agent" / name).touch()

    def found(keys, may_erase=True, **attributes):
        text = f"system: {{boot: {{folder: entries}}, {keys}}}"
        nodes = [Node("n1", attributes, may_erase=may_erase)]
        findings = imaging.check(parse_settings(text, tmp_path / "settings"), nodes)
        return [(each.remedy.partition("  #")[0], each.is_warning) for each in findings]

    return found


def test_the_doctor_insists_on_the_erase_unless_a_pool_goes_without(found):
    assert found("") == [("cobaltlike setup --agent", False)]
    assert found("agent: {}", may_erase=False) == [("cobaltlike nodes allow-erase", False)]
    assert found("agent: {}") == []
    for key in ("erase", "rebuild"):
        assert found(f"pools: {{default: {{{key}: never}}}}") == []


def test_the_doctor_finds_an_old_or_missing_ramdisk(found, tmp_path):
    rebuild = [(f"cobaltlike ramdisk {tmp_path}/agent", False)]
    os.utime(tmp_path / "agent/initrd", (-1, -1))
    assert found("agent: {}") == rebuild
    (tmp_path / "agent/initrd").unlink()
    assert found("agent: {}") == rebuild


def test_the_doctor_warns_of_attributes(found):
    keys = "agent: {}, power: {bmc: {driver: ipmi}, pm: {driver: powerman}}"
    assert found(keys, power="pm,bmc:n1") == [("cobaltlike nodes inspect n1", True)]
    assert found(keys, power="bmc", firmware="uefi", loader="pxelinux") == []
    assert found(keys, power="pm", loader="grub") == [("Set it to one of: pxelinux", True)]


@pytest.mark.parametrize(
    "text",
    [
        "# note",
        "a:\n# note\nz: 1",
        "a: {}  # note",
        "{a: {y: 2}}  # note",
        "a:\r\n  # note\r\n  y: é\r\n",
        "a:\n  b:\n    - 1\n    - {x: 2}\n  # note\n  y: 2\n",
    ],
)
def test_a_key_is_set_in_any_layout_and_comments_stay(text):
    edited = with_key(text, ("a", "b"), ["new"])
    assert yaml.safe_load(edited)["a"]["b"] == ["new"]
    assert "# note" in edited


def test_an_edit_that_would_change_another_key_is_refused():
    with pytest.raises(Fault, match=r"set this yourself: a\.b: 2"):
        with_key("z: &both {b: 1}\na: *both\n", ("a", "b"), 2)
