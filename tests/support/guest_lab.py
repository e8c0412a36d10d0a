"""lab up --vm with the agent, where node01 has a BIOS and node02 has UEFI."""

import fcntl
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

from cobaltlike.host import ssh_folder
from cobaltlike.lab.vm.parts import BUSYBOX, DROPBEAR, LDLINUX, PXELINUX, Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root
from cobaltlike.ramdisk.build import build_ramdisk, default_cache
from support import tiny_images
from support.lab import Lab, eventually
from support.namespace import Namespace

PATIENCE_S = 900
PACKAGES = default_cache().with_name("packages")
ANN, BOB = "daemon", "nobody"
NODES = ("node01", "node02")
FIRMWARE = "[ -e /sys/firmware/efi ] && echo uefi || echo bios"


class GuestLab(Lab):
    """When the tests run as root, the lab has a network of its own, and runs as `owner`."""

    def __init__(self, owner=None, *arguments):
        waits = ("build_timeout", "boot_timeout", "lost_after")
        settings = [f"--set=system.pools.default.{wait}={PATIENCE_S}" for wait in waits]
        options = {"nodes": 2, "boot_seconds": 10, "agent": True, "switch": True}
        super().__init__("--vm", *settings, *arguments, **options)
        self.work.chmod(0o1777)
        self._private = None if os.geteuid() else Namespace(own_pids=False)
        self._enter = self._as(owner)
        if self._private:  # Nothing can be downloaded in there.
            build_ramdisk(self.root / "ramdisk")
            copy_ramdisk_cache(self.root / "cache/cobaltlike/ramdisk")
            (parts := Parts(PACKAGES)).kernel()
            for part in (BUSYBOX, DROPBEAR, PXELINUX, LDLINUX):
                parts.file(part)
            PACKAGES.mkdir(exist_ok=True)
            shutil.copytree(PACKAGES, self.folder / "vm/packages", symlinks=True)
            self.env |= {"HOME": str(self.root), "XDG_CACHE_HOME": str(self.root / "cache")}
            subprocess.run(["chown", "-hR", owner or "root", self.root], check=True)

    def _as(self, user):
        return self._private.enter(user, self.work) if self._private else []

    def pid(self, name):
        return int((self.folder / "run" / f"{name}.pid").read_text())

    def close(self):
        for log in self.folder.glob("log/*.log"):
            print(log.name, log.read_text(errors="replace")[-4000:], sep="\n")
        try:
            super().close()
        finally:
            if self._private:
                self._private.close()

    def command(self, user, program, *arguments):
        argv = [*self._as(user), self.programs / program, *map(str, arguments)]
        done = subprocess.run(argv, cwd=self.work, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def add(self, user, name, source):
        subprocess.run(["chmod", "-R", "a+rX", source], check=True)
        self.command(user, "cobaltlike", "images", "add", name, source)

    def qsub(self, user, image, body, *options):
        script = self.script(body, f"{image}.sh")
        return int(self.command(user, "qsub", "-t", 60, "--image", image, *options, script))

    def wait(self, jobid, *states):
        eventually(lambda: self.job(jobid)["state"] in (*states, "done"), 2 * PATIENCE_S)
        return self.job(jobid)

    def output(self, jobid):
        job = self.wait(jobid)
        assert job["exit_status"] == 0, job
        return (self.work / f"{jobid}.output").read_text().split()

    def keys(self, user, jobid):
        assert (job := self.wait(jobid, "running"))["state"] == "running", job
        with being(user):
            return self.system.get_access(jobid)["run_keys"]

    def ssh(self, keys, node, command, user="root"):
        with tempfile.TemporaryDirectory() as folder:
            ssh_folder.write(folder, keys)
            argv = [*self._as(None), "ssh", "-F", f"{folder}/unattended", "-oBatchMode=yes"]
            argv += ["-oConnectTimeout=30", "-oServerAliveInterval=10", f"{user}@{node}", command]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return (done.stdout or done.stderr).strip()


def copy_ramdisk_cache(target):
    with (default_cache() / "lock").open("a") as lock:  # A build keeps its scratch files there.
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.copytree(default_cache(), target, symlinks=True)


@contextmanager
def being(name):
    before = os.geteuid()
    os.seteuid(before or pwd.getpwnam(name).pw_uid)
    try:
        yield
    finally:
        os.seteuid(before)


def build_debian(tarball, *options):
    lab = Lab(tls=True)
    try:
        lab.start()
        build = ("cobaltlike", "images", "build", "debian", "built", "--output", tarball)
        lab.run(*build, *options, timeout=2 * PATIENCE_S)
    finally:
        lab.close()
    return tarball


def add_tiny(lab, user, *formats):
    for format in formats:
        root = lab.root / f"root-{format}"
        make_tiny_root(root, Parts(lab.folder / "vm/packages"), format)
        lab.add(user, format, tiny_images.source(format, root, lab.work / format, 48 << 20))


def on_node(lab, node):
    lab.system.set_attributes([{"name": node}], {"attributes": {"seat": node}})
    return "-n", 1, "--attrs", f"seat={node}"


UNTIL_TOLD = "cat /etc/image; id -un; until [ -e /tmp/end ]; do sleep 1; done"
