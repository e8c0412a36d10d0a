import asyncio
import socket

from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.node import SimulatedNode


def test_a_node_boots_an_entry_with_options_and_the_log_shows_them(tmp_path):
    wiring, _ = generate_config(folder := Folder(tmp_path), LabOptions(nodes=1, boot_seconds=0))
    (slot,), events = wiring.slots(), []
    Pxelinux(Pxelinux.Settings(folder.entries), None).select(slot.mac, "boot-default", "a=1 b")

    async def boot():
        SimulatedNode(slot, wiring, folder, lambda **event: events.append(event)).switch(True)
        while True:
            try:
                return (await asyncio.open_connection(slot.address, wiring.port))[1].close()
            except ConnectionRefusedError:
                await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(boot(), 60))
    assert events[-1] == {
        "node": "node01",
        "event": "boot",
        "entry": "boot-default",
        "options": "a=1 b",
    }


def test_a_node_that_loses_power_at_any_point_of_its_boot_leaves_no_port_open(tmp_path):
    wiring, _ = generate_config(folder := Folder(tmp_path), LabOptions(nodes=1, boot_seconds=0))
    (slot,) = wiring.slots()
    Pxelinux(Pxelinux.Settings(folder.entries), None).select(slot.mac, "boot-default", "")

    async def turns(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def answers_when_off_after(count):
        (node := SimulatedNode(slot, wiring, folder, lambda **event: None)).switch(True)
        await turns(count)
        node.switch(False)
        await turns(20)
        with socket.socket() as probe:
            return probe.connect_ex((slot.address, wiring.port)) == 0

    assert not any(asyncio.run(answers_when_off_after(count)) for count in range(20))
