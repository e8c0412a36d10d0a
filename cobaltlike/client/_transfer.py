"""Files travel as tar archives, which any host can read and write."""

import filecmp
import os
import re
import shlex
import shutil
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

_MAGIC = re.compile(r"[*?[]")
_PACK = """\
set -- {pattern}
{skip_dots}
if [ -e "$1" ] || [ -h "$1" ]; then LC_ALL=C tar -chf - "$@" || cl_status=$?; fi
"""
# Some shells take . and .. for matches of .*
_SKIP_DOTS = (
    'for cl_f do shift; case $cl_f/ in ./*/./*|././*|*/../*) ;; *) set -- "$@" "$cl_f"; esac; done'
)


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
    where = _as_folder(folder)
    return f"mkdir -p {where} && cd {where} && tar -xof -"


def packing(folder: str, patterns: Iterable[str]) -> str:
    """Writes an archive for each pattern that matches."""
    parts = (
        _PACK.format(pattern=_as_glob(each), skip_dots=_SKIP_DOTS if _may_match_dots(each) else "")
        for each in patterns
    )
    where = _as_folder(folder)
    return f"[ -d {where} ] || exit 0\ncd {where} || exit 2\n{''.join(parts)}exit ${{cl_status:-0}}"


def split(pattern: str) -> tuple[str, str]:
    """The folder in which a pattern begins, and the rest."""
    parts = PurePosixPath(pattern).parts or (".",)
    first = next((n for n, part in enumerate(parts) if _MAGIC.search(part)), len(parts) - 1)
    if ".." in parts[first:] or parts[first] == "/":
        raise Fault(f"{quoted(pattern)} gives what it matches no name to go by")
    return str(PurePosixPath(*parts[:first])), str(PurePosixPath(*parts[first:]))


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


def _as_folder(folder: str) -> str:
    if folder == "~" or folder.startswith("~/"):
        return f'"$HOME"{shlex.quote(folder[1:])}'
    return shlex.quote(folder if folder.startswith("/") else f"./{folder}")


def _as_glob(pattern: str) -> str:
    """Nothing but its wildcards means anything to the shell."""
    parts = re.split(r"([][*?!-]+)", f"./{pattern}")
    return "".join(part if n % 2 or not part else shlex.quote(part) for n, part in enumerate(parts))


def _may_match_dots(pattern: str) -> bool:
    return any(part.startswith(".") and bool(_MAGIC.search(part)) for part in pattern.split("/"))
