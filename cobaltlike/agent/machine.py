"""What the agent needs from a kernel. `linux.py` is the real one, and the lab has a stand-in."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from cobaltlike.agent.image_file import Frame
from cobaltlike.agent.protocol import Access, Action, Disk, Hardware
from cobaltlike.agent.work import Status, Work


class Partition(NamedTuple):
    """One partition of a disk. The offset and the size are in bytes."""

    number: int
    offset: int
    size: int
    uuid: str = ""


class Device(Protocol):
    """An open disk. Every method may raise OSError."""

    size: int
    sector: int

    def read(self, offset: int, length: int) -> bytes:
        """What the disk itself holds, whatever the page cache says."""

    def is_zero(self, offset: int, length: int) -> bool: ...

    def write(self, offset: int, data: bytes) -> None: ...

    def write_zeros(self, offset: int, length: int) -> None: ...

    def quick_erases(self) -> Mapping[str, Callable[[int, int], None]]:
        """The disk's own ways to erase an offset and a length, by name, with the best first."""

    def sync(self) -> None: ...


class Machine(Protocol):
    """A node. Methods raise OSError for a disk's trouble, and TaskFailed for any other."""

    def token(self) -> str:
        """The same until the node boots again."""

    def hardware(self) -> Hardware: ...

    def listen(self, work: Work) -> None:
        """Waits for LLDP, so that `hardware` names the switch ports from then on."""

    def disks(self) -> tuple[Disk, ...]:
        """Without optical drives and empty card readers."""

    def open(self, disk: Disk) -> AbstractContextManager[Device]:
        """For reading and writing."""

    def unpacked(self, frame: Frame) -> bytes:
        """As `frame.unpacked`, in the quickest way that it has. Several threads call it."""

    def extract(
        self, disk: Disk, partition: Partition, tar: Iterable[bytes], is_erased: bool, work: Work
    ) -> None:
        """Makes a file system and unpacks `tar` in it. The partition is not in a table yet."""

    def find_root(self, disk: Disk) -> int:
        """The number of the partition with the root file system."""

    def grow(self, disk: Disk) -> bool:
        """Makes the root file system fill its partition. False if it is one that cannot."""

    def configure(self, disk: Disk, access: Access) -> None: ...

    def start(self, disk: Disk, options: str, work: Work) -> None:
        """Replaces the running system with the disk's. If this returns, the agent ends."""

    def set_up_reboot(self, disk: Disk, options: str, name: str) -> None:
        """Writes the script of this name by which the disk loader starts the disk's system."""

    def reboot(self) -> None:
        """Through the firmware. If this returns, the agent ends."""

    def spare_memory(self) -> int:
        """The bytes that it can keep of an image, for the nodes that fetch from it."""

    def release_memory(self) -> None:
        """After a write, however it has ended: the image's bytes must not stay in memory."""

    def announce(self, action: Action, status: Status) -> None:
        """Hears that a task has begun, is done or has failed."""
