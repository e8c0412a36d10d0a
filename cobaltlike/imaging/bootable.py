"""Looks in an image's files for what it needs to boot."""

import stat
from collections.abc import Mapping, Sequence
from typing import Protocol

from cobaltlike.imaging import limits
from cobaltlike.imaging.limits import BadImage

_INITS = ("sbin/init", "init", "lib/systemd/systemd", "usr/lib/systemd/systemd")
_SSHDS = [
    f"{folder}/{name}"
    for name in ("sshd", "dropbear")
    for folder in ("usr/sbin", "sbin", "usr/bin", "bin", "usr/local/sbin")
]
_NO_KERNEL = "it has no kernel: there is no /boot/vmlinuz* or /vmlinuz with anything in it"
_NO_INIT = "it has no init: neither /sbin/init, /init nor systemd leads to a file in the image"


class File(Protocol):
    """A file of any kind, in a tarball or a file system."""

    @property
    def kind(self) -> int:
        """One of stat's S_IF constants."""

    @property
    def size(self) -> int: ...

    @property
    def target(self) -> str:
        """Of a symbolic link."""

    @property
    def children(self) -> Mapping[str, "File"]:
        """Empty for all but a folder."""


def check(roots: Sequence[File], is_container: bool = False) -> list[str]:
    """Refuse what could never boot, and return warnings. `roots` are the image's file systems."""
    systems = [root for root in roots if any(_has_file(root, path) for path in _INITS)]
    others = [root for root in roots if root not in systems]
    # A separate /boot partition has its kernels at the top.
    if not (any(map(_has_kernel, roots)) or any(_has_kernel_in(root, "") for root in others)):
        if is_container:
            raise BadImage(
                "it is an ordinary container image, with no kernel in /boot; "
                "install a kernel, an init and an sshd in it"
            )
        raise BadImage(_NO_KERNEL)
    if not systems:
        raise BadImage(_NO_INIT)
    if any(_has_file(root, path) for root in systems for path in _SSHDS):
        return []
    return ["it has no sshd, so nobody can log in to a node that runs it"]


def _has_kernel(root: File) -> bool:
    return _has_file(root, "vmlinuz") or _has_kernel_in(root, "boot")


def _has_kernel_in(root: File, path: str) -> bool:
    folder = follow(root, path)
    names = [name for name in folder.children if name.startswith("vmlinuz")] if folder else []
    return any(_has_file(root, f"{path}/{name}") for name in names)


def _has_file(root: File, path: str) -> bool:
    file = follow(root, path)
    return file is not None and file.kind == stat.S_IFREG and file.size > 0


def follow(root: File, path: str) -> File | None:
    """The file at a path. Symbolic links are followed as if `root` were /."""
    trail = [root]
    ahead = path.split("/")[::-1]
    links = 0
    while ahead:
        name = ahead.pop()
        if name == "..":
            trail = trail[:-1] or trail
        elif name not in ("", "."):
            file = trail[-1].children.get(name)
            if file is None:
                return None
            if file.kind != stat.S_IFLNK:
                trail.append(file)
                continue
            links += 1
            if links > limits.MAX_LINKS:
                return None
            trail = [root] if file.target.startswith("/") else trail
            ahead += file.target.split("/")[::-1]
    return trail[-1]
