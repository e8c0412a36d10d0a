"""Roots in xfs and btrfs on NVMe disks, written by the ramdisk and started in both ways."""

import re

import pytest
from support.agent_head import packed
from support.lab import eventually
from support.netboot_guest import CONSOLE, MAC, command_line, install_loader

from cobaltlike.agent.protocol import Access, Action, script_name
from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.lab.vm.images import MODULES
from cobaltlike.lab.vm.parts import Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root
from cobaltlike.model.deploys import DiskBoot
from cobaltlike.ramdisk.build import default_cache
from cobaltlike.ramdisk.debian import output

MIB = 1 << 20
PATIENCE_S = 600
SIZES = {"xfs": 300 * MIB, "btrfs": 128 * MIB}
#: mkfs.btrfs cannot make a subvolume, so the guest moves the root into one.
INTO_SUBVOLUME = """
device=$(dirname "$(grep -l btrfs /sys/block/*/device/serial)"); device=${device%/*}
mount -t btrfs "/dev/${device##*/}p1" /mnt && cd /mnt
python3 -Sc 'import fcntl, os; fcntl.ioctl(os.open(".", 0), 0x5000940E, bytearray(8) + b"@" + bytes(4087))'
mv [a-z]* @ && cd / && umount /mnt && echo has "moved"
"""  # noqa: E501


def prototype(folder):
    """The lines by which mkfs.xfs fills a folder."""
    for path in folder.iterdir():
        if path.is_symlink():
            yield f"{path.name} l--777 0 0 {path.readlink()}"
        elif path.is_dir():
            yield from (f"{path.name} d--755 0 0", *prototype(path), "$")
        else:
            yield f"{path.name} ---755 0 0 {path}"


def whole_disk(kind, root, folder):
    with (file := folder / f"{kind}.part").open("wb") as partition:
        partition.truncate(SIZES[kind])
    if kind == "xfs":
        (folder / "proto").write_text(
            "\n".join(["-", "0 0", "d--755 0 0", *prototype(root), "$\n"])
        )
        output("mkfs.xfs", "-q", "-p", folder / "proto", file)
    else:
        output("mkfs.btrfs", "-q", "--mixed", "--rootdir", root, file)
    (whole := folder / "whole").write_bytes(bytes(MIB) + file.read_bytes() + bytes(MIB))
    output("sfdisk", whole, feed=f"label: gpt\n2048,{SIZES[kind] // 512}\n".encode())
    return packed(whole.read_bytes())


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.timeout(5 * PATIENCE_S)
def test_xfs_and_btrfs_on_nvme(tmp_path, head, start_guest, program):
    def drive(kind):
        device = f"nvme,drive={kind},serial={kind}"
        return (
            "-drive",
            f"if=none,id={kind},format=raw,file={kind},discard=unmap",
            "-device",
            device,
        )

    def do(action, **fields):
        report = head.do(action, **fields)
        assert report["progress"] == "done", report
        return report

    def console():
        return (tmp_path / "console").read_text(errors="replace")

    for kind, size in SIZES.items():
        program(f"mkfs.{kind}")
        with (tmp_path / kind).open("wb") as disk:
            disk.truncate(size + 16 * MIB)
    guest = start_guest(*drive("xfs"), *drive("btrfs"))
    parts = Parts(default_cache().with_name("packages"))
    make_tiny_root(root := tmp_path / "root", parts, modules=(*MODULES, *SIZES))
    output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    key, public = ((tmp_path / name).read_text() for name in ("key", "key.pub"))

    first = head.until(lambda: head.reports)[0]
    assert all(re.fullmatch(r"pci-\S+-nvme-1", disk["path"]) for disk in first["hardware"]["disks"])
    assert re.fullmatch(
        r"erased nvme\dn1 by discard", do(Action.ERASE, keep=("serial=xfs",))["detail"]
    )
    for kind in SIZES:
        source = head.offer(whole_disk(kind, root, tmp_path), "disk")
        # A write spoils the image that the last one has left, unless that disk is kept.
        where = {"disk": f"serial={kind}", "keep": ("serial=xfs",) if kind == "btrfs" else ()}
        written = do(Action.WRITE, source=source, is_erased=True, **where)["disk"]
        if kind == "btrfs":
            guest.stdin.write(INTO_SUBVOLUME.encode())
            guest.stdin.flush()
            eventually(lambda: "has moved" in console(), PATIENCE_S)
        access = Access(kind, "ada", 4321, (public,), key, public, "run-1")
        do(Action.CONFIGURE, written=written, access=access)
        do(Action.SET_UP_REBOOT, written=written, options=f"{CONSOLE} on={kind}")
    head.give(Action.START, written=written)
    eventually(lambda: "lab: running tiny" in console(), PATIENCE_S)
    guest.kill()
    guest.wait()

    folder = install_loader(tmp_path, "pxelinux", "bios", parts, program)
    boot = DiskBoot(script_name(first["token"]), "bios", "agent", 0)
    Pxelinux(Pxelinux.Settings(folder), None).select_disk(MAC, boot)
    for kind, flags in (("xfs", ""), ("btrfs", " rootflags=subvol=@")):
        line = command_line(tmp_path, "bios", program, *drive(kind))
        assert re.search(rf" root=UUID=\S+ rw rootwait{flags} console=ttyS0 \S+ on={kind}$", line)
