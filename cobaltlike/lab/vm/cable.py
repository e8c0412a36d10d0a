"""Carries one connection of a guest's to the head, from the node's own address.

QEMU would make it from 127.0.0.1, which names no node. It runs this instead, with the guest's end
as standard input.
"""

import select
import socket
import sys
from contextlib import suppress
from pathlib import Path

from cobaltlike.lab.faults import NodeFault, fault_of
from cobaltlike.lab.layout import Folder

_IDLE_S = 60


def carry(guest: socket.socket, folder: Folder, name: str, port: int) -> None:
    wiring = folder.read_wiring()
    if fault_of(folder, name) is NodeFault.NO_CALLBACK:
        return
    (slot,) = (slot for slot in wiring.slots() if slot.name == name)
    with socket.create_connection((wiring.head, port), _IDLE_S, (slot.address, 0)) as head:
        head.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        senders = [guest, head]
        while head in senders and (ready := select.select(senders, [], [], _IDLE_S)[0]):
            for sender in ready:
                if data := sender.recv(65536):
                    (head if sender is guest else guest).sendall(data)
                else:
                    senders.remove(sender)


if __name__ == "__main__":
    with suppress(OSError):  # The guest sees a closed connection, and calls again.
        carry(socket.socket(fileno=0), Folder(Path(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
