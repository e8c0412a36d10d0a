"""A node that is a QEMU guest. QEMU itself gives it DHCP and TFTP, and little else to reach."""

import asyncio
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.lab.faults import SLOWDOWN, NodeFault
from cobaltlike.lab.layout import HEAD_FOR_GUESTS, Folder, Seat, Wiring
from cobaltlike.lab.node import Node
from cobaltlike.lab.vm.images import DISK_MIB
from cobaltlike.lab.vm.parts import QEMU

_MEMORY_MIB = 256
_WATCH_S = 0.1


class Guest(Node):
    async def _live(self, entry: str | None) -> None:
        """A guest ends with the rack's process, so it boots again whatever `entry` it was in."""
        while (ailment := self._ailment) is not NodeFault.DEAD:
            if ailment is NodeFault.SLOW:
                await asyncio.sleep((SLOWDOWN - 1) * self._wiring.boot_seconds)
            self._boot()
            if status := await self._run_until_reboot():
                print(f"{self._seat.name}: QEMU ended with status {status}", file=sys.stderr)
                return

    async def _run_until_reboot(self) -> int:
        with self._folder.disk(self._seat.name).open("ab") as disk:
            disk.truncate(max(disk.tell(), DISK_MIB * 2**20))
        with (self._folder.logs / f"{self._seat.name}.log").open("ab") as console:
            qemu = subprocess.Popen(
                _command(self._seat, self._wiring, self._folder),
                stdin=subprocess.DEVNULL,
                stdout=console,
                preexec_fn=lambda: signal_on_parent_death(signal.SIGKILL),
            )
        try:
            while qemu.poll() is None:
                await asyncio.sleep(_WATCH_S)
            return qemu.returncode
        finally:
            qemu.kill()
            qemu.wait()  # At once: the next power-on needs its disk and its port.


def _command(seat: Seat, wiring: Wiring, folder: Folder) -> list[str]:
    cable = [sys.executable, "-P", "-m", "cobaltlike.lab.vm.cable", str(folder.path), seat.name]
    network = _options(
        "user",
        id="net",
        restrict="on",
        hostname=seat.name,
        tftp=folder.tftp,
        bootfile="pxelinux.0",
        hostfwd=f"tcp:{seat.address}:{wiring.port}-:22",
        guestfwd=f"tcp:{HEAD_FOR_GUESTS}-cmd:{shlex.join(cable)}",
    )
    disk = _options("if=virtio", format="raw", cache="unsafe", file=folder.disk(seat.name))
    return [
        *(QEMU, "-name", seat.name, "-m", str(_MEMORY_MIB), "-nodefaults", "-no-reboot"),
        # Where /dev/kvm exists it may still not work, as inside another virtual machine.
        *("-accel", "tcg"),
        *("-cpu", "qemu64,+rdrand"),  # Or the SSH server waits for entropy.
        *("-display", "none", "-serial", "stdio", "-drive", disk),
        *("-netdev", network, "-device", f"virtio-net-pci,netdev=net,mac={seat.mac},bootindex=1"),
    ]


def _options(first: str, **values: str | Path) -> str:
    return ",".join([first, *(f"{k}={str(v).replace(',', ',,')}" for k, v in values.items())])
