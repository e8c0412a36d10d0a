"""Decides which of a running node's file systems belong to its image."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from cobaltlike.imaging.limits import MAX_PATH, BadImage
from cobaltlike.parsing.text import quoted

_ROOT = PurePosixPath("/")
#: Their contents are never saved, even if nothing is mounted there.
_VOLATILE = [_ROOT / name for name in ("proc", "sys", "run")]
_STORAGE = re.compile(r"/dev/(?!loop)|//|.*:")  # The source of a disk or of a network mount.


class _Mount(NamedTuple):
    number: str
    inside: PurePosixPath  # The folder of the file system that is mounted.
    target: PurePosixPath
    kind: str
    source: str
    disks: frozenset[str]


class Layout(NamedTuple):
    """What to save of a node. All paths are absolute."""

    root_kind: str
    merged: list[str]  # Where other file systems of the root's disk are mounted.
    emptied: list[str]  # Folders that are saved without their contents.
    elsewhere: list[str]  # Those of them that are other disks or network mounts.
    swap_files: list[str]


def layout_of(survey: str) -> Layout:
    """`survey` is what the function of that name in node_archive.sh has printed."""
    mounts = dict[PurePosixPath, _Mount]()  # A later mount hides an earlier one.
    swap_files = []
    for line in filter(None, survey.split("\n")):
        match line.split(" "):
            case ["mount", number, inside, target, kind, source, *disks]:
                mount = _Mount(number, _path(inside), _path(target), kind, source, frozenset(disks))
                mounts[mount.target] = mount
            case ["swap", path]:
                swap_files.append(str(_path(path)))
            case _:
                raise BadImage("its list of mounts cannot be read")
    root = mounts.pop(_ROOT, None)
    if root is None:
        raise BadImage("its list of mounts does not have /")
    saved = [root]
    showing = {(root.number, root.inside): root}
    for mount in mounts.values():
        is_own = mount.number == root.number or (mount.disks and mount.disks <= root.disks)
        above = (
            showing.get((mount.number, path)) for path in (mount.inside, *mount.inside.parents)
        )
        if is_own and not any(_shows_again(mount, earlier) for earlier in above if earlier):
            saved.append(mount)
            showing[mount.number, mount.inside] = mount
    others = {*_VOLATILE, *(mounts.keys() - {mount.target for mount in saved})}
    emptied = sorted(path for path in others if others.isdisjoint(path.parents))
    merged = [m.target for m in saved[1:] if others.isdisjoint([m.target, *m.target.parents])]
    numbers = {mount.number for mount in saved}
    elsewhere = [
        mount.target
        for mount in map(mounts.get, emptied)
        if mount and mount.number not in numbers and _STORAGE.match(mount.source)
    ]
    return Layout(root.kind, _texts(merged), _texts(emptied), _texts(elsewhere), swap_files)


def _shows_again(mount: _Mount, earlier: _Mount) -> bool:
    """Whether it is a bind mount of what has another path. A subvolume only looks like one."""
    if mount.kind == "btrfs":
        return False
    return earlier.target / mount.inside.relative_to(earlier.inside) != mount.target


def _path(escaped: str) -> PurePosixPath:
    path = re.sub(r"\\(0[1-7][0-7]|134)", lambda found: chr(int(found[1], 8)), escaped)
    if len(path) > MAX_PATH:
        raise BadImage(f"the mount {quoted(path)} is longer than the limit of {MAX_PATH:,} bytes")
    return _ROOT / path


def _texts(paths: list[PurePosixPath]) -> list[str]:
    return list(map(str, paths))
