"""An image's mounted root, in which symbolic links mean what they will mean once it runs."""

import os
import shutil
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from cobaltlike.agent.protocol import Blame
from cobaltlike.agent.work import TaskFailed

MAX_TEXT = 16 << 20

_MAX_LINKS = 40
_MAX_PATH = 4095
_LABEL = "security.selinux"


class RootFolder:
    """Reads and changes files by their names in the image. No link leads out of it."""

    def __init__(self, top: Path) -> None:
        self.top = top

    def path(self, name: str) -> Path:
        """Where a name leads. No part of the result is a link, and it need not exist."""
        if len(name) > _MAX_PATH:
            raise TaskFailed(
                Blame.IMAGE, f"the image names a path of over {_MAX_PATH:,} characters"
            )
        here = self.top
        parts = name.split("/")[::-1]
        links = 0
        while parts:
            part = parts.pop()
            if part == "..":
                here = here if here == self.top else here.parent
            elif (here / part).is_symlink():
                if (links := links + 1) > _MAX_LINKS:
                    raise TaskFailed(Blame.IMAGE, f"the image's {name} is a loop of links")
                target = os.readlink(here / part)
                parts += target.split("/")[::-1]
                here = self.top if target.startswith("/") else here
            else:
                here /= part
        return here

    def has(self, *names: str) -> bool:
        """Whether any of them is a plain file."""
        return any(self.path(name).is_file() for name in names)

    def names(self, folder: str, pattern: str = "*") -> list[str]:
        found = os.listdir(self.path(folder)) if self.path(folder).is_dir() else []
        return [f"{folder}/{name}" for name in sorted(found) if fnmatchcase(name, pattern)]

    def read(self, name: str) -> str:
        """Empty for whatever is not a plain file."""
        if not self.has(name):
            return ""
        if self.path(name).stat().st_size > MAX_TEXT:
            raise TaskFailed(Blame.IMAGE, f"the image's {name} is over {MAX_TEXT >> 20} MiB")
        return self.path(name).read_text("utf-8", "surrogateescape")

    def write(
        self,
        name: str,
        content: str | bytes,
        mode: int = 0o644,
        owner: tuple[int, int] = (0, 0),
        label: str = "",
    ) -> None:
        """Replaces whatever has the name, in one step. `label` is a type for SELinux."""
        self.make_folder(os.path.dirname(name))
        path = self._unfollowed(name)
        fresh = path.with_name(".cobaltlike-new")
        _remove(fresh)
        data = content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content
        fresh.write_bytes(data)
        _set_rights(fresh, mode, owner)
        _copy_label(
            path if self.path(name) == path and path.exists() else path.parent, fresh, label
        )
        if self.path(name) == path and path.is_dir():
            shutil.rmtree(path)
        fresh.replace(path)

    def edit(self, name: str, lines: list[str], mode: int = 0o644) -> None:
        """Like `write`, but a file that exists keeps its mode and its owner."""
        owner = (0, 0)
        if self.has(name):
            status = self.path(name).stat()
            mode, owner = status.st_mode & 0o777, (status.st_uid, status.st_gid)
        self.write(name, "".join(f"{line}\n" for line in lines), mode, owner)

    def make_folder(self, name: str) -> Path:
        path = self.path(name)
        for folder in (*reversed(path.parents), path):
            if folder.is_relative_to(self.top) and not folder.is_dir():
                folder.unlink(missing_ok=True)
                folder.mkdir()
                folder.chmod(0o755)
                _copy_label(folder.parent, folder, "")
        return path

    def own_folder(self, name: str, mode: int, owner: tuple[int, int], label: str) -> None:
        path = self.make_folder(name)
        _set_rights(path, mode, owner)
        _copy_label(path, path, label)

    def link(self, name: str, target: str) -> None:
        self.make_folder(os.path.dirname(name))
        self.remove(name)
        self._unfollowed(name).symlink_to(target)

    def remove(self, *names: str) -> None:
        for name in names:
            _remove(self._unfollowed(name))

    def _unfollowed(self, name: str) -> Path:
        folder, last = os.path.split(name)
        return self.path(folder) / last


def _remove(path: Path) -> None:
    if not path.is_symlink() and path.is_dir():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _set_rights(path: Path, mode: int, owner: tuple[int, int]) -> None:
    os.chown(path, *owner)
    path.chmod(mode)


def _copy_label(model: Path, path: Path, kind: str) -> None:
    """Where SELinux is enforced, sshd cannot read a file without a label."""
    with suppress(OSError):  # Most images have none.
        label = os.getxattr(model, _LABEL)
        os.setxattr(path, _LABEL, f"system_u:object_r:{kind}:s0\0".encode() if kind else label)
