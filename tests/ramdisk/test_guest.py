"""The ramdisk in a QEMU guest. A boot is costly, so one goes through everything."""

import hashlib
import io
import re
import subprocess
import tarfile

import pytest
from support.agent_head import packed
from support.lab import eventually

from cobaltlike.agent.protocol import Access, Action
from cobaltlike.lab.vm.parts import Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root, pack_root
from cobaltlike.ramdisk.build import default_cache
from cobaltlike.ramdisk.debian import output

MIB = 1 << 20
PATIENCE_S = 600
SECRET = b"left by the last user. ".ljust(512)


@pytest.fixture
def guest(tmp_path, start_guest):
    """The large disk ignores discards."""
    (tmp_path / "firmware").mkdir()
    (tmp_path / "firmware/nic.bin").write_text("our firmware\n")
    disks = []
    for name, size, discard in (("large", 80, "ignore"), ("small", 64, "unmap")):
        (tmp_path / name).write_bytes(SECRET * (size * 2048))
        disks += ["-drive", f"if=none,id={name},format=raw,file={name},discard={discard}"]
    return start_guest(
        *disks,
        *("-device", "virtio-blk-pci,drive=small,serial=small", "-device", "ahci,id=sata"),
        *("-device", "ide-hd,drive=large,serial=large,bus=sata.0", "-device", "ide-cd,bus=sata.1"),
        firmware=tmp_path / "firmware",
    )


def file_system(folder, label, files):
    for name, text in files.items():
        (folder / label / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / label / name).write_text(text)
    image = folder / f"{label}.ext4"
    output("mke2fs", "-q", "-t", "ext4", "-L", label, "-d", folder / label, image, "8M")
    return image.read_bytes()


def size_of_ext4(disk, offset):
    """Also checks that it is sound."""
    output("e2fsck", "-fn", f"{disk}?offset={offset}")
    facts = output("dumpe2fs", "-h", f"{disk}?offset={offset}").decode()
    count, size = (int(re.search(rf"Block {what}: +(\d+)", facts)[1]) for what in ("count", "size"))
    return count * size


def tiny_tarball(folder):
    make_tiny_root(folder / "tiny", Parts(default_cache().with_name("packages")))
    pack_root(folder / "tiny", folder / "tiny.tar")
    owned, device = tarfile.TarInfo("owned"), tarfile.TarInfo("device")
    owned.uid, owned.gid, owned.pax_headers = 12, 34, {"SCHILY.xattr.user.colour": "blue"}
    device.type, device.devmajor, device.devminor = tarfile.CHRTYPE, 1, 3
    with tarfile.open(folder / "tiny.tar", "a") as archive:
        archive.addfile(owned, io.BytesIO())
        archive.addfile(device)
    return (folder / "tiny.tar").read_bytes()


@pytest.mark.real
@pytest.mark.timeout(3 * PATIENCE_S)
def test_guest_is_erased_written_and_started(tmp_path, head, guest, ssh_port):
    small, large = tmp_path / "small", tmp_path / "large"
    for key in ("host", "login", "other"):
        output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key)

    def text(name):
        return (tmp_path / name).read_text(errors="replace")

    def do(action, **fields):
        report = head.do(action, **fields)
        assert report["progress"] == "done", report
        return report["detail"]

    def configure(user, key):
        keys = ((text(f"{key}.pub"),), text("host"), text("host.pub"))
        do(Action.CONFIGURE, access=Access("node07", user, 4321, *keys, "run-1"))

    def type_in(line):
        guest.stdin.write(f"{line}\n".encode())
        guest.stdin.flush()

    tiny = head.offer(packed(tiny_tarball(tmp_path), MIB), "tar")
    hardware = head.until(lambda: head.reports)[0]["hardware"]
    assert {d["serial"]: d["size"] // MIB for d in hardware["disks"]} == {"small": 64, "large": 80}
    assert re.fullmatch(r"pci-\S+-ata-1\.0", hardware["disks"][0]["path"])
    assert head.reports[0]["macs"] == ["52:54:00:00:00:07"]
    assert hardware["cores"] == 1 and 500 * MIB < hardware["memory"] <= 512 * MIB
    type_in("cat /lib/firmware/nic.bin")
    eventually(lambda: "our firmware" in text("console"), PATIENCE_S)

    assert re.fullmatch(r"erased sda by .*zero.*, vda by discard", do(Action.ERASE))
    assert not small.read_bytes().strip(b"\0") and not large.read_bytes().strip(b"\0")

    root = file_system(tmp_path, "system", {"etc/fstab": "LABEL=boot /boot ext4\n", "boot/x": ""})
    source = head.offer(packed(root), "filesystem")
    do(Action.WRITE, source=source, disk="serial=large", is_erased=True)
    assert size_of_ext4(large, MIB) > 70 * MIB
    assert "has no kernel" in head.do(Action.START, disk="serial=large")["detail"]

    boot = file_system(tmp_path, "boot", {"vmlinuz-9": "text", "vmlinuz-10": "text"})
    (tmp_path / "whole").write_bytes(bytes(MIB) + boot + root + bytes(MIB))
    output("sfdisk", tmp_path / "whole", feed=b"label: gpt\n2048,8M\n,8M\n")
    source = head.offer(packed((tmp_path / "whole").read_bytes()), "disk")
    do(Action.WRITE, source=source, disk="serial=large")
    assert size_of_ext4(large, 9 * MIB) > 60 * MIB
    before = hashlib.sha256(large.read_bytes()).digest()
    report = head.do(Action.START, disk="serial=large")
    assert report["blame"] == "image" and "vmlinuz-10 is not a Linux kernel" in report["detail"]
    assert hashlib.sha256(large.read_bytes()).digest() == before

    report = head.do(Action.WRITE, source=head.offer(packed(b"no archive" * 999), "tar"))
    assert report["blame"] == "image" and "archive is damaged" in report["detail"]

    head.downloads.clear()
    head.mishaps.append(("stall", 8 * MIB))
    task = head.give(Action.WRITE, source=tiny, is_erased=True)
    head.until(lambda: head.downloads)
    type_in("kill -9 $(pidof python3)")
    assert head.report(task, "done", "failed")["detail"] == "wrote the image to vda"
    assert "is started again" in text("console")
    assert len({report["token"] for report in head.reports}) == 1
    assert b"blue" in output("debugfs", "-R", "ea_list /owned", f"{small}?offset={MIB}")

    configure("eve", "other")
    configure("ada", "login")
    head.give(Action.START, options="quiet answer=42")
    eventually(lambda: "Not backgrounding" in text("console"), PATIENCE_S)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{ssh_port} {text('host.pub')}")

    def ssh(user, key, command):
        settings = ["StrictHostKeyChecking=yes", f"UserKnownHostsFile={tmp_path}/known"]
        settings += [
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
            f"Port={ssh_port}",
        ]
        argv = ["ssh", "-F", "none", "-i", tmp_path / key, *(f"-o{each}" for each in settings)]
        done = subprocess.run([*argv, f"{user}@127.0.0.1", command], capture_output=True, text=True)
        return done.stdout or done.stderr

    assert ssh("ada", "login", "id -un; id -u; hostname").split() == ["ada", "4321", "node07"]
    facts = ssh("root", "login", "stat -c '%u:%g %F' /owned /device; cat /proc/cmdline")
    assert "12:34 regular" in facts and "0:0 character" in facts
    assert facts.endswith("console=ttyS0 quiet answer=42\n")
    for user in ("root", "eve"):
        assert "Permission denied" in ssh(user, "other", "true")
