"""The real Machine: a node that runs our ramdisk."""

import ctypes
import errno
import fcntl
import logging
import os
import secrets
import struct
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from cobaltlike.agent import hardware, libdeflate, memory
from cobaltlike.agent.image_file import Frame
from cobaltlike.agent.image_root.configure import Network, configure
from cobaltlike.agent.image_root.grub_script import write_script
from cobaltlike.agent.image_root.kernels import command_line, newest_kernel, require_linux
from cobaltlike.agent.image_root.private_networks import with_init
from cobaltlike.agent.lldp import Neighbour
from cobaltlike.agent.machine import Partition
from cobaltlike.agent.protocol import Access, Action, Blame, Disk, Hardware
from cobaltlike.agent.storage import mounts
from cobaltlike.agent.storage.block_device import LIBC, BlockDevice, checked, open_disk
from cobaltlike.agent.storage.file_systems import fitted_fstab
from cobaltlike.agent.work import Status, TaskFailed, Work

_TOKEN = Path("/run/token")
_CONTROL_MAC = Path("/run/boot-mac")
_EXT4_RESIZE = 0x40086610
_KEXEC_FILE_LOAD = 320  # On x86-64.
_NO_INITRD = 4
_REBOOT_KEXEC = 0x45584543
_REBOOT_RESTART = 0x01234567
_MKE2FS = ("/bin/mke2fs", "-qF", "-t", "ext4", "-L", "root")
_TOO_NEW = "^orphan_file,^metadata_csum_seed"  # For the e2fsck of older images.
_TAR = ("/bin/tar", "-xpf-", "--numeric-owner", "--acls", "--xattrs", "--xattrs-include=*")

_log = logging.getLogger(__name__)


class LinuxMachine:
    """It assumes that the whole machine is the agent's, so it is for the ramdisk alone."""

    def __init__(self) -> None:
        memory.overwrite_what_is_freed()
        mounts.unmount_all()
        self._neighbours: dict[str, Neighbour] = {}

    def token(self) -> str:
        if not _TOKEN.exists():
            fresh = _TOKEN.with_suffix(".new")
            fresh.write_text(secrets.token_urlsafe(32))
            fresh.replace(_TOKEN)
        return _TOKEN.read_text()

    def hardware(self) -> Hardware:
        return hardware.inspect(Path("/"), self._neighbours)

    def listen(self, work: Work) -> None:
        control_mac = _CONTROL_MAC.read_text().strip()
        self._neighbours = hardware.hear_neighbours(Path("/"), control_mac, work)

    def disks(self) -> tuple[Disk, ...]:
        return hardware.list_disks(Path("/"))

    def open(self, disk: Disk) -> AbstractContextManager[BlockDevice]:
        return open_disk(disk.name, os.O_RDWR)

    def unpacked(self, frame: Frame) -> bytes:
        return libdeflate.unpacked(frame)

    def extract(
        self, disk: Disk, partition: Partition, tar: Iterable[bytes], is_erased: bool, work: Work
    ) -> None:
        with self.open(disk) as device:
            device.reread_table()
            device.add_partition(partition)
        name = mounts.device_of(disk, partition)
        extended = "nodiscard,assume_storage_prezeroed=1" if is_erased else "nodiscard"
        if errors := _run([*_MKE2FS, "-O", _TOO_NEW, "-E", extended, name], (), work):
            raise TaskFailed(Blame.NODE, f"disk {disk.name} failed: {errors[-1]}")
        mounts.mount(name, mounts.TOP, "ext4")
        try:
            errors = _run([*_TAR, "--warning=none", "-C", str(mounts.TOP)], tar, work)
            mounts.flush()
        finally:
            mounts.unmount_all()
        for code in (errno.EIO, errno.EROFS, errno.ENOSPC):
            if any(line.endswith(os.strerror(code)) for line in errors):
                if code == errno.ENOSPC:
                    raise TaskFailed(Blame.FIT, f"disk {disk.name} is too small for the files")
                raise OSError(errno.EIO, os.strerror(errno.EIO))
        if errors:
            raise TaskFailed(Blame.IMAGE, f"the image's archive is damaged: {errors[0]}")

    def find_root(self, disk: Disk) -> int:
        with mounts.mounted_system(disk, writable=False) as system:
            return system.root.partition.number

    def grow(self, disk: Disk) -> bool:
        with mounts.mounted_system(disk, writable=True) as system:
            if system.root.kind != "ext4":
                return False
            blocks = system.root.partition.size // os.statvfs(mounts.TOP).f_bsize
            descriptor = os.open(mounts.TOP, os.O_RDONLY)
            try:
                fcntl.ioctl(descriptor, _EXT4_RESIZE, struct.pack("Q", blocks))
            except OSError as error:
                if error.errno == errno.EIO:
                    raise
                return False
            finally:
                os.close(descriptor)
            return True

    def configure(self, disk: Disk, access: Access) -> None:
        mac = _CONTROL_MAC.read_text().strip()
        network = Network(mac, Path("/etc/resolv.conf").read_text())
        with mounts.mounted_system(disk, writable=True) as (folder, root, _, file_systems):
            configure(folder, access, network)
            folder.edit("/etc/fstab", fitted_fstab(folder.read("/etc/fstab"), root, file_systems))

    def start(self, disk: Disk, options: str, work: Work) -> None:
        with mounts.mounted_system(disk, writable=False) as system:
            _load(*_what_to_start(system, options))
        os.sync()
        work.check()
        LIBC.reboot(_REBOOT_KEXEC)
        raise TaskFailed(Blame.KEXEC, f"kexec failed: {os.strerror(ctypes.get_errno()).lower()}")

    def set_up_reboot(self, disk: Disk, options: str, name: str) -> None:
        # A writable mount replays the journals, which GRUB cannot do.
        with mounts.mounted_system(disk, writable=True) as system:
            kernel, initrd, line = _what_to_start(system, options)
            volume, kernel_path = mounts.locate(kernel)
            other, initrd_path = mounts.locate(initrd) if initrd else (volume, "")
        if other != volume:
            raise TaskFailed(Blame.IMAGE, "the kernel and its initrd are in two file systems")
        with mounts.mounted_top(disk, volume) as top:
            write_script(top, name, kernel_path, initrd_path, line)

    def reboot(self) -> None:
        os.sync()
        LIBC.reboot(_REBOOT_RESTART)
        raise TaskFailed(Blame.NODE, f"reboot failed: {os.strerror(ctypes.get_errno()).lower()}")

    def spare_memory(self) -> int:
        return memory.spare_memory()

    def release_memory(self) -> None:
        memory.release_memory()

    def announce(self, action: Action, status: Status) -> None:
        _log.info("%s: %s", action, status.detail or status.progress)


