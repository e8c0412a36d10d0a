"""The part of the ramdisk that comes from Debian: the kernel, its modules, Python and tools."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path

from cobaltlike.agent import libdeflate
from cobaltlike.faults import Fault
from cobaltlike.ramdisk import grub
from cobaltlike.ramdisk.debian import Kernel, kernel_in, output, with_files
from cobaltlike.ramdisk.modules import MODULES

_KERNEL = "linux-image-amd64"
_TOOLS = ("busybox-static", "e2fsprogs", "kmod", "libdeflate0", "tar", "zstd")
_PYTHON = ("python3-minimal", "libpython3-stdlib")
_WANTED = re.compile(r"lib(?!perl|gdbm)\S+|zlib1g|python3\.\d+-minimal")
_NOT_DEPENDS = ("recommends", "suggests", "conflicts", "breaks", "replaces", "enhances")
_LOADER = "ld-linux-x86-64.so.2"
_LOADED_LATER = ("libgcc_s.so.1", libdeflate.LIBRARY)  # The first, when a thread ends.
_LIBRARY_FOLDERS = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
_UNUSED_PYTHON = (
    *("test", "unittest", "lib2to3", "pydoc_data", "distutils", "asyncio", "xml", "xmlrpc"),
    *("multiprocessing", "sqlite3", "curses", "dbm", "sitecustomize.py", "_sysconfigdata*"),
    *("_sqlite3.*", "_curses*", "_dbm.*", "readline.*", "nis.*", "_test*", "_crypt.*"),
)


class Tree:
    """A folder with Debian's programs, which run there with its own libraries."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def find(self, name: str) -> Path:
        for folder in ("bin", "sbin", "usr/bin", "usr/sbin", *_LIBRARY_FOLDERS):
            if (file := self.path / folder / name).exists():
                return file
        raise Fault(f"Debian's packages have no {name}; the ramdisk needs Debian 12 or later")

    def run(self, *argv: str | Path, env: dict[str, str] | None = None) -> bytes:
        folders = ":".join(str(self.path / folder) for folder in _LIBRARY_FOLDERS)
        loader = (self.find(_LOADER), "--inhibit-cache", "--library-path", folders)
        return output(*loader, *argv, env=env or {})

    def libraries(self, program: Path) -> dict[str, Path]:
        found = re.findall(r"(?m)^\s*(\S+) => (/.*) \(0x", self.run("--list", program).decode())
        libraries = {Path(name).name: Path(path) for name, path in found}
        for name, path in libraries.items():
            if not path.is_relative_to(self.path):
                raise Fault(f"{program.name} needs {name}, which none of its packages has")
        return libraries

    def compile(self, folder: Path) -> None:
        """Replaces Python's source files with byte code, which is specific to its version."""
        options = ("-S", "-B", "-P", "-m", "compileall", "-q", "-b", "-s", folder, folder)
        env = {"PYTHONHOME": str(self.path), "PYTHONPATH": ""}
        self.run(self.find("python3"), *options, env=env)
        for source in folder.rglob("*.py"):
            source.unlink()

    def archive(self, root: Path) -> bytes:
        """A folder as the kernel unpacks it, with everything owned by root."""
        paths = sorted(root.rglob("*"))
        names = b"".join(bytes(path.relative_to(root)) + b"\n" for path in paths)
        cpio = ("cpio", "-o", "-H", "newc", "-R", "0:0")
        return output(self.find("busybox"), *cpio, cwd=root, feed=names)


def cached_base(cache: Path, say: Callable[[str], None]) -> Path:
    """A folder with `vmlinuz`, `initrd`, the disk loaders and `root`. It follows the packages."""
    packages = _packages()
    with tempfile.TemporaryDirectory(dir=cache, prefix="base-") as name:
        scratch = Path(name)
        listing = _apt("apt-get", "download", "--print-uris", *packages, cwd=scratch)
        versions = sorted(line.partition(" ")[2] for line in listing.splitlines())
        sources = [(files(__package__) / name).read_bytes() for name in ("base.py", "grub.py")]
        recipe = (versions, MODULES, sources)
        base = cache / f"base-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
        if not base.exists():
            say(f"downloading and unpacking {len(packages)} packages")
            _make(_unpacked(packages, scratch), scratch / "made")
            (scratch / "made").rename(base)
    for older in set(cache.glob("base-*")) - {base}:
        if re.fullmatch(r"base-[0-9a-f]{16}", older.name):
            shutil.rmtree(older)
    return base


