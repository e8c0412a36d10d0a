"""The programs and files that guests are made of, from Debian's packages."""

import lzma
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import natural_key, printable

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


def check_host() -> None:
    if platform.machine() != "x86_64":
        raise Fault("--vm needs an x86-64 machine, since the guests run this machine's programs")
    missing = {name: package for name, package in _PROGRAMS.items() if not _which(name)}
    if not _BOOT_ROM.exists():
        missing["QEMU's boot ROMs"] = "ipxe-qemu"
    if missing:
        raise Fault(f"--vm needs {', '.join(missing)}: apt install {' '.join(missing.values())}")


def output(
    *argv: str | Path, cwd: Path | None = None, feed: bytes = b"", env: Mapping[str, str] = {}
) -> bytes:
    if not (program := _which(str(argv[0]))):
        raise Fault(f"{argv[0]} is not installed")
    done = subprocess.run(
        [program, *argv[1:]],
        cwd=cwd,
        input=feed,
        env={**os.environ, "LC_ALL": "C", **env},
        capture_output=True,
    )
    if done.returncode:
        words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Fault(f"{argv[0]} failed: {printable(words) or done.returncode}")
    return done.stdout


class Kernel(NamedTuple):
    """A kernel image, and the folder of its modules."""

    image: Path
    module_folder: Path

    def modules(self, names: Iterable[str]) -> dict[str, bytes]:
        """These and what they need, in an order that loads. One with no file is built in."""
        files = {
            file.name.partition(".")[0].replace("-", "_"): file
            for file in self.module_folder.rglob("*.ko*")
        }
        loaded: dict[str, bytes] = {}

        def add(name: str) -> None:
            if name not in loaded and (file := files.get(name)):
                code = file.read_bytes()
                code = lzma.decompress(code) if file.suffix == ".xz" else code
                if needs := re.search(rb"\0depends=([\w,-]*)", code):
                    for need in needs[1].decode().split(","):
                        add(need.replace("-", "_"))
                loaded[name] = code

        for name in names:
            add(name)
        return loaded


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
        kernel = _kernel_in(unpacked) or _kernel_in(self._installed)
        if not kernel:
            self._download(_KERNEL_PACKAGE)
        kernel = kernel or _kernel_in(unpacked)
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
                output("apt-get", "download", *map(_with_files, packages), cwd=Path(scratch))
            except Fault as fault:
                raise Fault(
                    f"cannot download {packages[0]} ({fault}): "
                    f"try apt update, or apt install {packages[0]}"
                ) from None
            for archive in sorted(Path(scratch).glob("*.deb")):
                output("dpkg-deb", "--extract", archive, Path(scratch, "root"))
            Path(scratch, "root").rename(self._cache / packages[0])


def _with_files(package: str) -> str:
    """The kernel's package only depends on the real one, whose name changes with each update."""
    if package != _KERNEL_PACKAGE:
        return package
    found = re.search(rb"Depends: (linux-image-\S+)", output("apt-cache", "depends", package))
    return found[1].decode() if found else package


def _kernel_in(root: Path) -> Kernel | None:
    """The newest of Debian's. Other distributions name theirs differently."""
    for image in sorted(root.glob("boot/vmlinuz-*-amd64"), key=lambda f: natural_key(f.name))[::-1]:
        for lib in ("lib", "usr/lib"):
            modules = root / lib / "modules" / image.name.removeprefix("vmlinuz-")
            if modules.is_dir() and os.access(image, os.R_OK):
                return Kernel(image, modules)
    return None


def _which(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
