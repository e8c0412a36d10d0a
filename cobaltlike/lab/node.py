"""A node of the rack: with power, it boots whatever its PXE link says."""

import asyncio
import xmlrpc.client
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from cobaltlike.agent.protocol import HEAD_OPTION
from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.lab.faults import SLOWDOWN, NodeFault, fault_of
from cobaltlike.lab.layout import Folder, RackSlot, Wiring
from cobaltlike.lab.serial_port import Prompt, SerialPort
from cobaltlike.lab.simulated_agent import SimulatedAgent, make_disk
from cobaltlike.model.deploys import DISK

#: Stands for the entry of a node that has left the agent for the image on its disk.
AFTER_KEXEC = "kexec"

_KEXEC_SHARE = 1 / 7  # Of the time that a boot takes.
_CONSOLE_WORDS = {
    "on": "power on",
    "off": "power off",
    "boot": "booting",
    "erase": "the disk is erased",
    "kexec": "starting the image on the disk",
}
_CALLBACK_RETRY_S = 0.2
_CALLBACK_TIMEOUT_S = 10


class Node(ABC):
    """A node of the lab, which a PDU switches on and off."""

    def __init__(self, slot: RackSlot, wiring: Wiring, folder: Folder, record: Callable[..., None]):
        self.serial_port = SerialPort()
        self._slot = slot
        self._wiring = wiring
        self._folder = folder
        self._entries = folder.entries
        self._loader = Pxelinux(Pxelinux.Settings(folder.entries), None)
        self._record = record
        self._task: asyncio.Task[None] | None = None

    @property
    def powered(self) -> bool:
        return self._task is not None

    @property
    def _fault(self) -> NodeFault:
        return fault_of(self._folder, self._slot.name)

    def switch(self, on: bool) -> None:
        if on == self.powered or self._fault is NodeFault.POWER_IGNORED:
            return
        self.die()
        self._record(node=self._slot.name, event="on" if on else "off")
        if on:
            self.resume(None)
        else:
            self._task = None

    def resume(self, entry: str | None) -> None:
        """Be on, and in this entry if one has been booted already."""
        self._task = asyncio.create_task(self._run_powered(entry))

    def notice_fault(self) -> None:
        """For when its fault may have changed."""
        if self._fault is NodeFault.DEAD:
            self.die()

    def die(self) -> None:
        """Stop whatever runs, and keep drawing power."""
        self.serial_port.on_keys = None
        if self._task is not None:
            self._task.cancel()

    @abstractmethod
    async def _run_powered(self, entry: str | None) -> None:
        """What the node does with power. It is cancelled when the power goes."""

    def _boot(self) -> str | None:
        entry, options = self._loader.selection(self._slot.mac) or (None, "")
        extra = {"options": options} if options else {}
        self._record(node=self._slot.name, event="boot", entry=entry, **extra)
        return entry


class SimulatedNode(Node):
    """A node that runs the real agent. Of any other entry, it only calls back or answers probes."""

    def __init__(self, slot: RackSlot, wiring: Wiring, folder: Folder, record: Callable[..., None]):
        super().__init__(slot, wiring, folder, self._note)
        self._log = record
        self._loop = asyncio.get_running_loop()
        self._kernel_options = ""
        self._agent = SimulatedAgent(slot, folder, self._note)

    def notice_fault(self) -> None:
        self._agent.notice_fault()
        super().notice_fault()

    def die(self) -> None:
        self._agent.stop()
        super().die()

    def _note(self, **event: str | None) -> None:
        """Log an event, and show it on the console. The agent calls this from its own thread."""
        self._log(**event)
        if event["event"] in ("boot", "kexec"):
            self._kernel_options = event.get("options") or ""
        words = _CONSOLE_WORDS.get(str(event["event"]), event["event"])
        line = " ".join(filter(None, [words, event.get("entry"), event.get("options")]))
        self._loop.call_soon_threadsafe(self.serial_port.say, f"lab: {line}")

    async def _run_powered(self, entry: str | None) -> None:
        make_disk(self._folder.simulated_disk(self._slot.name))
        while self._fault is not NodeFault.DEAD:
            if entry in (AFTER_KEXEC, DISK):
                await asyncio.sleep(_KEXEC_SHARE * self._boot_s)
                return await self._serve()
            if entry is None:
                self._agent.forget_token()
                entry = self._boot()
            if entry == DISK:
                starts = self._agent.has_script_for(self._loader.disk_loader(self._slot.mac))
                await asyncio.sleep(self._boot_s)
                entry = DISK if starts else None
                continue
            options = self._options(entry)
            await asyncio.sleep(self._boot_s)
            if options is None or "lab.hang" in options:
                return None
            command_line = dict(word.partition("=")[::2] for word in options)
            if HEAD_OPTION in command_line:
                if self._fault is NodeFault.NO_CALLBACK or not await self._agent.run(command_line):
                    return None
                entry = None if self._agent.has_rebooted else AFTER_KEXEC
                continue
            if "lab.build" not in options:
                return await self._serve()
            if self._fault is NodeFault.NO_CALLBACK:
                return None
            await self._call_back()
            entry = None
        return None

    @property
    def _boot_s(self) -> float:
        return (SLOWDOWN if self._fault is NodeFault.SLOW else 1) * self._wiring.boot_seconds

    def _options(self, entry: str | None) -> list[str] | None:
        """The words of an entry, which is a build image if it is named as one."""
        try:
            words = (self._entries / (entry or "")).read_text(errors="replace").split()
        except OSError:
            return None
        return [*words, "lab.build"] if str(entry).startswith("build-") else words

    async def _call_back(self) -> None:
        """Call until the head takes it, as a build image must."""
        while True:
            with suppress(OSError):
                reply = await asyncio.wait_for(self._post(), _CALLBACK_TIMEOUT_S)
                if b"<params>" in reply:
                    return
            await asyncio.sleep(_CALLBACK_RETRY_S)

    async def _post(self) -> bytes:
        body = xmlrpc.client.dumps((self._slot.name,), "node_done_building").encode()
        head = b"POST /RPC2 HTTP/1.0\r\nContent-Type: text/xml\r\nContent-Length: %d\r\n\r\n"
        reader, writer = await asyncio.open_connection(
            self._wiring.head, self._wiring.port, local_addr=(self._slot.address, 0)
        )
        try:
            writer.write(head % len(body) + body)
            return await reader.read()
        finally:
            writer.close()

    async def _serve(self) -> None:
        if "lab.panic" in self._kernel_options.split():
            self.serial_port.say("Kernel panic - not syncing: the command line has lab.panic")
            return
        self.serial_port.say(f"lab: {self._slot.name} is up")
        self.serial_port.on_keys = Prompt(self.serial_port, self._slot.name)
        # In two steps, or a loss of power while it starts would leave the port open.
        place = self._slot.address, self._wiring.port
        server = await asyncio.start_server(_hang_up, *place, start_serving=False)
        try:
            await server.start_serving()
            await asyncio.Event().wait()
        finally:
            server.close()


def _hang_up(reader: object, writer: asyncio.StreamWriter) -> None:
    writer.close()
