"""Makes what guests fetch by TFTP: the loader, a kernel, an initramfs and each image's disk."""

import gzip
import shutil
import tempfile
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from cobaltlike.lab.layout import Folder
from cobaltlike.lab.vm.parts import BUSYBOX, DROPBEAR, LDLINUX, PXELINUX, Parts
from cobaltlike.ramdisk.debian import Kernel, output

DISK_MIB = 64

MODULES = ("virtio_pci", "virtio_net", "virtio_blk", "crc32c_generic", "ext4")
_FOLDERS = ("bin", "dev", "etc", "proc", "sys", "tmp")


def make_images(folder: Folder, images: Iterable[str]) -> None:
    """Made anew at each start, so that they follow upgrades; only the downloads are kept."""
    parts = Parts(folder.vm / "packages")
    served = folder.tftp / "vm"
    kernel = parts.kernel()
    for path in (folder.vm, served):
        path.mkdir(parents=True, exist_ok=True)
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
