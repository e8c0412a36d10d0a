"""What runs on a node of the pool `ssh` once it has booted: a real sshd, in its own namespaces.

It outlives the rack's process, as hardware would, and dies with the node's power.
"""

import os
import select
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from chaos.users import USERS

SSH_PORT = 2222

_CONFIG = """\
ListenAddress {address}:{port}
HostKey {folder}/{keys}/host_key
AuthorizedKeysFile {folder}/{keys}/%u
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
Subsystem sftp internal-sftp
PidFile none
StrictModes no
UsePAM no
LogLevel QUIET
"""
_BOOT = """
hostname "${1##*/}"
mount -t tmpfs none /var/tmp
mount --bind "$1/boot_id" /proc/sys/kernel/random/boot_id
exec /usr/sbin/sshd -D -f "$1/config"
"""


def make_site_keys(nodes):
    """The keys of every entry image. The site's login key opens each user's account."""
    (site := nodes / "site").mkdir(parents=True)
    for key in (nodes / "site_key", site / "host_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (nodes / "site_key").chmod(0o644)  # ssh minds that only in a file of its own user's.
    for user in USERS:
        shutil.copy(nodes / "site_key.pub", site / user)


class SshNode:
    """One node's system, whose files are in `folder`."""

    def __init__(self, folder, address):
        self._folder = folder
        self._address = address
        self._child = None
        folder.mkdir(exist_ok=True)

    def save_keys(self, access):
        """As the agent writes them into a managed image."""
        keys = self._folder / "run"
        shutil.rmtree(keys, ignore_errors=True)
        keys.mkdir()
        (keys / "host_key").touch(0o600)
        (keys / "host_key").write_text(access.host_key)
        (keys / access.user).write_text("".join(f"{key}\n" for key in access.authorized_keys))

    def boot(self, is_managed):
        if self._pid():
            return
        folder = self._folder
        place = {"address": self._address, "port": SSH_PORT, "folder": folder}
        keys = "run" if is_managed else "../site"
        (folder / "config").write_text(_CONFIG.format(**place, keys=keys))
        (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        apart = ["unshare", "--mount-proc", "--pid", "--uts", "--kill-child"]
        noted = ["sh", "-c", 'echo $$ >"$0/pid"; exec "$@"', folder]
        command = [*noted, *apart, "sh", "-ec", _BOOT, "sh", folder]
        self._child = subprocess.Popen(command, start_new_session=True)

    def halt(self):
        """Returns once nothing runs on it any more."""
        if not (pid := self._pid()):
            return
        first = []
        with suppress(OSError):
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            first += [os.pidfd_open(int(child)) for child in children]
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        for descriptor in first:  # A namespace's first process ends after all its others.
            poll = select.poll()
            poll.register(descriptor, select.POLLIN)
            poll.poll(5000)
            os.close(descriptor)
        if self._child:
            self._child.wait()
        self._child = None
        (self._folder / "pid").unlink(missing_ok=True)

    def _pid(self):
        if self._child:
            return self._child.pid
        with suppress(OSError, ValueError):
            pid = int((self._folder / "pid").read_text())
            if bytes(self._folder) in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None
