"""The programs and files that guests are made of, from Debian's packages."""

import platform
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from cobaltlike.faults import Fault
from cobaltlike.lab.vm import vde
from cobaltlike.ramdisk.debian import Kernel, kernel_in, output, which, with_files

QEMU = "qemu-system-x86_64"

_PROGRAMS = {QEMU: "qemu-system-x86", "mke2fs": "e2fsprogs", "ssh": "openssh-client"}
_BOOT_ROM = Path("/usr/lib/ipxe/qemu/efi-virtio.rom")
_KERNEL_PACKAGE = "linux-image-cloud-amd64"
_ROOT = Path("/")


class Part(NamedTuple):
    """A file, and the packages that bring it and its libraries. The first has the file."""

    path: str
    packages: tuple[str, ...]


BUSYBOX = Part("bin/busybox", ("busybox-static",))
DROPBEAR = Part("usr/sbin/dropbear", ("dropbear-bin", "libtomcrypt1", "libtommath1"))
PXELINUX = Part("usr/lib/PXELINUX/pxelinux.0", ("pxelinux",))
LDLINUX = Part("usr/lib/syslinux/modules/bios/ldlinux.c32", ("syslinux-common",))


def check_host(has_switch: bool) -> None:
    if platform.machine() != "x86_64":
        raise Fault("--vm needs an x86-64 machine, since the guests run this machine's programs")
    programs = _PROGRAMS | ({vde.PROGRAM: "vde-switch"} if has_switch else {})
    missing = {name: package for name, package in programs.items() if not which(name)}
    if not _BOOT_ROM.exists():
        missing["QEMU's boot ROMs"] = "ipxe-qemu"
    if missing:
        raise Fault(f"--vm needs {', '.join(missing)}: apt install {' '.join(missing.values())}")


class Parts:
    """Finds the files that guests need. What is not installed is downloaded into `cache`, once."""

    def __init__(self, cache: Path, installed: Path = _ROOT) -> None:
        self._cache = cache
        self._installed = installed

    def file(self, part: Part) -> Path:
        return self._find(part)[1]

    def libraries(self, part: Part) -> dict[str, Path]:
        """The shared libraries of a program, by the path at which a guest looks for them."""
        root, program = self._find(part)
        folders = ":".join(str(root / lib / "x86_64-linux-gnu") for lib in ("usr/lib", "lib"))
        if b"/ld-linux" not in program.read_bytes()[:4096]:
            return {}  # It is linked statically.
        listing = output("ldd", program, env={"LD_LIBRARY_PATH": folders}).decode()
        if missing := re.search(r"(\S+) => not found", listing):
            raise Fault(f"{program} lacks {missing[1]}: apt install {part.packages[0]}")
        found = re.findall(r"^\s*(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE)
        return {f"lib/{name}" if name else path[1:]: Path(path) for name, path in found}

    def kernel(self) -> Kernel:
        unpacked = self._cache / _KERNEL_PACKAGE
        kernel = kernel_in(unpacked) or kernel_in(self._installed)
        if not kernel:
            self._download(_KERNEL_PACKAGE)
        kernel = kernel or kernel_in(unpacked)
        if not kernel:
            raise Fault(f"{unpacked} holds no kernel; remove it, and start the lab again")
        return kernel

    def _find(self, part: Part) -> tuple[Path, Path]:
        """The root under which it lies, and the file."""
        unpacked = self._cache / part.packages[0]
        if not (self._installed / part.path).exists() and not unpacked.exists():
            self._download(*part.packages)
        for root in (self._installed, unpacked):
            for file in (root / part.path, root / "usr" / part.path):
                if file.exists():
                    return root, file
        raise Fault(f"{unpacked} has no {part.path}; remove it, and start the lab again")

    def _download(self, *packages: str) -> None:
        self._cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._cache) as scratch:
            try:
                output("apt-get", "download", *map(with_files, packages), cwd=Path(scratch))
            except Fault as fault:
                raise Fault(
                    f"cannot download {packages[0]} ({fault}): "
                    f"try apt update, or apt install {packages[0]}"
                ) from None
            for archive in sorted(Path(scratch).glob("*.deb")):
                output("dpkg-deb", "--extract", archive, Path(scratch, "root"))
            Path(scratch, "root").rename(self._cache / packages[0])
