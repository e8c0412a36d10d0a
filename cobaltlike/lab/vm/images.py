"""Makes what guests fetch by TFTP: the loaders, the agent's ramdisk, and the entry images."""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from cobaltlike.config.settings import load_settings
from cobaltlike.faults import Fault
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.vm.parts import BUSYBOX, DROPBEAR, LDLINUX, PXELINUX, Parts
from cobaltlike.lab.vm.uefi import has_grub, install_grub
from cobaltlike.ramdisk.build import build_ramdisk
from cobaltlike.ramdisk.debian import Kernel, output

DISK_MIB = 64

MODULES = ("virtio_pci", "virtio_net", "virtio_blk", "crc32c_generic", "ext4")
_FOLDERS = ("bin", "dev", "etc", "proc", "sys", "tmp")


def make_images(folder: Folder, images: Mapping[str, str]) -> None:
    """Made anew at each start, so that they follow upgrades; only the downloads are kept."""
    parts = Parts(folder.vm / "packages")
    served = folder.tftp / "vm"
    kernel = parts.kernel()
    for path in (folder.vm, served):
        path.mkdir(parents=True, exist_ok=True)
    is_new = not folder.settings.exists()
    if is_new or has_grub(load_settings(folder.settings).system):
        install_grub(folder, images)
    try:
        build_ramdisk(folder.tftp / "agent")
    except Fault as fault:
        if is_new:
            raise
        # A lab that has worked must also start where Debian's packages are out of reach.
        print(f"the agent's ramdisk is left as it was: {fault}", file=sys.stderr)
    if not folder.ssh_key.exists():
        output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", folder.ssh_key)
    for part in (PXELINUX, LDLINUX):
        shutil.copyfile(parts.file(part), folder.tftp / Path(part.path).name)
    shutil.copyfile(kernel.image, served / "vmlinuz")
    with tempfile.TemporaryDirectory(dir=folder.vm) as scratch:
        (served / "initrd").write_bytes(_initramfs(Path(scratch, "initramfs"), parts, kernel))
        root = Path(scratch, "disk")
        _fill_disk(root, parts, folder.ssh_key.with_suffix(".pub"))
        for image in images:
            put(root / "etc/image", f"{image}\n".encode())
            (served / f"{image}.gz").write_bytes(_disk(root, Path(scratch, f"{image}.img")))


def _initramfs(root: Path, parts: Parts, kernel: Kernel) -> bytes:
    fill_base(root, parts)
    put(root / "init", script("initramfs"), 0o755)
    put(root / "bin/dhcp-lease", script("dhcp-lease"), 0o755)
    put(root / "bin/node-done-building", script("node-done-building"), 0o755)
    for number, (name, code) in enumerate(kernel.modules(MODULES).items()):
        put(root / f"modules/{number:02}-{name}.ko", code)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    archive = output(parts.file(BUSYBOX), "cpio", "-o", "-H", "newc", cwd=root, feed=names.encode())
    return gzip.compress(archive, 6)


def _fill_disk(root: Path, parts: Parts, public_key: Path) -> None:
    fill_base(root, parts)
    for name, file in {"bin/dropbear": parts.file(DROPBEAR), **parts.libraries(DROPBEAR)}.items():
        put(root / name, file.read_bytes(), 0o755)
    (root / "usr").symlink_to(".")  # For #!/usr/bin/env.
    put(root / "init", script("init"), 0o755)
    put(root / "etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
    put(root / "etc/group", b"root:x:0:\n")
    put(root / "root/.ssh/authorized_keys", public_key.read_bytes())


def fill_base(root: Path, parts: Parts) -> None:
    for name in _FOLDERS:
        (root / name).mkdir(parents=True)
    busybox = parts.file(BUSYBOX)
    for name, file in {"bin/busybox": busybox, **parts.libraries(BUSYBOX)}.items():
        put(root / name, file.read_bytes(), 0o755)
    for applet in set(output(busybox, "--list").decode().split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def _disk(root: Path, file: Path) -> bytes:
    output("mke2fs", "-q", "-t", "ext2", "-d", root, file, f"{DISK_MIB}M")
    return gzip.compress(file.read_bytes(), 3)


def script(name: str) -> bytes:
    return (files(__package__) / f"{name}.sh").read_bytes()


def put(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