def _run(argv: list[str], feed: Iterable[bytes], work: Work) -> list[str]:
    """Returns the lines that the program printed if it failed, and none otherwise."""
    with tempfile.TemporaryFile(dir="/run") as log:
        child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert child.stdin
        try:
            with work.interrupted_by(child.kill):
                with suppress(BrokenPipeError):
                    for data in feed:
                        child.stdin.write(data)
                        if os.fstat(log.fileno()).st_size > 1 << 16:
                            break  # It has failed, and its complaints would fill the memory.
                child.communicate()
        finally:
            child.kill()
            child.wait()
        work.check()
        log.seek(0)
        lines = log.read(1 << 16).decode(errors="replace").strip().splitlines()
    return (
        (lines or [f"{argv[0]} ended with status {child.returncode}"]) if child.returncode else []
    )


def _what_to_start(system: mounts.System, options: str) -> tuple[Path, Path | None, str]:
    """The kernel, its initrd and its command line."""
    kernel, initrd = newest_kernel(system.folder)
    require_linux(kernel)
    ours = Path("/proc/cmdline").read_text()
    options = with_init(system.folder, options)
    return kernel, initrd, command_line(system.root, system.subvolume, bool(initrd), ours, options)


def _load(kernel: Path, initrd: Path | None, command: str) -> None:
    line = command.encode() + b"\0"
    with ExitStack() as stack:
        files = [stack.enter_context(f.open("rb")).fileno() if f else -1 for f in (kernel, initrd)]
        flags = ctypes.c_ulong(0 if initrd else _NO_INITRD)
        try:
            checked(LIBC.syscall(_KEXEC_FILE_LOAD, *files, ctypes.c_ulong(len(line)), line, flags))
        except OSError as error:
            cause = f"kexec cannot load {kernel.name}: {(error.strerror or '').lower()}"
            raise TaskFailed(
                Blame.NODE if error.errno == errno.EIO else Blame.KEXEC, cause
            ) from None
