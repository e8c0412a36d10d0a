"""Writes out the files of etc/, and leaves alone what an admin has edited."""

import hashlib
import json
import re
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from cobaltlike.config import secrets
from cobaltlike.config.settings import DEFAULT_FILE
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.parsing.text import quoted

SHIPPED = Path(__file__).with_name("etc")

_SHIPPED_PROGRAM = "/opt/cobaltlike/bin/cobaltlike"


class InstallOutcome(StrEnum):
    """What installing did with one file."""

    WRITTEN = "written"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    KEPT = "kept, as it was edited"
    BESIDE = "kept, as it was edited; the new version is beside it, as .new"


def install(root: Path, program: Path) -> Iterator[tuple[Path, InstallOutcome]]:
    """A record of what was written tells an earlier version's file from an edited one."""
    command = _as_command(program)
    folder = root / DEFAULT_FILE.parent.relative_to("/")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / secrets.FOLDER).mkdir(mode=0o700, exist_ok=True)
    record = folder / ".setup.json"
    digests = _read_record(record)
    for source in sorted(path for path in SHIPPED.rglob("*") if path.is_file()):
        name = f"etc/{source.relative_to(SHIPPED)}"
        content = source.read_text().replace(_SHIPPED_PROGRAM, command).encode()
        result = _place(root / name, content, digests.get(name))
        digests[name] = _digest(content)
        _write(record, json.dumps(digests, indent=2).encode())
        yield root / name, result


def _place(path: Path, content: bytes, last_digest: str | None) -> InstallOutcome:
    if not (path.exists() or path.is_symlink()):
        _write(path, content)
        return InstallOutcome.WRITTEN
    present = path.read_bytes() if path.exists() else b""
    if present == content:
        return InstallOutcome.UNCHANGED
    if _digest(present) == last_digest and not path.is_symlink():
        _write(path, content)
        return InstallOutcome.UPDATED
    if _digest(content) == last_digest:
        return InstallOutcome.KEPT
    _write(path.with_name(f"{path.name}.new"), content)
    return InstallOutcome.BESIDE


def _as_command(program: Path) -> str:
    """A path as the first word of ExecStart=."""
    text = str(program)
    if not (program.is_absolute() and text.isprintable()) or re.search(r"[\"'\\$]", text):
        raise Fault(f"systemd cannot run {quoted(text)}; it needs an absolute path without \"'\\$")
    text = text.replace("%", "%%")
    return f'"{text}"' if " " in text else text


def _read_record(path: Path) -> dict[str, str]:
    """Without one, every file that differs counts as edited."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)
