"""The lock against a second instance."""

import fcntl
import os
import stat

from cobaltlike.faults import Fault

#: Lies in the state folder while a restore swaps the databases.
RESTORE_MARK = "restore.unfinished"


def lock_instance(path: str | os.PathLike[str], name: str) -> int:
    """Lock a file until this process ends, and write our pid in it. Returns the descriptor."""
    descriptor = _open(path)
    try:
        _claim(descriptor, os.fspath(path), name)
    except Fault:
        os.close(descriptor)
        raise
    # Overwrite, then trim: whoever reads the pid never finds the file empty.
    os.ftruncate(descriptor, os.write(descriptor, f"{os.getpid()}\n".encode()))
    return descriptor


def lock_holder(path: str | os.PathLike[str]) -> int | None:
    """The pid of whoever last locked a file."""
    try:
        with open(path, "rb") as file:
            return int(file.read(32))
    except (OSError, ValueError):
        return None


def _open(path: str | os.PathLike[str]) -> int:
    """In a sticky folder, O_CREAT alone is refused on another's file, even to root."""
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)


def _claim(descriptor: int, path: str, name: str) -> None:
    status = os.fstat(descriptor)
    # The folder is shared, and a hard link would have root overwrite a file of another's choice.
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        raise Fault(f"{path} is not a plain file with one name; remove it")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pid = os.read(descriptor, 32).decode(errors="replace").strip()
        raise Fault(f"{name} is already running (pid {pid} holds {path})") from None
    if status.st_uid != os.geteuid():
        raise Fault(f"{path} belongs to uid {status.st_uid}; run {name} as that user, or remove it")
