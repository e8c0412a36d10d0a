"""Files travel as tar archives, which any host can read and write."""

import filecmp
import os
import shlex
import shutil
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from cobaltlike.faults import Fault
from cobaltlike.parsing.staged_files import as_folder, matching
from cobaltlike.parsing.text import quoted

# Without --no-unquote, GNU tar would read a backslash in a name as an escape.
_PACK = """\
{matching}
if [ -e "$1" ] || [ -h "$1" ]; then
    LC_ALL=C TAR_OPTIONS=--no-unquote tar -chf - "$@" || cl_status=$?
fi
"""


def pack(files: Mapping[str, Path], stream: IO[bytes]) -> None:
    """Each under its name. Links are followed, since a host may lack what they point to."""
    options = {"dereference": True, "format": tarfile.GNU_FORMAT}
    with tarfile.open(fileobj=stream, mode="w", **options) as archive:  # type: ignore[call-overload]
        for name, path in files.items():
            try:
                archive.add(path, name)
            except OSError as error:
                raise Fault(f"cannot copy {error.filename or path}: {error.strerror}") from None


def unpacking(folder: str) -> str:
    where = as_folder(folder)
    return f"mkdir -p {where} && cd {where} && tar -xof -"


def packing(folder: str, patterns: Iterable[str]) -> str:
    """Writes an archive for each pattern that matches."""
    parts = (_PACK.format(matching=matching(each)) for each in patterns)
    where = as_folder(folder)
    return f"[ -d {where} ] || exit 0\ncd {where} || exit 2\n{''.join(parts)}exit ${{cl_status:-0}}"


def listing_missing(folder: str, names: Iterable[str]) -> str:
    """Prints the number of each name that the folder lacks."""
    paths = (f"{as_folder(folder)}/{shlex.quote(name)}" for name in names)
    return "\n".join(f"[ -e {path} ] || echo {number}" for number, path in enumerate(paths))


def is_only_growing(stderr: str) -> bool:
    """Whether tar's only complaint is a file that is still being written, such as a log."""
    lines = stderr.splitlines()
    return bool(lines) and all(line.endswith("file changed as we read it") for line in lines)


def unpack(file: Path, folder: Path) -> list[Path]:
    """Extract an archive into `folder`, and return the names. Only files and folders are made."""
    names: dict[Path, None] = {}
    if not file.exists():
        return []
    try:
        with tarfile.open(file, "r:", ignore_zeros=True) as archive:
            for member in archive:
                name = Path(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise tarfile.TarError(f"{quoted(member.name)} is outside its folder")
                if name not in names and _extract(archive, member, folder / name):
                    names[name] = None
    except (tarfile.TarError, KeyError) as error:
        raise Fault(f"the archive is damaged: {error}") from None
    return list(names)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> bool:
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        return True
    source = archive.extractfile(member) if member.isfile() or member.islnk() else None
    if not source:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, member.mode & 0o777 | 0o600)
    with source, open(descriptor, "wb") as copy:
        shutil.copyfileobj(source, copy)
    os.utime(path, (member.mtime, member.mtime))
    return True


class Delivery:
    """Moves fetched files into place.

    If two hosts have different files of one name, the later file gets its host's name as a suffix.
    """

    def __init__(self) -> None:
        self.clashes: list[tuple[Path, str, str]] = []
        self._senders: dict[Path, str] = {}

    def add(self, host: str, source: Path, names: Iterable[Path], into: Path) -> list[Path]:
        paths = []
        for name in names:
            if (source / name).is_dir():
                (into / name).mkdir(parents=True, exist_ok=True)
            else:
                paths.append(self._move(host, source / name, into / name))
        return paths

    def _move(self, host: str, source: Path, path: Path) -> Path:
        if path in self._senders:
            if filecmp.cmp(source, path, shallow=False):
                return path
            self.clashes.append((path, self._senders[path], host))
            return self._move(host, source, path.with_name(f"{path.name}.{host}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, path)
        self._senders[path] = host
        return path
