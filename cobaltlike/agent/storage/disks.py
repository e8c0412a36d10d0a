"""Which disk gets the image, and which disks are erased."""

import hashlib
from collections.abc import Iterable, Sequence

from cobaltlike.agent import hints
from cobaltlike.agent.protocol import Action, Blame, Disk, Task
from cobaltlike.agent.work import TaskFailed
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import natural_key

#: In the first sector of a disk whose write has begun and has not succeeded.
UNFINISHED = b"cobaltlike has not finished writing this disk\n"


def choose_disk(disks: Sequence[Disk], task: Task) -> Disk:
    """The smallest that fits. The order of `disks` and their kernel names play no part."""
    if task.written:
        return _written_disk(disks, task)
    fixed = [disk for disk in disks if not disk.removable]
    if not fixed:
        others = f" other than removable ones ({_names(disks)})" if disks else ""
        raise TaskFailed(Blame.NODE, f"the node has no disk{others}")
    named = [disk for disk in fixed if not task.disk or hints.matches(task.disk, disk)]
    if not named:
        raise TaskFailed(Blame.NODE, f"no disk matches the hint {task.disk}")
    allowed = [disk for disk in named if not _is_kept(disk, task.keep)]
    if not allowed:
        raise TaskFailed(Blame.NODE, f"no disk is left, since keep_disks names {_names(named)}")
    writable = [disk for disk in allowed if not disk.read_only]
    if not writable:
        raise TaskFailed(Blame.NODE, f"every disk is read-only ({_names(allowed)})")
    fitting = [disk for disk in writable if disk.size >= task.needs]
    if not fitting:
        raise too_small(max(writable, key=lambda disk: disk.size), task.needs)
    return min(fitting, key=_order)


def disk_id(disk: Disk) -> str:
    """The same at every boot. Its place counts only for a disk that has no number of its own."""
    facts = (disk.wwn, disk.serial, disk.size, "" if disk.wwn or disk.serial else disk.path)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def disks_to_erase(disks: Iterable[Disk], keep: Sequence[str]) -> list[Disk]:
    """All but the kept ones, and removable media that nobody could have written."""
    return [d for d in disks if not _is_kept(d, keep) and not (d.removable and d.read_only)]


def too_small(disk: Disk, needs: int) -> TaskFailed:
    sizes = f"it has {as_size(disk.size)}, and the image needs {as_size(needs)}"
    return TaskFailed(Blame.FIT, f"disk {disk.name} is too small: {sizes}")


def _written_disk(disks: Sequence[Disk], task: Task) -> Disk:
    """A job's system is started whatever the settings have come to say about its disk."""
    same = [disk for disk in disks if disk_id(disk) == task.written]
    if not same:
        raise TaskFailed(Blame.NODE, "the disk that has the image is gone")
    named = [disk for disk in same if not task.disk or hints.matches(task.disk, disk)]
    allowed = [disk for disk in named or same if not _is_kept(disk, task.keep)]
    if not allowed and task.action is Action.CONFIGURE:
        raise TaskFailed(Blame.FIT, f"keep_disks now names {_names(same)}, which has the image")
    return min(allowed or named or same, key=_order)


def _order(disk: Disk) -> tuple[object, ...]:
    return disk.size, natural_key(disk.path), disk.serial, natural_key(disk.name)


def _is_kept(disk: Disk, keep: Sequence[str]) -> bool:
    return any(hints.matches(hint, disk) for hint in keep)


def _names(disks: Iterable[Disk]) -> str:
    return ", ".join(disk.name for disk in disks)
