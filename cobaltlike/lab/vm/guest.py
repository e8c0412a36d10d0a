"""A node that is a QEMU guest. QEMU itself gives it DHCP and TFTP, and little else to reach."""

import asyncio
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.lab.faults import SLOWDOWN, NodeFault
from cobaltlike.lab.layout import HEAD_FOR_GUESTS, Folder, RackSlot, Wiring
from cobaltlike.lab.node import Node
from cobaltlike.lab.vm.images import DISK_MIB
from cobaltlike.lab.vm.parts import QEMU

_MEMORY_MIB = 256
_WATCH_S = 0.1


class Guest(Node):
    """A lab node that is a QEMU virtual machine."""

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
        with self._folder.disk(self._slot.name).open("ab") as disk:
            disk.truncate(max(disk.tell(), DISK_MIB * 2**20))
        with (self._folder.logs / f"{self._slot.name}.log").open("ab") as console:
            qemu = subprocess.Popen(
                _command(self._slot, self._wiring, self._folder),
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


def _command(slot: RackSlot, wiring: Wiring, folder: Folder) -> list[str]:
    cable = [sys.executable, "-P", "-m", "cobaltlike.lab.vm.cable", str(folder.path), slot.name]
    network = _options(
        "user",
        id="net",
        restrict="on",
        hostname=slot.name,
        tftp=folder.tftp,
        bootfile="pxelinux.0",
        hostfwd=f"tcp:{slot.address}:{wiring.port}-:22",
        guestfwd=f"tcp:{HEAD_FOR_GUESTS}-cmd:{shlex.join(cable)}",
    )
    disk = _options("if=virtio", format="raw", cache="unsafe", file=folder.disk(slot.name))
    return [
        *(QEMU, "-name", slot.name, "-m", str(_MEMORY_MIB), "-nodefaults", "-no-reboot"),
        # Where /dev/kvm exists it may still not work, as inside another virtual machine.
        *("-accel", "tcg"),
        *("-cpu", "qemu64,+rdrand"),  # Or the SSH server waits for entropy.
        *("-display", "none", "-serial", "stdio", "-drive", disk),
        *("-netdev", network, "-device", f"virtio-net-pci,netdev=net,mac={slot.mac},bootindex=1"),
    ]


def _options(first: str, **values: str | Path) -> str:
    return ",".join([first, *(f"{k}={str(v).replace(',', ',,')}" for k, v in values.items())])
