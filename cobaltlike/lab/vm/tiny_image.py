"""The smallest system that can be a managed image: a kernel, BusyBox and Dropbear."""

import gzip
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cobaltlike.lab.vm.images import MODULES, fill_base, put, script
from cobaltlike.lab.vm.parts import BUSYBOX, DROPBEAR, Parts
from cobaltlike.ramdisk.debian import output


def make_tiny_root(
    root: Path, parts: Parts, name: str = "tiny", modules: Sequence[str] = MODULES
) -> None:
    """Fills a new folder. It boots in a guest with virtio devices, and has `name` in /etc/image."""
    fill_base(root, parts)
    for path, file in {"bin/dropbear": parts.file(DROPBEAR), **parts.libraries(DROPBEAR)}.items():
        put(root / path, file.read_bytes(), 0o755)
    (root / "usr").symlink_to(".")
    put(root / "sbin/init", script("tiny-init"), 0o755)
    put(root / "bin/dhcp-lease", script("dhcp-lease"), 0o755)
    put(root / "etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
    put(root / "etc/group", b"root:x:0:\n")
    put(root / "etc/image", f"{name}\n".encode())
    kernel = parts.kernel()
    put(root / f"boot/vmlinuz-{kernel.module_folder.name}", kernel.image.read_bytes())
    put(root / f"boot/initrd.img-{kernel.module_folder.name}", _initrd(parts, modules))


def pack_root(root: Path, tarball: Path) -> None:
    """A plain tar file in which root owns everything, whoever made the folder."""
    with tarfile.open(tarball, "w") as archive:
        archive.add(root, ".", filter=_owned_by_root)


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    if member.isdir():
        member.mode = 0o755
    return member


def _initrd(parts: Parts, modules: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        fill_base(root, parts)
        put(root / "init", script("tiny-initramfs"), 0o755)
        for number, (name, code) in enumerate(parts.kernel().modules(modules).items()):
            put(root / f"modules/{number:02}-{name}.ko", code)
        names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
        cpio = (parts.file(BUSYBOX), "cpio", "-o", "-H", "newc")
        return gzip.compress(output(*cpio, cwd=root, feed=names.encode()), 6)
