"""What is left of an image in the memory of an agent's process."""

import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.agent_head import packed

from cobaltlike.agent.protocol import Action, Relay
from cobaltlike.system.agents.chains import new_key

AGENT = """
import sys
from pathlib import Path
from cobaltlike.agent import libdeflate, memory
from cobaltlike.agent.loop import Agent
from cobaltlike.agent.protocol import Hardware
from cobaltlike.lab.simulated_machine import SimulatedMachine

memory.overwrite_what_is_freed()
machine = SimulatedMachine([Path(sys.argv[1])], Hardware())
machine.release_memory = memory.release_memory
if sys.argv[4] == libdeflate.__name__:
    machine.unpacked = libdeflate.unpacked
Agent(machine, *sys.argv[2:4], "127.0.0.9", 0.01).run()
"""
SECRET = b"<private>"


def copies_in(pid):
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if rights.startswith("rw"):
                with suppress(OSError):
                    memory.seek(start)
                    count += memory.read(end - start).count(SECRET)
    return count


@pytest.mark.parametrize("ending", ["done", "failed", "cancelled"])
def test_nothing_of_an_image_stays_in_memory(head, tmp_path, unpacked, ending):
    chance = random.Random(1)
    contents = b"".join(SECRET + chance.randbytes(1000) for _ in range(3000))
    file = packed(contents)
    with (tmp_path / "disk").open("wb") as disk:
        disk.truncate(8 << 20)
    argv = [sys.executable, "-c", AGENT, disk.name, head.address, head.pin, unpacked.__module__]
    with subprocess.Popen(argv) as agent:
        try:
            source = head.offer(file, "filesystem", "0" * 64 if ending == "failed" else None)
            relay = Relay("run", *new_key(), "127.0.0.9", 0)
            if ending == "cancelled":
                head.mishaps.append(("stall", len(file) - 1000))
                head.give(Action.WRITE, source=source, relay=relay)
                head.until(lambda: any(report["fraction"] > 0.9 for report in head.reports))
                assert copies_in(agent.pid) > 0
                head.do(Action.ERASE)
            else:
                assert head.do(Action.WRITE, source=source, relay=relay)["progress"] == ending
            assert copies_in(agent.pid) == 0
        finally:
            agent.kill()
