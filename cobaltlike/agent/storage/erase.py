"""Erases a node's disks, and checks that by reading back.

Marks are written first, at places that the disk cannot foresee. Without them, a disk that ignores
a discard would pass wherever the samples met blocks that were empty anyway.
"""

import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

from cobaltlike.agent.machine import Device, Machine
from cobaltlike.agent.protocol import Blame, Disk, Task
from cobaltlike.agent.storage.disks import UNFINISHED, disk_id, disks_to_erase
from cobaltlike.agent.work import TaskFailed, Work, blaming_disk

#: A disk up to this size is read back whole.
WHOLE_READ = 1 << 30

_MARKS = 1024
_MARKS_BEFORE_WHOLE_READ = 8
_ENDS = 16 << 20  # Always read back, since partition tables and RAID labels are there.
_QUICK_STEP = 1 << 30
_STEP = 32 << 20

_Advance = Callable[[float, str], None]


def erase(machine: Machine, task: Task, work: Work) -> str:
    ways: dict[str, str] = {}
    # A slow controller may show its disks only while the others are being erased.
    while disks := [disk for disk in _disks_of(task, machine) if disk.name not in ways]:
        ways |= _erase_together(machine, disks, task.zeros, work)
    if not (ways or machine.disks()):  # A disk that is missing may come back with a user's data.
        raise TaskFailed(Blame.NODE, "the node has no disk")
    if not ways:
        return "found no disk to erase"
    return "erased " + ", ".join(f"{name} by {way}" for name, way in sorted(ways.items()))


def spans(start: int, end: int, step: int = _STEP) -> Iterator[tuple[int, int]]:
    """Offsets and lengths that cover a range, so that work on it can be cancelled in between."""
    return ((offset, min(step, end - offset)) for offset in range(start, end, step))


def _disks_of(task: Task, machine: Machine) -> list[Disk]:
    disks = disks_to_erase(machine.disks(), task.keep)
    if task.only is None:
        return disks
    return [disk for disk in disks if disk_id(disk) in task.only or _is_unfinished(machine, disk)]


def _is_unfinished(machine: Machine, disk: Disk) -> bool:
    if disk.read_only or not disk.size:
        return False
    with blaming_disk(disk), machine.open(disk) as device:
        return device.read(0, device.sector).startswith(UNFINISHED)


def _erase_together(machine: Machine, disks: list[Disk], zeros: bool, work: Work) -> dict[str, str]:
    """The first failure ends the others, so that it is reported at once."""
    fractions = dict.fromkeys(disks, 0.0)
    total = sum(disk.size for disk in disks) or 1
    together = Work()

    def erase_one(disk: Disk) -> tuple[str, str]:
        def advance(fraction: float, way: str) -> None:
            together.check()
            fractions[disk] = fraction
            done = sum(each.size * fractions[each] for each in disks)
            work.advance(done / total, f"erasing {disk.name} by {way}")

        if disk.read_only:
            raise TaskFailed(Blame.NODE, f"disk {disk.name} is read-only, so it cannot be erased")
        if not disk.size:
            raise TaskFailed(Blame.NODE, f"disk {disk.name} failed: it reports no size")
        with blaming_disk(disk), machine.open(disk) as device:
            return disk.name, _erase_device(disk, device, zeros, advance)

    with ThreadPoolExecutor(len(disks)) as pool:
        try:
            futures = [pool.submit(erase_one, disk) for disk in disks]
            return dict(future.result() for future in as_completed(futures))
        finally:
            together.cancel()


def _erase_device(disk: Disk, device: Device, zeros: bool, advance: _Advance) -> str:
    """Returns the name of the way that worked."""

    def attempt(way: str, clear: Callable[[int, int], None], step: int) -> bool:
        marks = _write_marks(disk, device, lambda: advance(0, way))
        for offset, length in spans(0, device.size, step):
            advance(offset / device.size, way)
            clear(offset, length)
        device.sync()
        for offset, length in _samples(device, marks):
            advance(1, way)
            if not device.is_zero(offset, length):
                return False
        return True

    for way, clear in () if zeros else device.quick_erases().items():
        with suppress(OSError):  # A disk that is really broken fails again below.
            if attempt(way, clear, _QUICK_STEP):
                return way
    if attempt("zeros", device.write_zeros, _STEP):
        return "zeros"
    raise TaskFailed(Blame.NODE, f"disk {disk.name} still holds data after zeros were written")


def _write_marks(disk: Disk, device: Device, check: Callable[[], None]) -> list[int]:
    """In the first sector, the last, and a random one in each of many equal parts."""
    chance = random.Random()
    sectors = device.size // device.sector
    count = min(sectors, _MARKS if device.size > WHOLE_READ else _MARKS_BEFORE_WHOLE_READ)
    places = {
        chance.randrange(n * sectors // count, (n + 1) * sectors // count) for n in range(count)
    }
    marks = sorted(place * device.sector for place in places | {0, sectors - 1})
    mark = b"cobaltlike erase mark " + chance.randbytes(16).hex().encode()
    mark = mark.ljust(device.sector, b".")
    for offset in marks:
        check()
        device.write(offset, mark)
    device.sync()
    for offset in marks:
        check()
        if device.read(offset, device.sector) != mark:
            raise TaskFailed(Blame.NODE, f"disk {disk.name} does not keep what is written to it")
    return marks


def _samples(device: Device, marks: list[int]) -> Iterator[tuple[int, int]]:
    yield from ((offset, device.sector) for offset in marks)
    if device.size <= WHOLE_READ:
        yield from spans(0, device.size)
    else:
        yield from ((0, _ENDS), (device.size - _ENDS, _ENDS))
