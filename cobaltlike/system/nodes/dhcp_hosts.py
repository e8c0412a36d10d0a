"""Keeps the file of hosts that our dnsmasq answers in step with the inventory."""

from contextlib import suppress
from ipaddress import IPv4Address

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.inventory.dnsmasq import is_host_name
from cobaltlike.model.nodes import Node
from cobaltlike.system.boot_files import BootFiles
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class DhcpHosts:
    """Only writes the file. `cobaltlike dnsmasq`, which has the privileges, notices the change."""

    def __init__(self, db: SystemState, boot: BootFiles, settings: Settings, clock: Clock) -> None:
        self._db = db
        self._worker = boot.worker
        self._file = settings.dhcp_hosts_file
        self.reconciler: Reconciler[str] = Reconciler("the DHCP", clock, self._step)
        if settings.system.netboot:
            db.nodes.watch(self._node_changed)
            self.reconciler.poke("hosts")

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.attributes == new.attributes):
            self.reconciler.poke("hosts")

    async def _step(self, key: str) -> None:
        nodes = [node for node in self._db.nodes.values() if "mac" in node.attributes]
        await self._worker.run(lambda: self._write("".join(sorted(map(_line, nodes))).encode()))

    def _write(self, content: bytes) -> None:
        try:
            if not self._file.exists() or self._file.read_bytes() != content:
                replace_file(self._file, content)
        except OSError as error:
            raise Fault(f"cannot write {self._file}: {error.strerror}") from None


def _line(node: Node) -> str:
    fields = [str(node.attributes["mac"])]
    with suppress(ValueError):
        fields.append(str(IPv4Address(node.address)))
    if is_host_name(node.name):
        fields.append(node.name)
    return f"{','.join(fields)}\n"
