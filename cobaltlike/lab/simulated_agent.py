"""The real agent, in a thread of the rack's process, on a simulated node's disk file."""

import asyncio
import os
import secrets
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cobaltlike.agent.loop import Agent
from cobaltlike.agent.protocol import HEAD_OPTION, PIN_OPTION, Hardware, Interface
from cobaltlike.config.imaging import AgentSettings
from cobaltlike.drivers.boot import disk_loaders
from cobaltlike.lab.faults import fault_of
from cobaltlike.lab.layout import Folder, RackSlot
from cobaltlike.lab.simulated_machine import DiskFault, SimulatedMachine

DISK_SIZE = 4 << 30

_LOADERS = {"bios": bytes(1024), "uefi": disk_loaders.BLANK_NAME.encode()}


class SimulatedAgent:
    """What a simulated node runs once it has booted our ramdisk.

    Its token is in a file, so that a restarted rack goes on as the same boot.
    """

    def __init__(self, slot: RackSlot, folder: Folder, record: Callable[..., None]) -> None:
        self._slot = slot
        self._folder = folder
        self._record = record
        self._running: tuple[Agent, threading.Thread] | None = None
        self._disk_faults: set[DiskFault] = set()
        self._has_started_image = False
        self.has_rebooted = False  # Whether that is how the last run has ended.
        make_disk_loaders(folder.tftp / AgentSettings().ramdisk)

    def has_script_for(self, loader: Path) -> bool:
        """Whether this copy of the disk loader would start the image."""
        names = SimulatedMachine(
            [self._folder.simulated_disk(self._slot.name)], Hardware()
        ).scripts()
        copies = [disk_loaders.with_name(_LOADERS["bios"], "bios", name) for name in names]
        with suppress(FileNotFoundError):
            return loader.read_bytes() in copies
        return False

    def notice_fault(self) -> None:
        fault = fault_of(self._folder, self._slot.name)
        present = {one for one in DiskFault if one.value == fault.value}
        self._disk_faults &= present
        self._disk_faults |= present

    def forget_token(self) -> None:
        self._token_file.unlink(missing_ok=True)

    async def run(self, command_line: Mapping[str, str]) -> bool:
        """Returns whether the agent has ended by a kexec or a reboot."""
        self._has_started_image = self.has_rebooted = False
        machine = self._machine()
        head, pin = command_line[HEAD_OPTION], command_line.get(PIN_OPTION, "")
        agent = Agent(machine, head, pin, self._slot.address)
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def work() -> None:
            try:
                agent.run()
            finally:
                loop.call_soon_threadsafe(ended.set)

        machine.faults = self._disk_faults
        self.notice_fault()
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._running = agent, thread
        try:
            await ended.wait()
        finally:
            if self._running == (agent, thread):
                self.stop()
        return self._has_started_image or self.has_rebooted

    def stop(self) -> None:
        """Blocks for the moment that it takes until nothing touches the disk any more."""
        if self._running:
            agent, thread = self._running
            self._running = None
            agent.stop()
            thread.join()

    @property
    def _token_file(self) -> Path:
        return self._folder.agent_tokens / self._slot.name

    def _machine(self) -> SimulatedMachine:
        slot = self._slot
        interfaces = (
            Interface("eth0", slot.mac, 1000),
            *(
                Interface(f"eth{number}", mac, 10_000, slot.switch, str(port))
                for number, (port, mac) in enumerate(slot.ports.items(), 1)
            ),
        )
        hardware = Hardware("Simulated processor", 4, 8 << 30, (), interfaces, serial=slot.name)
        return SimulatedMachine(
            [self._folder.simulated_disk(slot.name)],
            hardware,
            on_erase=lambda: self._record(node=slot.name, event="erase"),
            on_kexec=self._kexec,
            on_reboot=self._reboot,
            token=self._token(),
        )

    def _token(self) -> str:
        with suppress(FileNotFoundError):
            if token := self._token_file.read_text():
                return token
        self._folder.agent_tokens.mkdir(0o700, parents=True, exist_ok=True)
        self._token_file.write_text(token := secrets.token_urlsafe(32))
        return token

    def _kexec(self, options: str) -> None:
        extra = {"options": options} if options else {}
        self._record(node=self._slot.name, event="kexec", **extra)
        self._has_started_image = True

    def _reboot(self) -> None:
        self.has_rebooted = True


def make_disk_loaders(folder: Path) -> None:
    """Stand-ins, which have nothing but the place for a script's name."""
    folder.mkdir(parents=True, exist_ok=True)
    for firmware, name in disk_loaders.FILES.items():
        if not (folder / name).exists():
            (folder / name).write_bytes(_LOADERS[firmware])


def make_disk(file: Path) -> None:
    """A file that has any size stays as it is. Only the lab's owner may read a new one."""
    file.parent.mkdir(exist_ok=True)
    with open(file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as disk:
        if not disk.tell():
            disk.truncate(DISK_SIZE)
