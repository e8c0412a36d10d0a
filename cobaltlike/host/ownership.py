"""Paths that root relies on, in folders that it shares with others."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

_SHARED = stat.S_IWGRP | stat.S_IWOTH


def exposure(path: Path, shared: bool = False) -> str | None:
    """How somebody besides root and us could replace or change `path`, if they could.

    A `shared` folder may take other people's files, as long as its sticky bit protects ours.
    """
    steps = list(_steps(path.absolute()))
    for step in steps:
        status = step.lstat()
        if status.st_uid not in (0, os.geteuid()):
            return f"{step} belongs to uid {status.st_uid}"
        if status.st_mode & _SHARED and not stat.S_ISLNK(status.st_mode):
            if step == steps[-1] and not shared:
                return f"others may write to {step}"
            if not status.st_mode & stat.S_ISVTX:
                return f"others may write to {step}, which has no sticky bit"
    return None


def _steps(path: Path) -> Iterator[Path]:
    """Everything that the kernel passes on its way to `path`, through any links."""
    path.stat()  # Raises for a loop of links, which would never end below.
    for step in [*reversed(path.parents), path]:
        yield (step := step.parent.resolve() / step.name)
        if step.is_symlink():
            yield from _steps(step.parent / step.readlink())
