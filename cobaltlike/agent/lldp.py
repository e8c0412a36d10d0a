"""Learns by LLDP (IEEE 802.1AB) which switch port each interface is cabled to. It sends nothing."""

import fcntl
import select
import socket
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cobaltlike.agent.work import Work
from cobaltlike.parsing.text import printable

#: A link may take this long to come up. A switch then sends every 30 s, by default.
LINK_S = 10.0
LISTEN_S = LINK_S + 35

_CHECK_S = 0.5
_ETHER_TYPE = 0x88CC
_NEAREST_BRIDGE = bytes.fromhex("0180c200000e")  # No switch forwards frames with this address.
_END, _CHASSIS_ID, _PORT_ID, _TIME_TO_LIVE, _PORT_DESCRIPTION, _SYSTEM_NAME = range(6)
_CHASSIS_MAC, _CHASSIS_ADDRESS = 4, 5  # The subtypes of the ids.
_PORT_MAC, _PORT_ADDRESS, _PORT_LOCAL = 3, 4, 7
_MAX_NAME = 255

_GET_FLAGS, _SET_FLAGS = 0x8913, 0x8914
_UP, _RUNNING, _NO_ARP = 0x1, 0x40, 0x80
_FLAGS_REQUEST = struct.Struct("16sH22x")
_SOL_PACKET, _ADD_MEMBERSHIP, _MULTICAST = 263, 1, 0


class Neighbour(NamedTuple):
    """The other end of a cable, in its own words."""

    switch: str = ""
    port: str = ""


def parse_frame(frame: bytes) -> Neighbour | None:
    """None for anything but a sound LLDP frame that names a switch and a port."""
    if frame[:6] != _NEAREST_BRIDGE or frame[12:14] != _ETHER_TYPE.to_bytes(2):
        return None
    fields = _fields(frame[14:])
    if list(fields)[:3] != [_CHASSIS_ID, _PORT_ID, _TIME_TO_LIVE]:
        return None
    chassis, port = fields[_CHASSIS_ID], fields[_PORT_ID]
    if not (chassis and port and any(fields[_TIME_TO_LIVE][:2])):  # With 0, the port shuts down.
        return None
    switch = _text(fields.get(_SYSTEM_NAME, b"")) or _id(chassis, _CHASSIS_MAC, _CHASSIS_ADDRESS)
    name = _port_name(port, _text(fields.get(_PORT_DESCRIPTION, b"")))
    return Neighbour(switch, name) if switch and name else None


def _fields(data: bytes) -> dict[int, bytes]:
    """The first value of each type, in order. Empty if the frame is cut short."""
    fields: dict[int, bytes] = {}
    place = 0
    while place + 2 <= len(data):
        kind, length = divmod(int.from_bytes(data[place : place + 2]), 512)
        if kind == _END:
            break
        place += 2 + length
        if place > len(data):
            return {}
        fields.setdefault(kind, data[place - length : place])
    return fields


def _port_name(port: bytes, description: str) -> str:
    """A switch whose ids are addresses or indexes has the port's name in the description."""
    name = _id(port, _PORT_MAC, _PORT_ADDRESS)
    is_index = port[0] == _PORT_LOCAL and name.isdecimal()
    is_nameless = is_index or port[0] in (_PORT_MAC, _PORT_ADDRESS)
    return description if is_nameless and len(description.split()) == 1 else name


def _id(value: bytes, *binary_subtypes: int) -> str:
    return value[1:].hex(":")[:_MAX_NAME] if value[0] in binary_subtypes else _text(value[1:])


def _text(value: bytes) -> str:
    return printable(" ".join(value.rstrip(b"\0").decode(errors="replace").split()))[:_MAX_NAME]


def listen(interfaces: Iterable[str], work: Work) -> dict[str, Neighbour]:
    """Neighbours by interface. It ends early once every interface with a link has heard one."""
    heard: dict[str, Neighbour] = {}
    began = time.monotonic()
    with ExitStack() as stack:
        waiting: dict[socket.socket, str] = {}
        for name in interfaces:
            with suppress(OSError):  # Its driver may lack firmware.
                waiting[stack.enter_context(_listening(name))] = name
        while waiting and (waited_s := time.monotonic() - began) < LISTEN_S:
            if waited_s > LINK_S and not any(map(_has_link, waiting, waiting.values())):
                break
            work.advance(waited_s / LISTEN_S, "listening for LLDP")
            for line in select.select(list(waiting), [], [], _CHECK_S)[0]:
                with suppress(OSError):
                    if neighbour := parse_frame(line.recv(1 << 14, socket.MSG_DONTWAIT)):
                        heard[waiting.pop(line)] = neighbour
    return heard


@contextmanager
def _listening(name: str) -> Iterator[socket.socket]:
    """The interface is up meanwhile, but neither answers ARP nor takes a route by IPv6."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as line:
        with suppress(FileNotFoundError):
            Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
        before = _flags(line, name)
        _set_flags(line, name, before | _UP | _NO_ARP)
        try:
            line.bind((name, _ETHER_TYPE))
            index = socket.if_nametoindex(name)
            group = struct.pack("iHH8s", index, _MULTICAST, 6, _NEAREST_BRIDGE)
            line.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, group)
            yield line
        finally:
            with suppress(OSError):
                _set_flags(line, name, before)


def _has_link(line: socket.socket, name: str) -> bool:
    with suppress(OSError):
        return bool(_flags(line, name) & _RUNNING)
    return False


def _flags(line: socket.socket, name: str) -> int:
    reply = fcntl.ioctl(line, _GET_FLAGS, _FLAGS_REQUEST.pack(name.encode(), 0))
    return int(_FLAGS_REQUEST.unpack(reply)[1])


def _set_flags(line: socket.socket, name: str, flags: int) -> None:
    fcntl.ioctl(line, _SET_FLAGS, _FLAGS_REQUEST.pack(name.encode(), flags))
