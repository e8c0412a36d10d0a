"""What lets the nodes of one job log in to each other."""

import os
import subprocess
from dataclasses import replace

import pytest

from cobaltlike.agent.image_root.configure import Network, configure
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Access

NETWORK = Network("02:00:00:00:00:01", "")
NODES = {"n1": "127.0.0.5", "N2": "192.0.2.2", "n3": "n3.example", "n4": "127.0.0.6"}


def keygen(*arguments):
    argv = ["ssh-keygen", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout


@pytest.fixture
def root(tmp_path, monkeypatch):
    if os.geteuid():
        monkeypatch.setattr(os, "chown", lambda *arguments: None)
    root = RootFolder(tmp_path / "image")
    root.write("/bin/sh", "")
    root.write("/etc/hosts", "127.0.0.1 localhost\n")
    root.write("/root/.ssh/id_ed25519.pub", "the image's own")
    return root


@pytest.fixture
def access(tmp_path, program):
    program("ssh-keygen")
    for name in ("host", "login"):
        keygen("-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name)
    names = ("host", "host.pub", "login", "login.pub")
    host, host_public, login, public = ((tmp_path / name).read_text() for name in names)
    return Access("n1", "ada", 1000, (public,), host, host_public, "1", "", login, NODES)


def test_the_private_key_is_the_one_that_logs_in(root, access):
    configure(root, access, NETWORK)
    for home in ("/root", "/home/ada"):
        public = keygen("-y", "-f", root.path(f"{home}/.ssh/id_ed25519"))
        assert public == root.read(f"{home}/.ssh/authorized_keys") != ""
        assert not root.has(f"{home}/.ssh/id_ed25519.pub")


def test_only_the_latest_nodes_are_listed(root, access):
    configure(root, replace(access, nodes={"gone": "192.0.2.9"}), NETWORK)
    many = {f"m{number}": f"m{number}.example" for number in range(2000)}
    configure(root, replace(access, nodes=many | NODES), NETWORK)
    hosts = [line.split()[:2] for line in root.read("/etc/hosts").splitlines()]
    assert hosts == [["127.0.0.5", "n1"], ["192.0.2.2", "N2"], ["127.0.0.1", "localhost"]]
    known = root.path("/etc/ssh/ssh_known_hosts")
    for name in ("n1", "n2", "192.0.2.2", "n3.example"):
        assert access.host_public_key.split()[1] in keygen("-F", name, "-f", known)
    assert keygen("-F", "gone", "-f", known) == ""
