"""Copies the daily accounting logs into a backup, and puts back what has been lost of them."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path

from cobaltlike.admin.account import Account
from cobaltlike.config.settings import Settings
from cobaltlike.host.disk import replace_file, sync

NAME = re.compile(r"(?:system-|reservation-)?[0-9]{8}")


def folder_of(settings: Settings) -> Path:
    return settings.accounting.folder or settings.state_dir / "accounting"


def measure(folder: Path) -> dict[Path, os.stat_result]:
    """Each log's size and mode."""
    paths = sorted(folder.iterdir()) if folder.exists() else []
    return {path: path.stat() for path in paths if NAME.fullmatch(path.name) and path.is_file()}


def copy(logs: Mapping[Path, os.stat_result], target: Path, account: Account) -> None:
    """Copy the whole lines that each log had when it was measured."""
    for path, status in logs.items():
        with account.acting(), path.open("rb") as file:
            content = file.read(status.st_size)
        (target / path.name).write_bytes(content[: content.rfind(b"\n") + 1])
        (target / path.name).chmod(stat.S_IMODE(status.st_mode))


def put_back(copies: Iterable[Path], folder: Path, account: Account) -> int:
    """Give each log the lines of its copy that it lacks. Returns how many logs lacked any."""
    mended = 0
    for source in copies:
        saved = source.read_bytes()
        mode = stat.S_IMODE(source.stat().st_mode)
        path = folder / source.name
        with account.acting():
            present = path.read_bytes() if path.exists() else b""
            if not present.startswith(saved):
                folder.mkdir(parents=True, exist_ok=True)
                replace_file(path, _merged(saved, present), mode)
                sync(folder)
                mended += 1
    return mended


def _merged(saved: bytes, present: bytes) -> bytes:
    """The saved lines, and then those of a log that was begun anew after it was lost."""
    if saved.startswith(present):
        return saved
    pairs = zip(saved.splitlines(keepends=True), present.splitlines(keepends=True), strict=False)
    shared = sum(len(line) for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return saved + present[shared:]
