"""Debian's packages and kernels, and running the programs that handle them."""

import lzma
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import natural_key, printable


def output(
    *argv: str | Path, cwd: Path | None = None, feed: bytes = b"", env: Mapping[str, str] = {}
) -> bytes:
    if not (program := which(str(argv[0]))):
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


def kernel_in(root: Path) -> Kernel | None:
    """The newest of Debian's. Other distributions name theirs differently."""
    for image in sorted(root.glob("boot/vmlinuz-*-amd64"), key=lambda f: natural_key(f.name))[::-1]:
        for lib in ("lib", "usr/lib"):
            modules = root / lib / "modules" / image.name.removeprefix("vmlinuz-")
            if modules.is_dir() and os.access(image, os.R_OK):
                return Kernel(image, modules)
    return None


def which(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def with_files(package: str) -> str:
    """A kernel's package only depends on the real one, whose name changes with each update."""
    if not package.startswith("linux-image-"):
        return package
    found = re.search(rb"Depends: (linux-image-\S+)", output("apt-cache", "depends", package))
    return found[1].decode() if found else package
