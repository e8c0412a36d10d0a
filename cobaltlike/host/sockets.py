"""Unix sockets: where they are, and who is at the other end."""

import _socket as socket  # The wrapper would add a tenth to a command's time.
import os
import struct
from contextlib import closing
from functools import cache

DEFAULT_FOLDER = "/run/cobaltlike"
_LONGEST_PATH = 100
_CONNECT_TIMEOUT_S = 5


def socket_address(folder: str | os.PathLike[str], component: str) -> str:
    """The address of a component's socket, however deep its folder lies."""
    path = os.path.join(folder, f"{component}.sock")
    if len(os.fsencode(path)) <= _LONGEST_PATH:
        return path
    return f"/proc/self/fd/{_handle(os.fspath(folder), os.stat(folder).st_ino)}/{component}.sock"


@cache
def _handle(folder: str, inode: int) -> int:
    """An open folder. The inode is part of the cache's key, as a folder may be made anew."""
    return os.open(folder, os.O_PATH)


def peer_credentials(connection: socket.socket) -> tuple[int, int]:
    """The process and the user that the kernel saw at the other end."""
    record = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", record)
    return pid, uid


def peer_uid(connection: socket.socket) -> int:
    return peer_credentials(connection)[1]


def forker_answers(folder: str | os.PathLike[str], timeout_s: float) -> bool:
    """Whether the forker runs, and does not hang. Raises PermissionError for most users."""
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.settimeout(timeout_s)
        try:
            connection.connect(socket_address(folder, "forker"))
            connection.sendall(b'["names"]\n')
            return bool(connection.recv(1))
        except PermissionError:
            raise
        except OSError:
            return False


def listener_pid(folder: str | os.PathLike[str], component: str) -> int | None:
    """The process that listens on a component's socket. Unlike a pid file, this is never stale."""
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.settimeout(_CONNECT_TIMEOUT_S)
        try:
            connection.connect(socket_address(folder, component))
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        return peer_credentials(connection)[0]
