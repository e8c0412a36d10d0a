"""A node: a real sshd on loopback, with accounts, processes and a /tmp of its own."""

import os
import signal
import socket
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from support.lab import eventually, is_alive

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the namespaces")

_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey /run/node/host
AuthorizedKeysFile /run/node/key.pub
AuthenticationMethods publickey
PidFile none
StrictModes no
UsePAM {pam}
Match User busybox
    ChrootDirectory /run/busybox
"""
_PAM = """\
auth required pam_permit.so
account requisite pam_nologin.so
account required pam_listfile.so item=user sense=deny file=/run/denied onerr=succeed
session required pam_permit.so
"""
_SETUP = """
folder=$1 sshd=$2 busybox=$3
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/sshd /run/node /run/home /run/busybox
cp "$folder"/* /run/node
mount --bind /run/node/passwd /etc/passwd
[ ! -e /run/node/pam ] || mount --bind /run/node/pam /etc/pam.d/sshd
cd /run/busybox
mkdir -p bin dev proc run/home tmp var
ln -s /tmp var/tmp
chmod 1777 tmp
cp "$busybox" bin/busybox
chroot . /bin/busybox --install -s /bin
mount --bind /dev dev
mount -t proc none proc
for proc in /proc proc; do mount --bind /run/node/boot_id $proc/sys/kernel/random/boot_id; done
mount -t tmpfs none "$folder/.."
mount --bind tmp /tmp
if [ -e /run/node/dropbear ]; then
    mkdir /run/home/.ssh
    cp /run/node/key.pub /run/home/.ssh/authorized_keys
    exec "$sshd" -F -E -s -P /run/pid -r /run/node/dropbear -p "127.0.0.1:$4"
fi
exec "$sshd" -D -e -f /run/node/config
"""


class Sshd:
    """It cannot see `tmp_path`. Each login is named for its shell; `busybox` has nothing else."""

    def __init__(self, tmp_path, program, keys=None, server="sshd", pam=False):
        (folder := tmp_path / "sshd").mkdir()
        self._reserved = socket.socket()  # So that no other test is given the port meanwhile.
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.key, self.host_key = folder / "key", folder / "host.pub"
        for name in ("key", "host"):
            keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
            subprocess.run(keygen, check=True)
        if keys:  # A run's.
            texts = keys.login, keys.login_public, keys.host, keys.host_public
            for name, text in zip(("key", "key.pub", "host", "host.pub"), texts, strict=True):
                (folder / name).write_text(text)
        if server == "dropbear":
            convert = [program("dropbearconvert"), "openssh", "dropbear", "host", "dropbear"]
            subprocess.run(convert, cwd=folder, check=True)
        (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        (folder / "config").write_text(_CONFIG.format(port=self.port, pam="yes" if pam else "no"))
        if pam:  # It refuses all while /run/nologin exists, and those listed in /run/denied.
            (folder / "pam").write_text(_PAM)
        shells = {name: program(name) for name in ("sh", "bash", "tcsh", "nologin")}
        accounts = shells | {"busybox": "/bin/sh", "sshd": "/bin/false"}
        (folder / "passwd").write_text(
            "".join(
                f"{name}:*:{uid}:{uid}::/run/home:{shell}\n"
                for uid, (name, shell) in enumerate(accounts.items(), start=61000)
            )
        )
        unshare = [program("unshare"), "--mount-proc", "--pid", "--kill-child"]
        setup = ["sh", "-ec", _SETUP, "sh", folder, program(server), program("busybox")]
        self._process = subprocess.Popen([*unshare, *setup, str(self.port)], umask=0o022)
        eventually(self._listens)
        self._namespace = os.readlink(f"/proc/{self._process.pid}/ns/pid_for_children")
        self.tmp = Path(f"/proc/{self._process.pid}/root/tmp")
        self.run = self.tmp.with_name("run")
        children = f"/proc/{self._process.pid}/task/{self._process.pid}/children"
        self._listener = int(Path(children).read_text())

    def settings(self, **changes):
        return {"port": self.port, "login": "sh", "identity_file": self.key} | changes

    def launch_settings(self, **changes):
        """Its /var/tmp is the host's, which all tests share."""
        return self.settings(scratch="/tmp") | changes

    def processes(self):
        """The name of each living process, by its pid outside."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/pid") == self._namespace and is_alive(folder.name):
                    found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found

    def is_clean(self):
        return len(self.processes()) == 1 and not os.listdir(self.tmp)

    def freeze(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)

    def mount_small(self, folder, size):
        self._as_root('mkdir "$0" && mount -t tmpfs -o "size=$1" none "$0"', folder, size)

    def use_as_sh(self, shell):
        self._as_root('mount --bind "$0" /bin/sh', shell)

    def cut_off(self):
        """Ends its connections, and lets new ones wait until `resume`."""
        os.kill(self._listener, signal.SIGSTOP)
        self.signal(signal.SIGKILL, lambda name: name.startswith(("sshd", "dropbear")))

    def resume(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def signal(self, number, is_wanted=lambda name: True):
        """To all but the listener."""
        for pid, name in self.processes().items():
            with suppress(ProcessLookupError):
                if pid != self._listener and is_wanted(name):
                    os.kill(pid, number)

    def go_down(self, is_orderly=False):
        """It loses its processes and gets a new boot id, and is back after `resume`."""
        self.cut_off()
        self.freeze()
        if is_orderly:
            self.signal(signal.SIGTERM)
            self.signal(signal.SIGCONT)
            eventually(lambda: len(self.processes()) == 1)
        eventually(lambda: self.signal(signal.SIGKILL) or len(self.processes()) == 1)
        (self.run / "node/boot_id").write_text(f"{uuid.uuid4()}\n")

    def reboot(self, is_orderly=False):
        self.go_down(is_orderly)
        self.resume()

    def stop(self):
        self._process.kill()
        self._process.wait()
        eventually(lambda: not self.processes())
        self._reserved.close()

    def _as_root(self, command, *arguments):
        enter = ["nsenter", "--mount", f"--target={self._listener}"]
        subprocess.run([*enter, "sh", "-c", command, *arguments], check=True)

    def _listens(self):
        assert self._process.poll() is None, "sshd did not start"
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", self.port)) == 0
