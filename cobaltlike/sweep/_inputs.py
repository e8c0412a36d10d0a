"""The files that steps put on their nodes. Each is looked at once."""

import glob
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cobaltlike.config.reader import Section
from cobaltlike.core.text import quoted

#: A larger file counts as changed only when its size is.
_MAX_DIGESTED_BYTES = 16 * 2**20


class Inputs:
    """`problems`, such as a missing file, stop a run, but not a look at the results."""

    def __init__(self, folder: Path) -> None:
        self.problems: list[tuple[Section, str]] = []
        self._folder = folder
        self._found: dict[str, list[str]] = {}
        self._digests: dict[str, bytes] = {}

    def find(self, section: Section, path: str, pattern: str) -> list[str]:
        if pattern not in self._found:
            found = self._found[pattern] = self._matches(path, pattern)
            if not found:
                self.problems.append((section, f"there is no {quoted(path)} in {self._folder}"))
            for each in found:
                if os.path.basename(each) in ("", ".", ".."):
                    section.fail(f"{quoted(path)} has no name to go by; list what is in it")
                self._digests[each] = self._digests.get(each) or self._read(section, each)
        return self._found[pattern]

    def check_program(
        self, run: Section, program: str, put: Mapping[str, str], may_be_output: bool
    ) -> None:
        """A step that begins with ./NAME would fail in every job, for the same small slip."""
        name = program.removeprefix("./")
        if name == program or "/" in name:
            return
        if name in put and not os.access(self._folder / put[name], os.X_OK):
            self.problems.append((run, f"{name} is not executable; run: chmod +x {put[name]}"))
        elif name not in put and not may_be_output and (self._folder / name).is_file():
            self.problems.append((run, f"the node will not have {name}; add it to the step's put"))

    def digest(self, command: str, paths: Iterable[str]) -> str:
        parts = [command.encode(), *(self._digests[path] for path in paths)]
        return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]

    def _matches(self, path: str, pattern: str) -> list[str]:
        path, pattern = os.path.expanduser(path), os.path.expanduser(pattern)
        is_plain = path and os.path.exists(self._folder / path)
        found = [path] if is_plain else sorted(glob.glob(pattern, root_dir=self._folder))
        return list(map(os.path.normpath, found))

    def _read(self, section: Section, path: str) -> bytes:
        digest, top = hashlib.sha256(), self._folder / path
        try:
            for file in _files(top):
                size, name = file.stat().st_size, file.relative_to(top.parent)
                digest.update(os.fsencode(f"{name} {size} {os.access(file, os.X_OK)}"))
                with file.open("rb") as stream:
                    digest.update(stream.read() if size <= _MAX_DIGESTED_BYTES else b"")
        except OSError as error:
            self.problems.append((section, f"cannot read {error.filename}: {error.strerror}"))
        return digest.digest()


def _files(top: Path) -> Iterator[Path]:
    return filter(Path.is_file, sorted(top.rglob("*")) if top.is_dir() else [top])
