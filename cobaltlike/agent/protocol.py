"""What the agent and the system daemon say to each other.

There is one call, `poll_agent_task`, by JSON-RPC over TLS: the agent sends a Report, and gets the
Task that it should be doing, or nothing. It calls about once a second while it works, and again at
once otherwise, since the head then holds the reply back for up to `LONGEST_POLL_S`. Either side may
be killed at any moment, so every report and every task can be repeated.
"""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum

METHOD = "poll_agent_task"
LONGEST_POLL_S = 10

#: Words of the ramdisk's kernel command line: `HOST:PORT`, and the SHA-256 of the head's
#: certificate (DER) in hexadecimal. The agent talks to nobody who shows another certificate.
HEAD_OPTION = "cobaltlike.agent"
PIN_OPTION = "cobaltlike.pin"

#: The attributes of a Disk by which an admin can name it.
HINT_KEYS = ("name", "path", "serial", "wwn", "model", "size", "rotational")

#: How the name of a script for the disk loader begins. It is at the top of a file system.
SCRIPT_PREFIX = "cobaltlike-boot-"


def script_name(token: str) -> str:
    """The rest of that name, for one boot. It has no zero, since GRUB drops leading ones."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()[:32].replace("0", "f")


class Action(StrEnum):
    """What a task asks for."""

    LISTEN = "listen"  # For LLDP. It ends within a minute, and its last report has the hardware.
    ERASE = "erase"  # Every disk that is not to be kept.
    WRITE = "write"  # The image to the chosen disk, with its digest checked. Then grow it.
    CONFIGURE = "configure"  # Keys, account and host name, in place of any earlier run's.
    START = "start"  # kexec into the image on the chosen disk. Only a failure is ever reported.
    #: These two take the place of START, with the same id.
    SET_UP_REBOOT = "set-up-reboot"  # Write the script for the disk loader.
    REBOOT = "reboot"  # The node's link is at that loader now. Only a failure is ever reported.


class Progress(StrEnum):
    """How far the agent is with a task."""

    WORKING = "working"
    WAITING = "waiting"  # For the image store, which it keeps trying.
    DONE = "done"
    FAILED = "failed"


class Blame(StrEnum):
    """Whose fault a failed task is."""

    NODE = "node"  # No disk, a read-only disk, an I/O error, an erase that does not read back.
    IMAGE = "image"  # A wrong digest, a damaged archive, no kernel, no root file system.
    FIT = "fit"  # Both are sound, but no disk is large enough.
    KEXEC = "kexec"  # Both may be sound, and a reboot may start the image.


@dataclass(frozen=True)
class Disk:
    """One whole disk of a node."""

    name: str  # The kernel's, such as sda. It may differ from boot to boot.
    size: int  # In bytes.
    path: str = ""  # Its place on the buses, which stays the same.
    serial: str = ""
    wwn: str = ""
    model: str = ""
    rotational: bool = False
    removable: bool = False
    read_only: bool = False


@dataclass(frozen=True)
class Interface:
    """One network interface of a node."""

    name: str
    mac: str  # In lower case, with colons.
    speed_mbit: int | None = None
    switch: str = ""  # What its neighbour says by LLDP: the system's name,
    port: str = ""  # and the port's.


@dataclass(frozen=True)
class Hardware:
    """What the agent finds in a node."""

    cpu: str = ""
    cores: int = 0
    memory: int = 0  # In bytes.
    disks: tuple[Disk, ...] = ()
    interfaces: tuple[Interface, ...] = ()
    gpus: tuple[str, ...] = ()  # The PCI ids of each, as in 10de:20b0.
    firmware: str = "bios"  # Or uefi.
    firmware_version: str = ""
    serial: str = ""


@dataclass(frozen=True)
class Report:
    """What the agent says in each call."""

    #: The agent makes this up once for each boot, and keeps it where it outlives the process. The
    #: head takes the first one that comes from the node's address after it has cycled the power.
    token: str
    macs: tuple[str, ...]
    hardware: Hardware | None = None  # Sent in every report that is not about a task.
    task: int | None = None  # The id of the last task that it was given.
    progress: Progress | None = None
    fraction: float = 0
    detail: str = ""  # What it is doing, or has done, or why it failed: a phrase in lower case.
    blame: Blame | None = None
    disk: str = ""  # The id of the disk to which the task has written.
    firmware: str = "bios"  # Or uefi.


@dataclass(frozen=True)
class Source:
    """Where to fetch an image: GET https://`server`/images/`digest`, with the token as a bearer."""

    server: str  # HOST:PORT.
    pin: str
    digest: str  # The SHA-256 of the stored file, in hexadecimal.
    size: int  # Of the stored file.
    format: str  # One of image_file.Format.


@dataclass(frozen=True)
class Relay:
    """A node's place in a chain of nodes that pass an image on. Any reply may change it."""

    chain: str  # Its name.
    key: str = field(repr=False)  # A certificate and its private key, which only its nodes get.
    pin: str
    address: str  # Where to listen. It is the node's address as the head sees it.
    port: int
    sources: tuple[str, ...] = ()  # HOST:PORT of some nodes before this one, the nearest first.


@dataclass(frozen=True)
class Access:
    """Who gets into the node during one run."""

    hostname: str
    user: str  # Gets an account, which the keys open.
    uid: int | None
    authorized_keys: tuple[str, ...]
    host_key: str  # Ed25519, in OpenSSH's format. It replaces all of the image's host keys.
    host_public_key: str
    instance_id: str  # For cloud-init.
    user_data: str = ""
    login_key: str = ""  # The private key with which the user and root log in to the other nodes.
    #: Addresses by name: the job's nodes, then others that may yet join it as spares.
    nodes: dict[str, str] = field(default_factory=dict)
    #: The addresses of its experiment interfaces, each with the length of its prefix, by MAC.
    #: That of an interface which is in none of the job's networks is empty.
    interfaces: dict[str, str] = field(default_factory=dict)
    #: The names of each address on the job's private networks, for /etc/hosts.
    private_hosts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    gives_root: bool = True  # The user gets sudo, and the keys log in as root too.


@dataclass(frozen=True)
class Task:
    """One step for the agent. A reply with none, or another id, action or `keep`, ends it."""

    id: int
    action: Action
    #: Hints are terms such as `serial=S3Z9,size>=200G`, which `hints.py` reads.
    disk: str = ""  # The hint for the image's disk. The smallest of those that fit is taken.
    keep: tuple[str, ...] = field(default=())  # A hint for each kind of disk never to be written.
    written: str = ""  # The id of the disk that has the image, which wins over the hint.
    needs: int = 0  # The bytes of disk that the image needs.
    zeros: bool = False  # For ERASE: write zeros without trying anything quicker.
    #: For ERASE: spare all disks but those with these ids, and those with an unfinished write.
    only: tuple[str, ...] | None = None
    source: Source | None = None  # For WRITE.
    relay: Relay | None = None  # For WRITE.
    is_erased: bool = False  # For WRITE: the disks read as zeros, so gaps need not be written.
    replaces: str = ""  # For WRITE: the id of a disk whose image must no longer be found.
    is_paused: bool = False  # For WRITE: fetch nothing, until a reply says otherwise.
    access: Access | None = None  # For CONFIGURE.
    options: str = ""  # For a start: what to add to the kernel's command line.
