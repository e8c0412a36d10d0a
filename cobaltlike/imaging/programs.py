"""Finds and runs the programs that some sources need."""

import os
import shutil
import subprocess
from pathlib import Path

from cobaltlike.faults import Fault
from cobaltlike.imaging.scratch import raise_if_full
from cobaltlike.parsing.text import shortened

_PACKAGES = {
    "qemu-img": "qemu-utils",
    "debugfs": "e2fsprogs",
    "apt-get": "apt",
    "apt-config": "apt",
}


def search_path() -> str:
    """The user's, with the folders in which Debian keeps debugfs and chroot."""
    return f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def find(name: str) -> str:
    if not (path := shutil.which(name, path=search_path())):
        package = _PACKAGES.get(name, name)
        raise Fault(f"this needs {name}, which is not installed (Debian: {package})")
    return path


def run(name: str, *arguments: str | Path, cwd: Path | None = None) -> str:
    """What the program prints. If it fails, the fault has its last words."""
    done = subprocess.run(
        [find(name), *arguments],
        cwd=cwd,
        env={**os.environ, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise_if_full(done.stderr)
        raise Fault(f"{name} failed: {last_line(done.stderr) or f'status {done.returncode}'}")
    return done.stdout


def last_line(text: str) -> str:
    return shortened(text.strip().rpartition("\n")[2].strip(), 500)
