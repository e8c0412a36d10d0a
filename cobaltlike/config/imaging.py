"""The settings for the agent and the image store."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Struct

from cobaltlike.agent import hints
from cobaltlike.config.values import Host, Port
from cobaltlike.parsing import fields
from cobaltlike.parsing.sizes import parse_size


def interface_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,14}", text, re.ASCII):
        raise ValueError("this must be the name of one network interface, such as eth1")
    return text


Size = Annotated[int, parse_size]
DiskHint = Annotated[str, hints.checked]


class Erase(StrEnum):
    """How a pool's disks are erased between users."""

    DISCARD = "discard"  # The quickest way that reads back as zeros.
    ZEROS = "zeros"
    NEVER = "never"


class StartBy(StrEnum):
    """How the agent starts a managed image."""

    KEXEC = "kexec"  # With a reboot as the fallback.
    REBOOT = "reboot"


class NodeShare(NamedTuple):
    """A number of nodes, or a percentage of a pool's."""

    number: float
    is_percentage: bool = False

    def of(self, nodes: int) -> int:
        return int(self.number * nodes / 100 if self.is_percentage else min(self.number, nodes))


ALL_NODES = NodeShare(100, is_percentage=True)


def node_share(text: str) -> NodeShare:
    if text == "all":
        return ALL_NODES
    if re.fullmatch(r"[0-9]{1,7}", text):
        return NodeShare(int(text))
    if (found := re.fullmatch(r"([0-9]{1,3}(\.[0-9]+)?) ?%", text)) and float(found[1]) <= 100:
        return NodeShare(float(found[1]), is_percentage=True)
    raise ValueError("this must be a number of nodes, a percentage up to 100%, or all")


class AgentSettings(Struct, frozen=True):
    """How nodes boot our ramdisk, and reach the head from it.

    The head listens for them on `system.callback.address`.
    """

    ramdisk: str = "agent"  # The folder with `vmlinuz` and `initrd`, as the loaders name it.
    options: Annotated[str, fields.kernel_options] = "console=tty0 console=ttyS0,115200"
    host: Host | None = None  # The head as nodes reach it, if that is not where it listens.
    port: Port = 8261
    image_port: Port = 8262  # Where the image store serves nodes.
    discover: bool = False  # Whether unknown machines are listed.


class Netboot(Struct, frozen=True):
    """Where our own dnsmasq serves the nodes."""

    interface: Annotated[str, interface_name]
    proxy: bool = False  # Whether another DHCP server gives the addresses.
    options: tuple[str, ...] = ()  # More lines of dnsmasq's configuration, for DHCP.


class ImageStoreSettings(Struct, frozen=True):
    """The `image_store` section of the settings."""

    folder: Path | None = None  # By default `images`, in the state folder.
    port: Port = 8263  # For users' calls over TLS.
    max_size: Size = 50 << 30
    quota: Size = 100 << 30
