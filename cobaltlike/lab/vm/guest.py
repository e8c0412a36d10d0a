"""A node that is a QEMU guest. QEMU itself gives it DHCP and TFTP, and little else to reach."""

import asyncio
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from cobaltlike.config.settings import SystemSettings, load_settings
from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.lab.faults import SLOWDOWN, NodeFault
from cobaltlike.lab.layout import Folder, RackSlot, Wiring
from cobaltlike.lab.node import Node
from cobaltlike.lab.vm import uefi, vde
from cobaltlike.lab.vm.parts import QEMU
from cobaltlike.lab.vm.settings import GUESTS_HEAD, forwarded_ports

DISK_BYTES = 4 << 30

_MEMORY_MIB = 512
_WATCH_S = 0.1
_GATHER_S = 0.005  # QEMU writes each byte by itself.


class Guest(Node):
    """A lab node that is a QEMU virtual machine."""

    def __init__(self, slot: RackSlot, wiring: Wiring, folder: Folder, record: Callable[..., None]):
        super().__init__(slot, wiring, folder, record)
        self._command = qemu_command(slot, wiring, folder, load_settings(folder.settings).system)

    async def _run_powered(self, entry: str | None) -> None:
        """A guest ends with the rack's process, so it boots again whatever `entry` it was in."""
        while (fault := self._fault) is not NodeFault.DEAD:
            if fault is NodeFault.SLOW:
                await asyncio.sleep((SLOWDOWN - 1) * self._wiring.boot_seconds)
            self._boot()
            if status := await self._run_until_reboot():
                print(f"{self._slot.name}: QEMU ended with status {status}", file=sys.stderr)
                return

    async def _run_until_reboot(self) -> int:
        for path in disks(self._folder, self._slot.name):
            with path.open("ab") as disk:
                disk.truncate(max(disk.tell(), DISK_BYTES))
        log = self._folder.logs / f"{self._slot.name}.log"
        log.touch(0o600)
        log.chmod(0o600)  # It has every user's text.
        ours, theirs = socket.socketpair()
        with ours, log.open("ab", buffering=0) as file:
            with theirs:
                qemu = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    preexec_fn=lambda: signal_on_parent_death(signal.SIGKILL),
                )
            try:
                await self._relay_console(ours, file)
                while qemu.poll() is None:
                    await asyncio.sleep(_WATCH_S)
                return qemu.returncode
            finally:
                qemu.kill()
                qemu.wait()  # At once: the next power-on needs its disk and its port.

    async def _relay_console(self, line: socket.socket, log: BinaryIO) -> None:
        """Join QEMU's serial line to the node's port and its log, until QEMU ends."""

        def send(keys: bytes) -> None:
            with suppress(OSError):  # Keys that a guest does not take are lost.
                line.send(keys)

        line.setblocking(False)
        self.serial_port.on_keys = send
        with suppress(ConnectionResetError):
            while data := await asyncio.get_running_loop().sock_recv(line, 1 << 16):
                log.write(data)
                self.serial_port.write(data)
                await asyncio.sleep(_GATHER_S)


def disks(folder: Folder, name: str) -> list[Path]:
    """A guest's sparse files. Entry images are written to the first."""
    return [folder.disk(name), folder.disk(f"{name}-second")]


def qemu_command(
    slot: RackSlot, wiring: Wiring, folder: Folder, settings: SystemSettings
) -> list[str]:
    is_uefi = slot.outlet % 2 == 0 and uefi.has_grub(settings)
    cable = [sys.executable, "-P", "-m", "cobaltlike.lab.vm.cable", str(folder.path), slot.name]
    network = _options(
        "user",
        id="net",
        restrict="on",
        hostname=slot.name,
        tftp=folder.tftp,
        bootfile=uefi.BOOT_FILE if is_uefi else "pxelinux.0",
        hostfwd=f"tcp:{slot.address}:{wiring.port}-:22",
    )
    for called, port in forwarded_ports(wiring, settings.agent).items():
        forward = f"tcp:{GUESTS_HEAD}:{called}-cmd:{shlex.join([*cable, str(port)])}"
        network = _options(network, guestfwd=forward)
    drives = (
        _options("if=virtio", format="raw", cache="unsafe", discard="unmap", file=file)
        for file in disks(folder, slot.name)
    )
    experiment = []
    for port, mac in slot.ports.items():  # Without a ROM, a BIOS does not try to boot from them.
        link = _options("vde", id=f"port{port}", sock=vde.sockets(folder), port=str(port))
        card = f"virtio-net-pci,netdev=port{port},mac={mac},romfile="
        experiment += ["-netdev", link, "-device", card]
    return [
        *(QEMU, "-name", slot.name, "-m", str(_MEMORY_MIB), "-nodefaults", "-no-reboot"),
        # Where /dev/kvm exists it may still not work, as inside another virtual machine.
        *("-accel", "tcg"),
        *("-cpu", "qemu64,+rdrand"),  # Or the SSH server waits for entropy.
        *(("-bios", str(uefi.FIRMWARE)) if is_uefi else ()),
        *("-display", "none", "-serial", "stdio"),
        *(word for drive in drives for word in ("-drive", drive)),
        *("-netdev", network, "-device", f"virtio-net-pci,netdev=net,mac={slot.mac},bootindex=1"),
        *experiment,
    ]


def _options(first: str, **values: str | Path) -> str:
    return ",".join([first, *(f"{k}={str(v).replace(',', ',,')}" for k, v in values.items())])
