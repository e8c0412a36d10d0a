"""A stand-in for a node's kernel, so that the real agent can run on files, without root.

machine = SimulatedMachine([folder / "node01.img"], hardware, on_kexec=boot)
agent = Agent(machine, "127.0.0.1:8261", pin, source="127.0.1.1")
threading.Thread(target=agent.run).start()
"""

import ctypes
import errno
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from cobaltlike.agent.image_file import Frame
from cobaltlike.agent.machine import Partition
from cobaltlike.agent.protocol import SCRIPT_PREFIX, Access, Action, Blame, Disk, Hardware, Progress
from cobaltlike.agent.storage.erase import spans
from cobaltlike.agent.storage.partitions import MARGIN, read_table
from cobaltlike.agent.work import Status, TaskFailed, Work

#: With this among its options, a kernel cannot be loaded by kexec.
NO_KEXEC = "lab.no_kexec"

_PUNCH_HOLE = 0x03  # FALLOC_FL_PUNCH_HOLE, with the FALLOC_FL_KEEP_SIZE that it requires.
_STEP = 1 << 20
_LIBC = ctypes.CDLL(None)


class DiskFault(StrEnum):
    """What can be wrong with all the disks of a simulated machine."""

    NO_DISK = "no-disk"
    READ_ONLY = "read-only"
    DISCARD_IGNORED = "discard-ignored"
    IO_ERROR = "io-error"


class SimulatedMachine:
    """A Machine whose disks are sparse files that exist already, each as large as its disk.

    The callbacks run in the agent's threads. `faults` and `access` may be changed at any time.
    """

    def __init__(
        self,
        files: Sequence[Path],
        hardware: Hardware,
        on_erase: Callable[[], None] = lambda: None,
        on_kexec: Callable[[str], None] = lambda options: None,
        on_reboot: Callable[[], None] = lambda: None,
        token: str | None = None,
    ) -> None:
        self.faults: set[DiskFault] = set()
        self.access: Access | None = None  # The latest, until the disk is erased or written.
        self._files = {f"sd{chr(ord('a') + index)}": file for index, file in enumerate(files)}
        self._hardware = hardware
        self._on_erase = on_erase
        self._on_kexec = on_kexec
        self._on_reboot = on_reboot
        self._token = token or secrets.token_urlsafe(32)

    def boot(self) -> None:
        """Makes a new token. An agent that is only started again finds the old one."""
        self._token = secrets.token_urlsafe(32)

    def token(self) -> str:
        return self._token

    def hardware(self) -> Hardware:
        return replace(self._hardware, disks=self.disks())

    def listen(self, work: Work) -> None:
        """Its interfaces have their neighbours from the start."""

    def disks(self) -> tuple[Disk, ...]:
        if DiskFault.NO_DISK in self.faults:
            return ()
        return tuple(
            Disk(
                name,
                file.stat().st_size,
                path=f"pci-0000:00:1f.2-ata-{port}.0",
                serial=file.stem,
                model="Simulated disk",
                read_only=DiskFault.READ_ONLY in self.faults,
            )
            for port, (name, file) in enumerate(self._files.items(), 1)
            if file.exists()
        )

    @contextmanager
    def open(self, disk: Disk) -> Iterator["FileDevice"]:
        with self._files[disk.name].open("r+b", buffering=0) as file:
            yield FileDevice(file.fileno(), lambda fault: fault in self.faults)

    def unpacked(self, frame: Frame) -> bytes:
        return frame.unpacked()

    def extract(
        self, disk: Disk, partition: Partition, tar: Iterable[bytes], is_erased: bool, work: Work
    ) -> None:
        """The archive itself goes into the partition."""
        position = partition.offset
        with self.open(disk) as device:
            for data in tar:
                if position + len(data) > partition.offset + partition.size:
                    raise TaskFailed(Blame.FIT, f"disk {disk.name} is too small for the files")
                device.write(position, data)
                position += len(data)

    def find_root(self, disk: Disk) -> int:
        """The largest partition counts as the root."""
        with self.open(disk) as device:
            partitions = read_table(device)
        if not partitions:
            raise TaskFailed(Blame.IMAGE, "the image has no root file system")
        return max(partitions, key=lambda partition: partition.size).number

    def grow(self, disk: Disk) -> bool:
        return True

    def configure(self, disk: Disk, access: Access) -> None:
        self.find_root(disk)
        self.access = access

    def start(self, disk: Disk, options: str, work: Work) -> None:
        self.find_root(disk)
        work.check()
        if NO_KEXEC in options.split():
            raise TaskFailed(Blame.KEXEC, "kexec cannot load vmlinuz: operation not permitted")
        self._on_kexec(options)

    def set_up_reboot(self, disk: Disk, options: str, name: str) -> None:
        """The script is only its name, in the space that is left for the second partition table."""
        self.find_root(disk)
        with self.open(disk) as device:
            device.write(device.size - MARGIN, f"{SCRIPT_PREFIX}{name}\n".encode())

    def scripts(self) -> Iterator[str]:
        """The names of those that a disk loader would find."""
        for disk in self.disks():
            with suppress(OSError), self.open(disk) as device:
                line = device.read(device.size - MARGIN, device.sector).partition(b"\n")[0]
                if line.startswith(SCRIPT_PREFIX.encode()):
                    yield line.decode().removeprefix(SCRIPT_PREFIX)

    def reboot(self) -> None:
        self._on_reboot()

    def spare_memory(self) -> int:
        """Little, since a thousand machines may share a process."""
        return 16 << 20

    def release_memory(self) -> None:
        """No job gets the memory of a simulated machine."""

    def announce(self, action: Action, status: Status) -> None:
        if action in (Action.ERASE, Action.WRITE):
            self.access = None
        if action is Action.ERASE and status.progress is Progress.DONE:
            self._on_erase()


