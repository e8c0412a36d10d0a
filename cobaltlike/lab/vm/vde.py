"""`vde_switch`, the switch to which the guests' experiment interfaces are cabled."""

import errno
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cobaltlike.faults import Fault, Unavailable
from cobaltlike.lab.layout import Folder

PROGRAM = "vde_switch"

_NO_VLAN = 4095  # The switch drops whatever comes from such a port.
_PROMPT = b"vde$ "
_SUCCESS = "1000 Success"
_EXISTS = "1017 File exists"
_TIMEOUT_S = 30
_LONGEST_FOLDER = 90  # The switch adds up to 17 bytes, and a socket's path has 107 at most.


def sockets(folder: Folder) -> Path:
    """The folder in which guests find the switch."""
    return folder.vde.resolve() / "s"


def _management_socket(folder: Folder) -> Path:
    return sockets(folder).with_name("mgmt")


@contextmanager
def short_path(folder: Folder) -> Iterator[None]:
    """In a deep lab, makes `run/vde` a link to a folder in /tmp.

    Nothing less helps, since the switch and QEMU both turn a socket's path into its real one.
    """
    if folder.vde.is_symlink():
        folder.vde.unlink()
    if len(os.fsencode(sockets(folder))) <= _LONGEST_FOLDER:
        yield
        return
    shutil.rmtree(folder.vde, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="cobaltlike-vde-", dir="/tmp") as short:
        folder.vde.symlink_to(short)
        try:
            yield
        finally:
            folder.vde.unlink(missing_ok=True)


def command(folder: Folder, ports: int, vlans: Mapping[int, int]) -> list[str]:
    """Also writes the file that the switch starts from. It runs until its input ends."""
    lines = [f"vlan/create {vlan}" for vlan in set(vlans.values())]
    for port in range(1, ports + 1):
        lines += [f"port/create {port}", _move(port, vlans.get(port))]
    folder.vde.mkdir(0o700, exist_ok=True)
    (settings := folder.vde / "rc").write_text("".join(f"{line}\n" for line in lines))
    places = (
        f"--sock={sockets(folder)}",
        f"--mgmt={_management_socket(folder)}",
        f"--rcfile={settings}",
    )
    return [PROGRAM, *places, f"--numports={ports + 1}"]  # It counts a port 0.


def _move(port: int, vlan: int | None) -> str:
    return f"port/setvlan {port} {vlan or _NO_VLAN}"


class Management:
    """A connection to the switch's command line."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self._reply()

    def vlans(self) -> dict[int, int]:
        """The VLAN of each port that is in one."""
        found = re.findall(r"(?m)^Port (\d+) untagged_vlan=(\d+)", self._ask("port/allprint"))
        return {int(port): int(vlan) for port, vlan in found if int(vlan) != _NO_VLAN}

    def move(self, port: int, vlan: int | None) -> None:
        if vlan:
            self._ask(f"vlan/create {vlan}", _EXISTS)
        self._ask(_move(port, vlan))

    def _ask(self, request: str, *harmless: str) -> str:
        self._line.sendall(f"{request}\n".encode())
        reply = self._reply()
        if (status := reply.rpartition("\n")[2]) not in (_SUCCESS, *harmless):
            raise Fault(f"{PROGRAM} answers {request!r} with {status!r}")
        return reply

    def _reply(self) -> str:
        reply = b""
        while not reply.endswith(_PROMPT):
            if not (data := self._line.recv(1 << 16)):
                raise Unavailable(f"{PROGRAM} has ended")
            reply += data
        return reply.removesuffix(_PROMPT).decode(errors="replace").strip()


@contextmanager
def management(folder: Folder) -> Iterator[Management | None]:
    """None if the switch is not running, and then no guest is either."""
    path = _management_socket(folder)
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(_TIMEOUT_S)
        status = line.connect_ex(str(path)) if path.exists() else errno.ENOENT
        if status not in (0, errno.ENOENT, errno.ECONNREFUSED):
            raise Unavailable(f"cannot reach {PROGRAM}: {os.strerror(status).lower()}")
        yield None if status else Management(line)
