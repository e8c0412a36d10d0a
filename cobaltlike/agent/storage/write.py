"""Writes an image to a disk as it arrives.

The partition table is written last, once the digest has been checked. Until then nothing can be
started from the disk, however the write ends.
"""

from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

from cobaltlike.agent.image_file import MAX_FRAME, DamagedImage, Format, decode
from cobaltlike.agent.machine import Device, Machine
from cobaltlike.agent.protocol import Blame, Disk, Task
from cobaltlike.agent.storage import partitions
from cobaltlike.agent.storage.disks import UNFINISHED, disk_id, disks_to_erase, too_small
from cobaltlike.agent.storage.erase import spans
from cobaltlike.agent.storage.partitions import MARGIN
from cobaltlike.agent.transfer.download import Download
from cobaltlike.agent.work import TaskFailed, Work, blaming_disk

_UNPACKERS = 4
_SYNC_EVERY = 256 << 20  # So that a failing disk shows soon, and a cancelled write ends soon.

_Piece = tuple[int, bytes]  # An offset, and what is there. The last is empty.


def write(machine: Machine, disk: Disk, task: Task, work: Work, address: str | None) -> str:
    """If anything fails after a relay has sent bytes, only the store's can show who is to blame."""
    assert task.source
    download = Download(machine, task.source, address, work, may_relay=True)
    try:
        return _write_from(download, machine, disk, task, work)
    except Exception:
        work.check()
        if not download.is_in_doubt:
            raise
    download = Download(machine, task.source, address, work, may_relay=False)
    done = _write_from(download, machine, disk, replace(task, is_erased=False), work)
    return f"{done}, at the second attempt and from the image store"


def _write_from(download: Download, machine: Machine, disk: Disk, task: Task, work: Work) -> str:
    assert task.source
    kind = Format(task.source.format)
    if disk.size <= 2 * MARGIN:
        raise too_small(disk, max(task.needs, 3 * MARGIN))
    work.advance(0, "writing the image")
    with machine.open(disk) as device:
        if kind is Format.DISK and device.sector != 512:
            cause = f"disk {disk.name} has sectors of {device.sector} bytes"
            raise TaskFailed(Blame.FIT, f"{cause}, and an image of a whole disk needs 512")
        # The head cannot know how far an earlier attempt got, but that attempt has left its mark.
        is_erased = task.is_erased and device.is_zero(0, MARGIN)
        _make_unstartable(device)
    pieces = _pieces(machine, download, disk, kind, task.needs)
    try:
        with closing(download), closing(pieces), work.interrupted_by(download.abort):
            download.begin()
            _WRITERS[kind](machine, disk, pieces, is_erased, work)
            is_grown = _grow(machine, disk, kind, work)
            download.wait_for_followers()
    except Exception as error:
        with suppress(OSError), machine.open(disk) as device:
            _make_unstartable(device)
        if isinstance(error, DamagedImage):
            raise TaskFailed(Blame.IMAGE, f"the image is damaged: {error}") from None
        raise
    remark = "" if is_grown else ", but could not grow its file system"
    return f"wrote the image to {disk.name}{remark}"


def _grow(machine: Machine, disk: Disk, kind: Format, work: Work) -> bool:
    work.advance(1, "growing the file system")
    root = machine.find_root(disk)
    if kind is Format.DISK:
        with machine.open(disk) as device:
            partitions.extend_table(device, grow=root)
    return kind is Format.TAR or machine.grow(disk)


def retract(machine: Machine, ids: Collection[str], chosen: Disk, keep: Sequence[str]) -> None:
    """Leaves nothing to find or to start on the disks with these ids, other than `chosen`."""
    for disk in disks_to_erase(machine.disks(), keep):
        if disk.name != chosen.name and disk_id(disk) in ids:
            with blaming_disk(disk), machine.open(disk) as device:
                if not device.is_zero(0, MARGIN):  # Or it has been erased since.
                    _make_unstartable(device)


def _make_unstartable(device: Device) -> None:
    device.write(0, UNFINISHED.ljust(device.sector, b"\0"))
    device.write_zeros(device.sector, MARGIN - device.sector)
    device.write_zeros(device.size - MARGIN, MARGIN)
    device.sync()


def _pieces(
    machine: Machine, download: Download, disk: Disk, kind: Format, needs: int
) -> Generator[_Piece, None, None]:
    """The image's contents. This ends without an error only if the digest is right."""
    room = partitions.whole_disk(disk.size).size if kind is Format.FILESYSTEM else disk.size
    unpacking: deque[tuple[int, Future[bytes]]] = deque()
    with ThreadPoolExecutor(_UNPACKERS) as pool:
        for frame in decode(download.read):
            end = frame.offset + frame.length
            if end > room:
                if 0 < needs < end:
                    raise DamagedImage("it is larger than its record says")
                raise too_small(disk, end + disk.size - room)
            unpacking.append((frame.offset, pool.submit(machine.unpacked, frame)))
            if len(unpacking) > _UNPACKERS:
                offset, data = unpacking.popleft()
                yield offset, data.result()
        download.check_digest()
        yield from ((offset, data.result()) for offset, data in unpacking)


def _write_tar(
    machine: Machine, disk: Disk, pieces: Iterator[_Piece], is_erased: bool, work: Work
) -> None:
    partition = partitions.whole_disk(disk.size)
    machine.extract(disk, partition, _with_gaps_filled(pieces, work), is_erased, work)
    for _ in pieces:  # An archive may end before its file does.
        work.check()
    with machine.open(disk) as device:
        partitions.write_table(device, [partition])


def _write_file_system(
    machine: Machine, disk: Disk, pieces: Iterator[_Piece], is_erased: bool, work: Work
) -> None:
    partition = partitions.whole_disk(disk.size)
    with machine.open(disk) as device:
        _copy(device, ((partition.offset + at, data) for at, data in pieces), is_erased, work)
        partitions.write_table(device, [partition])


def _write_disk(
    machine: Machine, disk: Disk, pieces: Iterator[_Piece], is_erased: bool, work: Work
) -> None:
    with machine.open(disk) as device:
        device.write(0, _copy(device, pieces, is_erased, work))
        device.sync()
        partitions.extend_table(device)


def _copy(device: Device, pieces: Iterable[_Piece], is_erased: bool, work: Work) -> bytes:
    """Returns what belongs in the disk's first MARGIN bytes, which it does not write."""
    held_back = bytearray(MARGIN)
    position = MARGIN
    unsynced = 0
    for offset, data in pieces:
        if offset < MARGIN:
            early = data[: MARGIN - offset]
            held_back[offset : offset + len(early)] = early
            offset, data = MARGIN, data[len(early) :]
        for gap in () if is_erased else spans(position, offset):
            work.check()
            device.write_zeros(*gap)
        work.check()
        device.write(offset, data)
        position = offset + len(data)
        unsynced += len(data)
        if unsynced >= _SYNC_EVERY:
            device.sync()
            unsynced = 0
    device.sync()
    return bytes(held_back)


def _with_gaps_filled(pieces: Iterable[_Piece], work: Work) -> Iterator[bytes]:
    position = 0
    for offset, data in pieces:
        for _, length in spans(position, offset, MAX_FRAME):
            work.check()
            yield bytes(length)
        yield data
        position = offset + len(data)


_WRITERS = {Format.TAR: _write_tar, Format.FILESYSTEM: _write_file_system, Format.DISK: _write_disk}