def _packages() -> list[str]:
    options = [f"--no-{kind}" for kind in _NOT_DEPENDS]
    listing = _apt(
        "apt-cache", "depends", "--recurse", *options, *_TOOLS, *_PYTHON, *grub.LIBRARIES
    )
    libraries = filter(_WANTED.fullmatch, listing.splitlines())
    return sorted({with_files(_KERNEL), *_TOOLS, *grub.PACKAGES, *libraries})


def _apt(*argv: str, cwd: Path | None = None) -> str:
    try:
        return output(*argv, cwd=cwd).decode()
    except Fault as fault:
        raise Fault(f"cannot get Debian's packages ({fault}): try apt update") from None


def _unpacked(packages: list[str], scratch: Path) -> Tree:
    _apt("apt-get", "download", *packages, cwd=scratch)
    tree = Tree(scratch / "packages")
    tree.path.mkdir()
    for archive in sorted(scratch.glob("*.deb")):
        output("dpkg-deb", "--extract", archive, tree.path)
    return tree


def _make(packages: Tree, made: Path) -> None:
    root = made / "root"
    for name in ("bin", "dev", "etc", "lib64", "mnt", "proc", "run", "sys", _LIBRARY_FOLDERS[0]):
        (root / name).mkdir(parents=True)
    (root / "usr").symlink_to(".")
    (root / "sbin").symlink_to("bin")
    if not (kernel := kernel_in(packages.path)):
        raise Fault(f"{_KERNEL} holds no kernel; the ramdisk is built from Debian's packages")
    shutil.copyfile(kernel.image, made / "vmlinuz")
    with ThreadPoolExecutor(1) as pool:
        modules = pool.submit(_add_modules, packages, kernel, root)
        _add_programs(packages, root)
        mkimage = partial(packages.run, packages.find("grub-mkimage"))
        grub.make_disk_loaders(packages.path, mkimage, made)
        modules.result()
    archive = made / "initrd.cpio"
    archive.write_bytes(packages.archive(root))
    packages.run(packages.find("zstd"), "-q", "-9", "-T0", "--rm", archive, "-o", made / "initrd")
    shutil.rmtree(root / "lib/modules")  # The rest is kept, to compile and pack the agent.


def _add_programs(packages: Tree, root: Path) -> None:
    python = min(packages.path.glob("usr/bin/python3.*[0-9]"))
    library = root / "lib" / python.name
    unused = shutil.ignore_patterns(*_UNUSED_PYTHON)
    shutil.copytree(packages.path / "usr/lib" / python.name, library, ignore=unused)
    programs = {name: packages.find(name) for name in ("kmod", "mke2fs", "tar")}
    programs["python3"] = python
    libraries = {name: packages.find(name) for name in (_LOADER, *_LOADED_LATER)}
    for program in (*programs.values(), *library.glob("lib-dynload/*.so")):
        libraries |= packages.libraries(program)
    for name, file in libraries.items():
        shutil.copy(file, root / _LIBRARY_FOLDERS[0] / name)
    (root / "lib64" / _LOADER).symlink_to(f"../{_LIBRARY_FOLDERS[0]}/{_LOADER}")
    busybox = packages.find("busybox")
    for name, file in (programs | {"busybox": busybox}).items():
        shutil.copy(file, root / "bin" / name)
    (root / "bin/modprobe").symlink_to("kmod")
    for applet in output(busybox, "--list").decode().split():
        if not (root / "bin" / applet).exists():
            (root / "bin" / applet).symlink_to("busybox")
    shutil.copy(packages.path / "etc/mke2fs.conf", root / "etc")
    Tree(root).compile(library)


def _add_modules(packages: Tree, kernel: Kernel, root: Path) -> None:
    folder = root / "lib/modules" / kernel.module_folder.name
    folder.mkdir(parents=True)
    for name, code in kernel.modules(MODULES).items():
        (folder / f"{name}.ko").write_bytes(code)
    for file in kernel.module_folder.glob("modules.*"):
        shutil.copy(file, folder)
    packages.run("--argv0", "depmod", packages.find("kmod"), "-b", root, folder.name)
