"""A node to save: a folder that the agent's code has configured, entered by chroot. Needs root."""

import os
import re
import shutil
import subprocess
from functools import cache

from cobaltlike.agent.image_root.configure import Network, configure
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.machine import Partition
from cobaltlike.agent.protocol import Access
from cobaltlike.agent.storage.file_systems import FileSystem, fitted_fstab
from cobaltlike.client._remote.hosts import Host
from cobaltlike.imaging.node_archive import Node
from cobaltlike.system.access.key_generation import new_run_keys
from support import tiny_images

MAC = "02:00:00:00:00:01"
UUID = "11111111-2222-3333-4444-555555555555"
_APPLETS = ("base64", "cat", "head", "readlink", "rm", "sh", "sleep", "xargs", "yes")
_FILES = {
    "boot/vmlinuz-1": "kernel",
    "sbin/init": "init",
    "usr/sbin/dropbear": "dropbear",
    "usr/bin/cloud-init": "cloud-init",
    "usr/lib/systemd/system/systemd-networkd.service": "unit",
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nold:x:1000:1000::/home/old:/bin/sh\n",
    "etc/group": "root:x:0:\nold:x:1000:\n",
    "etc/fstab": "LABEL=root / ext4 noatime 0 1\n",
    "var/lib/dbus/machine-id": "baked",
}
# The mounts are in a namespace of their own, and end with the command.
_SSH = """#!/bin/sh
for command; do :; done
echo "Welcome"; echo "Last login: never" >&2
exec unshare --mount sh -ec '
    mount --bind "$1" "$1"; cd "$1"; mount -t proc none proc; mount --bind /dev/null dev/null
    . ../mounts.sh
    PATH=/bin exec "$3" . /bin/sh -c "$2"' sh {top} "$command" {chroot}
"""


@cache
def _libraries(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return re.findall(r"(/\S+) \(", listing)


def configured(top, user, uid):
    """Does what the agent does for a new run, and returns that run's keys."""
    keys = new_run_keys()
    access = Access(
        *("node01", user, uid, (keys.login_public,), keys.host, keys.host_public, "the-instance"),
        user_data="#cloud-config\npassword: the-user-data\n",
        login_key=keys.login,
        nodes={"node01": "192.0.2.11", "node02": "192.0.2.12"},
    )
    root = RootFolder(top)
    configure(root, access, Network(MAC, "nameserver 192.0.2.1\n"))
    own = FileSystem(Partition(1, 0, 0, "p-1"), "ext4", UUID, "root")
    root.edit("/etc/fstab", fitted_fstab(root.read("/etc/fstab"), own, [own]))
    return keys


class ChrootNode:
    """`tar` is gnu, which comes with dash, or busybox. The program `ssh` stands in for ssh."""

    def __init__(self, folder, program, tar="gnu"):
        self.top = tiny_images.root_folder(folder / "node", _FILES)
        for name in ("bin", "dev", "proc", "run", "sys", "tmp", "var/tmp"):
            (self.top / name).mkdir(parents=True)
        (self.top / "dev/null").touch()
        self._install(program("busybox"), "busybox")
        for name in (*_APPLETS, "tar"):
            (self.top / "bin" / name).symlink_to("busybox")
        if tar == "gnu":
            self._install(program("tar"), "tar")
            self._install(program("dash"), "sh")
        self.keys = configured(self.top, "ann", 1000)
        self.mounts = folder / "mounts.sh"
        self.mounts.touch()
        self.ssh = folder / "ssh"
        self.ssh.write_text(_SSH.format(top=self.top, chroot=program("chroot")))
        self.ssh.chmod(0o755)

    def add(self, files):
        tiny_images.root_folder(self.top, files)

    def wrap_tar(self, body):
        """Its tar becomes this script, in which the real one is /bin/real/tar. Needs dash."""
        (self.top / "bin/real").mkdir()
        (self.top / "bin/tar").rename(self.top / "bin/real/tar")
        version = '[ "$1" != --version ] || exec /bin/real/tar --version'
        self.add({"bin/tar": f"#!/bin/sh\n{version}\n{body}\n"})

    def source(self, check=lambda: None):
        shell = Host("node01", "node01", (str(self.ssh),)).shell()
        return Node(shell, ["/tmp", "/var/tmp"], check)

    def _install(self, program, name):
        (self.top / "bin" / name).unlink(missing_ok=True)
        shutil.copy(program, self.top / "bin" / name)
        for library in _libraries(program):
            copy = self.top / library.lstrip("/")
            os.makedirs(copy.parent, exist_ok=True)
            shutil.copy(library, copy)
