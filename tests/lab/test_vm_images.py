"""Managed images in lab up --vm, where node01 has a BIOS and node02 has UEFI."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import tiny_images
from support.lab import PROGRAMS, Lab, eventually
from support.namespace import Namespace

from cobaltlike.host import ssh_folder
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.vm.guest import DISK_BYTES, disks
from cobaltlike.lab.vm.parts import BUSYBOX, DROPBEAR, LDLINUX, PXELINUX, Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root
from cobaltlike.ramdisk.build import build_ramdisk, default_cache

PATIENCE_S = 900
PACKAGES = default_cache().with_name("packages")
ANN, BOB = "daemon", "nobody"
NODES = ("node01", "node02")
MARK = "left-by-the-first-user"
#: The first, a middle and the last sector of a disk.
SECTORS = f"0 {DISK_BYTES // 1536} {DISK_BYTES // 512 - 1}"
FIRMWARE = "[ -e /sys/firmware/efi ] && echo uefi || echo bios"

pytestmark = [pytest.mark.real, pytest.mark.timeout(6 * PATIENCE_S)]


class GuestLab(Lab):
    """When the tests run as root, the lab has a network of its own, and runs as `owner`."""

    def __init__(self, owner=None):
        waits = ("build_timeout", "boot_timeout", "lost_after")
        settings = [f"--set=system.pools.default.{wait}={PATIENCE_S}" for wait in waits]
        super().__init__("--vm", *settings, nodes=2, boot_seconds=10, agent=True)
        self.work.chmod(0o1777)
        self._private = None if os.geteuid() else Namespace(own_pids=False)
        self._enter = self._as(owner)
        if self._private:  # Nothing can be downloaded in there.
            build_ramdisk(self.root / "ramdisk")
            shutil.copytree(default_cache(), self.root / "cache/cobaltlike/ramdisk", symlinks=True)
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
        argv = [*self._as(user), PROGRAMS / program, *map(str, arguments)]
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

    def marked_disks(self, node):
        return [has_mark(disk) for disk in disks(Folder(self.folder), node)]


@contextmanager
def being(name):
    before = os.geteuid()
    os.seteuid(before or pwd.getpwnam(name).pw_uid)
    try:
        yield
    finally:
        os.seteuid(before)


def has_mark(disk):
    """Reads all of a sparse file but its holes."""
    with disk.open("rb", buffering=0) as file, suppress(OSError):  # No data is left.
        while True:
            start = file.seek(file.tell(), os.SEEK_DATA)
            size = file.seek(start, os.SEEK_HOLE) - start
            if MARK.encode() in os.pread(file.fileno(), size, start):
                return True
    return False


@pytest.fixture
def guest_lab():
    labs = []

    def make(owner=None):
        labs.append(GuestLab(owner))
        labs[-1].start()
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


def add_tiny(lab, user, *formats):
    for format in formats:
        root = lab.root / f"root-{format}"
        make_tiny_root(root, Parts(lab.folder / "vm/packages"), format)
        lab.add(user, format, tiny_images.source(format, root, lab.work / format, 48 << 20))


def on_node(lab, node):
    lab.system.set_attributes([{"name": node}], {"attributes": {"seat": node}})
    return "-n", 1, "--attrs", f"seat={node}"


UNTIL_TOLD = "cat /etc/image; id -un; until [ -e /tmp/end ]; do sleep 1; done"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_second_user_finds_nothing_of_the_first(guest_lab):
    lab = guest_lab()
    add_tiny(lab, ANN, "tar")
    first = lab.qsub(ANN, "tar", UNTIL_TOLD, "-n", 2)
    add_tiny(lab, BOB, "filesystem", "qcow2")
    anns = lab.keys(ANN, first)
    formats = dict(zip(NODES, ("filesystem", "qcow2"), strict=True))
    later = {n: lab.qsub(BOB, formats[n], UNTIL_TOLD, *on_node(lab, n)) for n in NODES}
    assert [lab.ssh(anns, node, FIRMWARE) for node in NODES] == ["bios", "uefi"]
    write = f"for at in {SECTORS}; do echo {MARK} | dd of=/dev/vdb seek=$at; done"
    read = f"for at in {SECTORS}; do dd if=/dev/vdb skip=$at count=1; done; cat /mark"
    count = f"({read}) 2>/dev/null | tr -d '\\0' | grep -c {MARK}"
    for node in NODES:
        assert lab.ssh(anns, node, f"{write}; echo {MARK} >/mark; sync; {count}") == "4"
        assert lab.marked_disks(node) == [True, True]

    head, other = sorted(NODES, key=lab.job(first)["location"].index)
    lab.ssh(anns, other, "touch /tmp/before; (sleep 1; reboot -f) >/dev/null 2>&1 &")
    after = "[ -e /tmp/before ] || cat /etc/image /mark"
    eventually(lambda: lab.ssh(anns, other, after).split() == ["tar", MARK], PATIENCE_S)
    assert lab.story(other) == ["on", "agent", "agent"]
    lab.ssh(anns, head, "touch /tmp/end")
    assert lab.output(first) == ["tar", ANN]

    for node, jobid in later.items():
        bobs = lab.keys(BOB, jobid)
        assert (lab.ssh(bobs, node, count), lab.marked_disks(node)) == ("0", [False, False])
        with_anns_key = bobs | {"login_key": anns["login_key"]}
        for user in ("root", ANN, BOB):
            assert "Permission denied" in lab.ssh(with_anns_key, node, "true", user)
        lab.ssh(bobs, node, "touch /tmp/end")
        assert lab.output(jobid) == [formats[node], BOB]


@pytest.mark.slow
def test_the_other_formats_boot_and_entry_images_follow_them(guest_lab):
    lab = guest_lab(BOB)
    add_tiny(lab, BOB, "disk", "oci")
    for images in (("disk", "oci"), ("default", "experimental")):
        jobs = [
            lab.qsub(BOB, image, f"cat /etc/image; {FIRMWARE}", *on_node(lab, node))
            for image, node in zip(images, NODES, strict=True)
        ]
        assert list(map(lab.output, jobs)) == [[images[0], "bios"], [images[1], "uefi"]]


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    """A root tarball. COBALTLIKE_TEST_DEBIAN can name one that was built before."""
    if built := os.environ.get("COBALTLIKE_TEST_DEBIAN"):
        return Path(built)
    tarball, lab = tmp_path_factory.mktemp("debian") / "root.tar", Lab(tls=True)
    try:
        lab.start()
        build = ("cobaltlike", "images", "build", "debian", "built", "--output", tarball)
        lab.run(*build, timeout=2 * PATIENCE_S)
    finally:
        lab.close()
    return tarball


@pytest.mark.slow
@pytest.mark.parametrize("format", tiny_images.FORMATS)
def test_debian_runs_a_two_node_job_without_root(debian, guest_lab, format):
    lab = guest_lab(BOB)
    source = lab.work / "source"
    if format == "tar":
        shutil.copyfile(debian, source)
    else:
        (root := lab.root / "debian").mkdir()
        tiny_images.run("tar", "-xpf", debian, "-C", root, "--exclude=./dev/*")
        tiny_images.source(format, root, source, 1200 << 20)
    lab.add(BOB, "debian", source)
    body = ". /etc/os-release; echo $ID; sudo id -un; until [ -e /tmp/end ]; do sleep 1; done"
    jobid = lab.qsub(BOB, "debian", body, "-n", 2)
    keys = lab.keys(BOB, jobid)
    for node, firmware in zip(NODES, ("bios", "uefi"), strict=True):
        facts = lab.ssh(keys, node, f"uname -n; cat /proc/1/comm; {FIRMWARE}")
        assert facts.split() == [node, "systemd", firmware]
    lab.ssh(keys, min(NODES, key=lab.job(jobid)["location"].index), "touch /tmp/end")
    assert lab.output(jobid) == ["debian", "root"]
