"""Puts the ramdisk together: Debian's part, which is cached, then the agent and any firmware."""

import fcntl
import gzip
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import cobaltlike
from cobaltlike.drivers.boot import disk_loaders
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.ramdisk.base import Tree, cached_base

_PACKAGE = Path(cobaltlike.__file__).parent
_SOURCES = (
    "__init__.py",
    "agent/**/*.py",
    "parsing/__init__.py",
    "parsing/sizes.py",
    "parsing/text.py",
)


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cobaltlike/ramdisk")


def build_ramdisk(
    folder: Path,
    firmware: Path | None = None,
    cache: Path | None = None,
    say: Callable[[str], None] = lambda text: None,
) -> None:
    """Writes `vmlinuz`, `initrd` and the disk loaders into `folder`, each whole or not at all."""
    if platform.machine() != "x86_64":
        raise Fault("the ramdisk is for x86-64 nodes, and must be built on such a machine")
    if firmware and not firmware.is_dir():
        raise Fault(f"{firmware} is not a folder; --firmware takes one like /lib/firmware")
    cache = (cache or default_cache()).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("a") as lock, tempfile.TemporaryDirectory(dir=cache) as scratch:
            fcntl.flock(lock, fcntl.LOCK_EX)
            base = cached_base(cache, say)
            ours = _our_part(Tree(base / "root"), Path(scratch), firmware)
            # The kernel unpacks one archive after the other.
            replace_file(folder / "initrd", (base / "initrd").read_bytes() + ours)
            for name in ("vmlinuz", *disk_loaders.FILES.values()):
                replace_file(folder / name, (base / name).read_bytes())
    except OSError as error:
        raise Fault(f"cannot build the ramdisk: {error}") from None


def _our_part(base: Tree, root: Path, firmware: Path | None) -> bytes:
    for source in (file for pattern in _SOURCES for file in _PACKAGE.glob(pattern)):
        target = root / "agent/cobaltlike" / source.relative_to(_PACKAGE)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    base.compile(root / "agent")
    for name in ("init", "use-lease"):
        shutil.copyfile(_PACKAGE / f"ramdisk/{name}.sh", root / name)
        (root / name).chmod(0o755)
    if firmware:
        shutil.copytree(firmware, root / "lib/firmware")
    return gzip.compress(base.archive(root), 6, mtime=0)
