"""Removes the boot files of MAC addresses that nodes no longer have."""

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.drivers.boot import BootError
from cobaltlike.faults import Unavailable
from cobaltlike.model.nodes import Node
from cobaltlike.system.boot_files import BootFiles
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class OldMacs:
    """Each is stored in the commit that takes it from its node, and until its files are gone.

    A sweep of the boot folders would also take the links of machines that were never ours.
    """

    def __init__(self, store: Store, db: SystemState, boot: BootFiles, clock: Clock) -> None:
        self._db = db
        self._boot = boot
        self._macs: Table[str, str] = store.table("old_macs", str)  # With the node's name.
        self._owners = db.nodes.index(lambda node: [_mac(node)], reads="attributes")
        self.reconciler: Reconciler[str] = Reconciler("the old MAC", clock, self._step)
        db.nodes.trigger(self._node_changed)
        self._macs.watch(lambda mac, old, new: self.reconciler.poke(mac))
        for mac in self._macs:
            self.reconciler.poke(mac)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and _mac(old) not in ("", new and _mac(new)):
            self._macs.put(_mac(old), old.name)

    async def _step(self, mac: str) -> None:
        if mac not in self._macs:
            return
        owner = next(iter(self._owners[mac]), None)  # Two nodes may have traded cards.
        try:
            await (self._boot.link(owner) if owner and owner.action else self._boot.unlink(mac))
        except BootError as error:
            raise Unavailable(str(error)) from None

        def forget() -> None:
            if owner is None or self._owners.count(mac):  # Or else it was given up meanwhile.
                self._macs.delete(mac)
            else:
                self.reconciler.poke(mac)

        await self._db.write(forget)


def _mac(node: Node) -> str:
    return str(node.attributes.get("mac", ""))