class FileDevice:
    """A Device that is a file. It keeps the file sparse, and never reads its holes."""

    sector = 512

    def __init__(
        self, descriptor: int, has: Callable[[DiskFault], bool] = lambda fault: False
    ) -> None:
        self.size = os.fstat(descriptor).st_size
        self._descriptor = descriptor
        self._has = has

    def read(self, offset: int, length: int) -> bytes:
        self._fail_if(DiskFault.IO_ERROR, errno.EIO)
        return os.pread(self._descriptor, length, offset)

    def is_zero(self, offset: int, length: int) -> bool:
        return all(self.read(at, size) == bytes(size) for at, size in self._used(offset, length))

    def write(self, offset: int, data: bytes) -> None:
        self._check_writable()
        if offset + len(data) > self.size or os.pwrite(self._descriptor, data, offset) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write_zeros(self, offset: int, length: int) -> None:
        self._check_writable()
        span = (ctypes.c_int64(offset), ctypes.c_int64(length))
        if _LIBC.fallocate(self._descriptor, _PUNCH_HOLE, *span):  # Not every file system can.
            for at, size in self._used(offset, length):
                self.write(at, bytes(size))

    def quick_erases(self) -> Mapping[str, Callable[[int, int], None]]:
        return {"discard": self._discard}

    def sync(self) -> None:
        self._fail_if(DiskFault.IO_ERROR, errno.EIO)

    def _discard(self, offset: int, length: int) -> None:
        if not self._has(DiskFault.DISCARD_IGNORED):
            self.write_zeros(offset, length)

    def _used(self, offset: int, length: int) -> Iterator[tuple[int, int]]:
        """The parts of a range that are not holes."""
        end = offset + length
        while offset < end:
            try:
                start = os.lseek(self._descriptor, offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # Only a hole follows.
                    return
                raise
            offset = os.lseek(self._descriptor, start, os.SEEK_HOLE)
            yield from spans(start, min(offset, end), _STEP)

    def _check_writable(self) -> None:
        self._fail_if(DiskFault.IO_ERROR, errno.EIO)
        self._fail_if(DiskFault.READ_ONLY, errno.EROFS)

    def _fail_if(self, fault: DiskFault, code: int) -> None:
        if self._has(fault):
            raise OSError(code, os.strerror(code))
