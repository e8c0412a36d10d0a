"""The campaign's Unix users, who exist only in its mount namespace, and calls in their names."""

import ctypes
import os
import platform
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cobaltlike
from cobaltlike.client._connection import Connection
from cobaltlike.client._https import Https

#: Each has a group of the same name and number.
USERS = {"ann": 61101, "bob": 61102, "cat": 61103, "dan": 61104}

_SETRESUID, _SETRESGID = {"x86_64": (117, 119), "aarch64": (147, 149)}[platform.machine()]
_LIBC = ctypes.CDLL(None, use_errno=True)
_UNCOVER = """
cd "$1"; folder=$1; shift; umask 022
mount -t tmpfs -o mode=755 none "$folder"
for path; do mkdir -p "$folder/$path"; mount --no-canonicalize --rbind "$path" "$folder/$path"; done
"""


def add_accounts(path):
    """Covers /etc/passwd and /etc/group with longer copies. The homes are in `path`/home."""
    rows = {"passwd": "", "group": ""}
    for name, uid in USERS.items():
        (home := path / "home" / name).mkdir(parents=True)
        os.chown(home, uid, uid)
        rows["passwd"] += f"{name}:*:{uid}:{uid}::{home}:/bin/sh\n"
        rows["group"] += f"{name}:*:{uid}:\n"
    for file, added in rows.items():
        (path / file).write_text(Path("/etc", file).read_text() + added)
        subprocess.run(["mount", "--bind", path / file, f"/etc/{file}"], check=True)
    _open_python_to_all()


def _open_python_to_all():
    """A closed folder above it, such as root's home, then shows nothing else."""
    ours = {Path(sys.base_prefix).resolve(), Path(sys.prefix), Path(cobaltlike.__file__).parents[1]}
    ours.add(Path(__file__).parents[1])
    closed = {up for path in ours for up in path.parents if not up.stat().st_mode & 0o001}
    for folder in (one for one in closed if not closed & set(one.parents)):
        kept = sorted(path.relative_to(folder) for path in ours if folder in path.parents)
        subprocess.run(["sh", "-ec", _UNCOVER, "sh", folder, *kept], check=True)


@contextmanager
def being(uid):
    """This thread alone has these effective ids. The C library's calls would change all threads."""
    _set_effective(_SETRESGID, uid)
    _set_effective(_SETRESUID, uid)
    try:
        yield
    finally:
        _set_effective(_SETRESUID, 0)
        _set_effective(_SETRESGID, 0)


def _set_effective(call, number):
    if _LIBC.syscall(*map(ctypes.c_long, (call, -1, number, -1))):
        raise OSError(ctypes.get_errno(), "cannot change the effective id")


class SocketCaller(Connection):
    """A user's connection to a daemon's Unix socket."""

    def __init__(self, daemon, folder, uid):
        super().__init__(daemon, str(folder), patience_s=0)
        self._uid = uid

    def call(self, method, *arguments):
        with being(self._uid):
            return super().call(method, *arguments)


class TlsCaller(Connection):
    """A connection over TLS, with what `add_token` has returned."""

    def __init__(self, daemon, token, authority):
        super().__init__(daemon)
        self._route = Https(token["server"], authority, token["token"])

    def call(self, method, *arguments):
        return self._call(self._route, method, arguments)
