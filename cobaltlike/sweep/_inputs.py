"""The files that steps put on their nodes, and whether they are still as they were."""

import glob
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cobaltlike.config.reader import Section
from cobaltlike.parsing.text import quoted
from cobaltlike.sweep._digests import content_digest, stat_digest


class Inputs:
    """Finds the steps' input files, and keeps their digests.

    `problems`, such as a missing file, stop `run` but not `status`.
    """

    def __init__(self, folder: Path) -> None:
        self.problems: list[tuple[Section, str]] = []
        self._folder = folder
        self._found: dict[str, list[str]] = {}
        self._digests: dict[str, bytes] = {}
        self._stats: dict[str, bytes] = {}
        self._results: set[str] = set()

    def leave_out(self, results: Iterable[str]) -> None:
        """No input may hold these results folders, or it would change with each result."""
        for folder in (Path(os.path.normpath(self._folder / each)) for each in results):
            self._results.update(map(str, [folder, *folder.parents]))

    def find(self, section: Section, path: str, pattern: str) -> list[str]:
        if pattern not in self._found:
            found = self._found[pattern] = self._matches(path, pattern)
            if not found:
                self.problems.append((section, f"there is no {quoted(path)} in {self._folder}"))
            for each in found:
                if os.path.basename(each) in ("", ".", ".."):
                    section.fail(f"{quoted(path)} has no name to go by; list what is in it")
                if self._holds_results(each):
                    section.fail(f"{quoted(path)} holds this sweep's results; keep them elsewhere")
                if each not in self._digests:
                    self._read(section, each)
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

    def digests(self, paths: Iterable[str]) -> list[bytes]:
        """The content digests of paths that `find` gave."""
        return [self._digests[path] for path in paths]

    def changed(self) -> str | None:
        """The first input whose content is no longer what `find` read."""
        for path, digest in self._digests.items():
            try:
                stats = stat_digest(self._folder / path)
                if stats != self._stats.get(path):
                    if content_digest(self._folder / path) != digest:
                        return path
                    self._stats[path] = stats
            except OSError:
                return path
        return None

    def _matches(self, path: str, pattern: str) -> list[str]:
        path = os.path.expanduser(path)
        pattern = os.path.expanduser(pattern)
        if path and os.path.exists(self._folder / path):
            return [os.path.normpath(path)]
        found = map(os.path.normpath, sorted(glob.glob(pattern, root_dir=self._folder)))
        return [each for each in found if not self._holds_results(each)]

    def _holds_results(self, path: str) -> bool:
        whole = os.path.normpath(self._folder / path)
        return whole in self._results and os.path.isdir(whole)

    def _read(self, section: Section, path: str) -> None:
        self._digests[path] = b""
        try:
            self._stats[path] = stat_digest(self._folder / path)
            self._digests[path] = content_digest(self._folder / path)
        except OSError as error:
            self.problems.append((section, f"cannot read {error.filename}: {error.strerror}"))
