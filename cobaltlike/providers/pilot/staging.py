"""Copying between the head node and a pilot's sandbox.

RADICAL-Pilot's own stager splits paths at spaces, and takes a copy that failed for done.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from cobaltlike.providers.pilot.request import Transfer


def stage(transfers: Iterable[Transfer], sandbox: Path, direction: str) -> list[str]:
    """Copy all that can be copied, and return what went wrong. Relative paths are the sandbox's."""
    problems = []
    for source, target in transfers:
        try:
            _copy(sandbox / source, sandbox / target, into=target.endswith("/"))
        except OSError as error:
            problems.append(f"cannot stage {direction} {source}: {error.strerror or error}")
    return problems


def copy_profiles(folders: Iterable[Path], target: Path) -> None:
    for folder in folders:
        for profile in folder.rglob("*.prof"):
            _copy(profile, target / profile.relative_to(folder))


def _copy(source: Path, target: Path, into: bool = False) -> None:
    source.stat()
    if into:
        target /= source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        if target.resolve().is_relative_to(source.resolve()):
            raise OSError(f"its copy {target} would lie within it")
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)
