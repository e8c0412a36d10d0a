"""The rack's process: PDUs, nodes and the guests' switch, and the log of what they saw."""

import asyncio
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from cobaltlike.faults import Fault
from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.host.locks import lock_instance
from cobaltlike.lab.faults import faulty
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.node import AFTER_KEXEC, Node, SimulatedNode
from cobaltlike.lab.pdu import Pdu
from cobaltlike.lab.switch import saved_vlans
from cobaltlike.lab.vm import vde
from cobaltlike.lab.vm.guest import Guest

_WATCH_S = 0.2
_START_POLL_S = 0.01
_SWITCH_THREADS_S = 0.1  # Each thread that waits for Python's lock wakes this often.
_MANY_NODES = 200
_LOG_LOCK = threading.Lock()  # Agents write from their own threads.


async def run(folder: Folder) -> None:
    wiring = folder.read_wiring()
    community = folder.community.read_text().strip()
    latest = _latest_events(folder.rack_log)
    kind = Guest if wiring.vm else SimulatedNode
    if not wiring.vm and len(list(wiring.slots())) > _MANY_NODES:
        _keep_to_one_core()
    switches = [_start_vde(folder, *switch) for switch in wiring.switches.items() if wiring.vm]
    with folder.rack_log.open("a", buffering=1) as log:
        outlets: dict[str, dict[int, Node]] = {}
        nodes: dict[str, Node] = {}
        for slot in wiring.slots():
            node = nodes[slot.name] = kind(slot, wiring, folder, partial(_record, log))
            outlets.setdefault(slot.pdu, {})[slot.outlet] = node
            await node.serial_port.listen(folder.serial_ports, slot.name)
            # Hardware does not lose power because this process was restarted.
            event = latest.get(slot.name)
            if event and event["event"] != "off":
                node.resume(AFTER_KEXEC if event["event"] == "kexec" else event.get("entry"))
        for name, address in wiring.pdus.items():
            await asyncio.get_running_loop().create_datagram_endpoint(
                partial(Pdu, community, outlets[name]), local_addr=(address, wiring.port)
            )
        lock_instance(folder.run / "rack.pid", "rack")  # Last: it tells the lab that we are up.
        with_fault: set[str] = set()
        while True:
            for switch in switches:
                _require_running(switch)
            had_fault = with_fault
            with_fault = faulty(folder)
            for name in nodes.keys() & (had_fault | with_fault):
                nodes[name].notice_fault()
            await asyncio.sleep(_WATCH_S)


def _keep_to_one_core() -> None:
    """Hundreds of agents' threads take a quarter more time if Python's lock goes between cores."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])


def _start_vde(folder: Folder, name: str, ports: int) -> subprocess.Popen[bytes]:
    """Returns once the switch has its ports in their VLANs."""
    with saved_vlans(folder, name) as vlans:
        switch = subprocess.Popen(
            vde.command(folder, ports, vlans),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: signal_on_parent_death(signal.SIGKILL),
        )
        while True:
            with vde.management(folder) as running:
                if running:
                    return switch
            _require_running(switch)
            time.sleep(_START_POLL_S)


def _require_running(switch: subprocess.Popen[bytes]) -> None:
    """A guest cannot join a new switch, so the whole rack starts again."""
    if switch.poll() is not None:
        raise Fault(f"{vde.PROGRAM} ended with status {switch.returncode}")


def _record(log: TextIO, **event: Any) -> None:
    with _LOG_LOCK:
        log.write(json.dumps({"time": time.time(), **event}) + "\n")


def _latest_events(log: Path) -> dict[str, dict[str, Any]]:
    """The last event of each node that changed what it runs."""
    latest = {}
    with suppress(FileNotFoundError), log.open() as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                event = json.loads(line)
                if event["event"] not in ("erase", "vlan"):
                    latest[event["node"]] = event
    return latest


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.setswitchinterval(_SWITCH_THREADS_S)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    try:
        asyncio.run(run(Folder(Path(sys.argv[1]))))
    except (Fault, OSError) as error:
        sys.exit(f"rack: {error}")
