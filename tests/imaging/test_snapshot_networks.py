"""A saved image has nothing of its job's private networks."""

import pytest
from support.chroot_node import MAC, ChrootNode
from support.conversions import archive_of, contents_of
from support.sshd import needs_root

from cobaltlike.agent.image_root.private_networks import set_up_interfaces
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.imaging.snapshot import snapshot

LAN, ADDRESS = "02:00:00:01:00:01", "10.240.0.1/24"


@needs_root
@pytest.mark.parametrize("has_systemd", [True, False])
def test_neither_addresses_nor_our_scripts_are_saved(tmp_path, program, has_systemd):
    node = ChrootNode(tmp_path, program)
    root = RootFolder(node.top)
    if has_systemd:
        for name in ("/lib/systemd/systemd", "/usr/sbin/NetworkManager"):
            root.write(name, "program", 0o755)
        root.link("/sbin/init", "/lib/systemd/systemd")
    before = set(node.top.rglob("*"))
    set_up_interfaces(root, {LAN: ADDRESS}, MAC)
    ours = {path for path in set(node.top.rglob("*")) - before if not path.is_dir()}
    (scratch := tmp_path / "scratch").mkdir()
    keys = node.keys
    image = snapshot(node.source(), keys.login, keys.host_public, scratch, lambda *_: None)
    assert ours and ours.isdisjoint(node.top / name for name in archive_of(image).getnames())
    assert LAN.encode() not in contents_of(image)
