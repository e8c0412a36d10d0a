"""The program that controls a lab's switches, as the switch driver `command` wants one.

DIR/switches/control switch1 read 1 2
DIR/switches/control switch1 set 1=100 2=none

A simulated switch is only its file of VLANs. In a lab of guests, `vde_switch` starts from that
file, and is then told each change.
"""

import fcntl
import json
import os
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.disk import replace_file
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.vm import vde

_NONE = "none"
_LAST_VLAN = 4094


def write_program(folder: Folder) -> None:
    """Written at each start, since the lab's folder or its Python may have moved."""
    command = shlex.join([sys.executable, "-P", "-m", "cobaltlike.lab.switch", str(folder.path)])
    folder.switches.mkdir(exist_ok=True)
    replace_file(folder.switch_program, f'#!/bin/sh\nexec {command} "$@"\n'.encode(), 0o755)


@contextmanager
def saved_vlans(folder: Folder, switch: str) -> Iterator[dict[int, int]]:
    """The VLAN of each port that is in one. Nobody else changes the switch meanwhile."""
    descriptor = os.open(folder.switches / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield _read_file(folder.vlans(switch))
    finally:
        os.close(descriptor)


def _read_file(file: Path) -> dict[int, int]:
    try:
        return {int(port): int(vlan) for port, vlan in json.loads(file.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError):
        raise Fault(f"{file} is damaged; remove it, which isolates every port") from None


class LabSwitch:
    """One of a lab's switches."""

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder = folder
        self._name = name
        self._wiring = folder.read_wiring()
        if name not in self._wiring.switches:
            raise Fault(f"this lab has no switch {name!r}")
        if (folder.faults / name).exists():
            raise Unavailable("it has the fault dead")
        self._ports = {str(port): port for port in range(1, self._wiring.switches[name] + 1)}

    def read(self, ports: list[str]) -> list[str]:
        """A line for each of these ports that exists."""
        with (
            saved_vlans(self._folder, self._name) as vlans,
            vde.management(self._folder) as running,
        ):
            vlans = running.vlans() if running else vlans
        known = filter(self._ports.__contains__, ports)
        return [f"{port} {vlans.get(self._ports[port], _NONE)}" for port in known]

    def set(self, words: list[str]) -> None:
        """Each word is PORT=VLAN or PORT=none."""
        wanted = dict(map(self._move, words))
        with (
            saved_vlans(self._folder, self._name) as vlans,
            vde.management(self._folder) as running,
        ):
            before = dict(vlans)
            try:
                for port, vlan in wanted.items():
                    if running:
                        running.move(port, vlan)
                    if vlan is None:
                        vlans.pop(port, None)
                    else:
                        vlans[port] = vlan
            finally:
                if vlans != before:
                    self._save(before, vlans)

    def _move(self, word: str) -> tuple[int, int | None]:
        port, _, vlan = word.partition("=")
        if port not in self._ports:
            raise Fault(f"there is no port {port!r}")
        if vlan == _NONE:
            return self._ports[port], None
        if not (vlan.isdecimal() and len(vlan) < 5 and 1 <= int(vlan) <= _LAST_VLAN):
            raise Fault(f"{vlan!r} is neither {_NONE} nor a VLAN id from 1 to {_LAST_VLAN}")
        return self._ports[port], int(vlan)

    def _save(self, before: Mapping[int, int], vlans: Mapping[int, int]) -> None:
        text = json.dumps(vlans, indent=1, sort_keys=True)
        replace_file(self._folder.vlans(self._name), f"{text}\n".encode())
        with self._folder.rack_log.open("ab", buffering=0) as log:  # The rack appends to it too.
            for port in sorted({port for port, _ in before.items() ^ vlans.items()}):
                event = {"time": time.time(), "node": self._wiring.node_at(self._name, port)}
                event |= {"event": "vlan", "port": f"{self._name}:{port}", "vlan": vlans.get(port)}
                log.write(json.dumps(event).encode() + b"\n")


def main(path: str, name: str = "", verb: str = "", *words: str) -> int:
    try:
        if verb not in ("read", "set"):
            raise Fault("usage: control SWITCH read PORT... | control SWITCH set PORT=VLAN...")
        switch = LabSwitch(Folder(Path(path)), name)
        if verb == "set":
            switch.set(list(words))
        else:
            sys.stdout.writelines(f"{line}\n" for line in switch.read(list(words)))
    except (Fault, OSError) as error:
        print(error, file=sys.stderr)
        return os.EX_UNAVAILABLE if isinstance(error, Unavailable | OSError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
