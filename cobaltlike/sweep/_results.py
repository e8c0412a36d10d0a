"""A combination's folder. What is in it decides which steps are done."""

import glob
import os
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from cobaltlike.core.disk import replace_file, sync
from cobaltlike.sweep._plan import Plan, Step

#: In each folder: receipts, the lock, and downloads that are not whole yet.
NOTES = ".sweep"


class Receipt(msgspec.Struct, frozen=True):
    """Written before a step's outputs move in. The step is done once they are all there."""

    parameters: dict[str, str]
    digest: str
    outputs: list[str]


class Results:
    def __init__(self, base: Path, plan: Plan) -> None:
        self.folder = base / plan.results
        self.notes = self.folder / NOTES
        self._plan = plan

    def is_complete(self) -> bool:
        return all(map(self.has, self._plan.steps))

    def has(self, step: Step) -> bool:
        """A step without outputs has its log for one."""
        receipt = self.receipt(step)
        if not step.get:
            return receipt is not None and (self.folder / log_of(step)).exists()
        promised = _wanted(step, receipt.outputs) if receipt else []
        return all(os.path.lexists(self.folder / name) for name in promised) and all(
            matches(self.folder, pattern) for pattern in step.get
        )

    def receipt(self, step: Step) -> Receipt | None:
        with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            return msgspec.json.decode(self._receipt_file(step).read_bytes(), type=Receipt)
        return None

    def begin(self, step: Step) -> None:
        if not step.get:  # Its log is about to be there again.
            self._receipt_file(step).unlink(missing_ok=True)

    def accept(self, step: Step, download: Path, trash: Path) -> None:
        """Move a whole download in. What an earlier run left goes first, so that none mix."""
        names = outputs(download, step)
        for path in download.rglob("*"):
            if not path.is_symlink() and (path.is_file() or path.is_dir()):
                sync(path)
        for number, name in enumerate(outputs(self.folder, step)):
            os.rename(self.folder / name, trash / str(number))
        receipt = Receipt(self._plan.parameters, step.digest, names)
        replace_file(self._receipt_file(step), msgspec.json.encode(receipt))
        sync(self.notes)
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(download / name, self.folder / name)
        for folder in {(self.folder / name).parent for name in names}:
            sync(folder)

    def _receipt_file(self, step: Step) -> Path:
        return self.notes / f"{step.name}.json"


def log_of(step: Step) -> str:
    return f"{step.name}.log"


def matches(folder: Path, pattern: str) -> list[str]:
    return sorted(name for name in glob.glob(pattern, root_dir=folder) if name != NOTES)


def outputs(folder: Path, step: Step) -> list[str]:
    """A folder stands for all that is in it."""
    names = {name for pattern in step.get for name in matches(folder, pattern)}
    return sorted(name for name in names if names.isdisjoint(map(str, Path(name).parents)))


def covers(pattern: str, path: str) -> bool:
    """Whether a pattern matches a path, or a folder on the way to it."""
    wanted, parts = pattern.split("/"), path.split("/")
    pairs = zip(parts, wanted, strict=False)
    return len(wanted) <= len(parts) and all(a == b or fnmatchcase(a, b) for a, b in pairs)


def _wanted(step: Step, names: list[str]) -> list[str]:
    return [name for name in names if any(covers(pattern, name) for pattern in step.get)]
