"""Makes and removes a script's copy on the head node, in a process that has become the user."""

import os
from typing import NamedTuple, NoReturn

from cobaltlike.host.script_copy import FUNCTIONS

_SCRATCH = '/tmp "$HOME"'  # /tmp may allow no programs.


class Copy(NamedTuple):
    """Identifies the copy of a script that one run executes."""

    user: str
    path: str  # The script's own.
    tag: str


def place(copy: Copy, contents: bytes, login: dict[str, str]) -> str | None:
    """The path to run, or None if no folder takes it."""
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


def remove(copy: Copy, login: dict[str, str]) -> NoReturn:
    """Turn this process into the shell that removes it."""
    command = _shell(f'remove_copy "$path" "$tag" {_SCRATCH}')
    os.execve(command[0], command, _variables(copy, login))


def _shell(call: str) -> list[str]:
    return ["/bin/sh", "-c", f"{FUNCTIONS}\n{call}"]


def _variables(copy: Copy, login: dict[str, str]) -> dict[str, str]:
    return login | {"path": copy.path, "tag": copy.tag}
