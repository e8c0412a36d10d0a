"""The real daemons, and a chain of real agents on the simulated rack."""

import socket

from support.agent_lab import MIB, AgentLab

from cobaltlike.config.settings import load_settings
from cobaltlike.lab.layout import Folder


def test_a_chain_listens_during_its_write_and_outlasts_the_system_daemon():
    with AgentLab(nodes=3) as lab:
        folder = Folder(lab.folder)
        port = load_settings(folder.settings).system.agent.image_port
        slots = folder.read_wiring().slots()

        def listening():
            with socket.socket() as a, socket.socket() as b, socket.socket() as c:
                pairs = zip((a, b, c), slots, strict=True)
                return [one.connect_ex((slot.address, port)) == 0 for one, slot in pairs]

        data = lab.add_image("large", size=20 * MIB)
        lab.pause_at("write")
        jobid = lab.submit("sleep 100", nodes=3, kernel="large")
        lab.await_pause("write", agents=3)
        assert listening() == [True] * 3
        lab.kill("system")
        lab.pause_at(None)
        lab.reach(jobid, "running")
        assert all(data in lab.used_bytes(slot.name) for slot in slots)
        assert listening() == [False] * 3
