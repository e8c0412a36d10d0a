"""Makes and removes a script's copy on the head node, in a process that has become the user.

host/script_copy.sh handles every case. The usual one, a plain file beside the script, is also
handled here, because starting that shell and its programs would double the cost of a job.
"""

import os
import re
import stat
from contextlib import suppress
from typing import NamedTuple, NoReturn

from cobaltlike.host.script_copy import FUNCTIONS

_SCRATCH = '/tmp "$HOME"'  # /tmp may allow no programs.


class Copy(NamedTuple):
    """Identifies the copy of a script that one run executes."""

    user: str
    path: str  # The script's own.
    tag: str

    @property
    def beside(self) -> str:
        """Its path, if the script's own folder takes it."""
        folder, _, name = self.path.rpartition("/")
        own_name = re.sub(r"^\.cobaltlike-[^-]*-", "", name)
        return f"{folder}/.cobaltlike-{self.tag}-{own_name}"


def place(copy: Copy, contents: bytes, login: dict[str, str]) -> str | None:
    """The path to run, or None if no folder takes it."""
    if not os.path.islink(copy.path) and _write_beside(copy, contents):
        return copy.beside
    command = _shell(f'place_copy /proc/self/fd/0 "$path" "$tag" {_SCRATCH}')
    reader, writer = os.pipe()
    with open(os.memfd_create("script"), "wb") as source, open(reader, "rb") as answer:
        source.write(contents)
        source.flush()
        streams = [(os.POSIX_SPAWN_DUP2, source.fileno(), 0), (os.POSIX_SPAWN_DUP2, writer, 1)]
        shell = os.posix_spawn(command[0], command, _variables(copy, login), file_actions=streams)
        os.close(writer)
        path = os.fsdecode(answer.read())
    os.waitpid(shell, 0)
    return path or None


def remove_beside(copy: Copy) -> bool:
    """Whether the copy was a plain file beside the script, and so is gone now."""
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(copy.beside).st_mode):
            os.unlink(copy.beside)
            return True
    return False


def remove(copy: Copy, login: dict[str, str]) -> NoReturn:
    """Turn this process into the shell that removes it."""
    command = _shell(f'remove_copy "$path" "$tag" {_SCRATCH}')
    os.execve(command[0], command, _variables(copy, login))


def _write_beside(copy: Copy, contents: bytes) -> bool:
    with suppress(OSError):
        with open(os.open(copy.beside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
            os.fchmod(file.fileno(), 0o700)
            file.write(contents)
        if os.access(copy.beside, os.X_OK):
            return True
    remove_beside(copy)
    return False


def _shell(call: str) -> list[str]:
    return ["/bin/sh", "-c", f"{FUNCTIONS}\n{call}"]


def _variables(copy: Copy, login: dict[str, str]) -> dict[str, str]:
    return login | {"path": copy.path, "tag": copy.tag}
