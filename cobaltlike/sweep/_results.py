"""A combination's folder. Its outputs and their receipts decide which steps are done."""

import fcntl
import glob
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file, sync
from cobaltlike.sweep._digests import content_digest, files_in, stat_digest
from cobaltlike.sweep._migration import completed
from cobaltlike.sweep._plan import Plan, Step
from cobaltlike.sweep._receipts import Origin, Receipt, UsedOutputs, read_receipt

#: In each folder: receipts, the lock, stale results, and downloads that are not whole yet.
NOTES = ".sweep"
STALE = f"{NOTES}/stale"


class Results:
    """One combination's results folder.

    `submitted` is the plan of the folder's latest job, if that may differ from `plan`.
    """

    def __init__(self, base: Path, plan: Plan, submitted: Plan | None = None) -> None:
        self.folder = base / plan.results
        self.notes = self.folder / NOTES
        self._base = base
        self._plan = plan
        self._submitted = submitted or plan
        self._steps = {step.name: step for step in plan.steps}

    def due(self) -> dict[str, str]:
        """The steps that have no current result, each with why its old one is stale, if any."""
        due: dict[str, str] = {}
        receipts = self.receipts()
        for step in self._plan.steps:
            if step.name not in receipts:
                strays = outputs(self.folder, step)
                due[step.name] = f"it did not make {strays[0]}" if strays else ""
            elif why := self._why_stale(step, receipts, due):
                due[step.name] = why
        return due

    def receipts(self) -> dict[str, Receipt]:
        """By step, be they current or stale."""
        receipts: dict[str, Receipt] = {}
        for step in self._plan.steps:
            if receipt := read_receipt(self._receipt_file(step.name)):
                is_whole = receipt.setup is not None
                receipts[step.name] = (
                    receipt if is_whole else self._migrated(step, receipt, receipts)
                )
        return receipts

    def missing(self, step: Step, receipt: Receipt) -> str | None:
        """The first of its files that is gone. A step without outputs has its log for one."""
        names = [*receipt.outputs, *receipt.files] or [log_of(step)]
        return next((name for name in names if not (self.folder / name).exists()), None)

    def gathered(self, patterns: Iterable[str]) -> dict[Path, Origin]:
        """The matches that the plan's steps made, and none that other steps have left."""
        own: dict[str, Origin] = {}
        for name, receipt in self.receipts().items():
            if not receipt.difference(self._plan, self._steps[name]):
                own |= dict.fromkeys([*receipt.outputs, *receipt.files], receipt.origin)
        names = dict.fromkeys(name for each in patterns for name in matches(self.folder, each))
        return {self.folder / name: own[name] for name in names if name in own}

    def origins(self) -> list[Origin]:
        return [receipt.origin for receipt in self.receipts().values()]

    def origin(self, patterns: Iterable[str]) -> Origin:
        """Of the latest output with a match, or else of the latest step, as far as is known."""
        names = {name for pattern in patterns for name in matches(self.folder, pattern)}
        receipts = self.receipts().values()
        makers = [r for r in receipts if not names.isdisjoint([*r.outputs, *r.files])]
        latest = max(makers or receipts, key=lambda receipt: receipt.jobid or 0, default=None)
        return latest.origin if latest else Origin()

    def set_all_aside(self) -> None:
        """Make every step due. Raises if a job, as of another sweep, is working in the folder."""
        if not self.notes.is_dir():
            return
        with open(self.notes / "lock", "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Fault(f"a job is working in {self.folder}; try again after it") from None
            self._set_aside(set(self._steps))

    def migrate(self) -> None:
        """Store the completed form of older receipts, before the job's record is replaced."""
        for name, receipt in self.receipts().items():
            if receipt != read_receipt(self._receipt_file(name)):
                self._store(name, receipt)

    def begin(self) -> list[Step]:
        """Set aside all that is stale, and return the steps that a job must run.

        A step without outputs works through what it does to the nodes. A new job has other
        nodes, so such a step runs again before a step that needs it.
        """
        wanted = set(self.due())
        self._set_aside(wanted)
        for step in reversed(self._plan.steps):
            if step.name in wanted:
                wanted |= {name for name in step.needs if not self._steps[name].get}
        return [step for step in self._plan.steps if step.name in wanted]

    def uses(self, step: Step) -> dict[str, UsedOutputs]:
        """The outputs that the step is about to get from those that it needs."""
        receipts = self.receipts()
        return {name: self._use(receipts[name]) for name in step.needs}

    def accept(
        self,
        step: Step,
        download: Path,
        uses: dict[str, UsedOutputs],
        jobid: int | None,
        hosts: Sequence[str] = (),
    ) -> None:
        """Move a whole download in. A step that only ran again for new nodes keeps its receipt."""
        if self._receipt_file(step.name).exists():
            return
        names = outputs(download, step)
        for name in names:
            if os.path.lexists(self.folder / name):
                raise Fault(f"{name} is already there, from another step")
        for path in download.rglob("*"):
            if not path.is_symlink() and (path.is_file() or path.is_dir()):
                sync(path)
        for name in names:
            _move(download / name, self.folder / name)
        for folder in {(self.folder / name).parent for name in names}:
            sync(folder)
        receipt = Receipt(
            self._plan.parameters,
            step.digest,
            names,
            setup=self._plan.setup,
            run=step.run,
            processes=step.processes,
            get=step.get,
            needs=uses,
            files=self._files_within(names),
            run_id=os.urandom(12).hex(),
            jobid=jobid,
            hosts=tuple(hosts),
            role=step.role,
        )
        self._store(step.name, receipt)

    def keep_unfinished(self, step: Step, download: Path, jobid: int) -> str:
        """Move in the files of a step that did not succeed. Returns their folder's name."""
        first = f"{step.name}.failed-{jobid}"
        names = (f"{first}.{number}" if number > 1 else first for number in count(1))
        name = next(name for name in names if not os.path.lexists(self.folder / name))
        _move(download, self.folder / name)
        return name

    def _why_stale(self, step: Step, receipts: dict[str, Receipt], due: dict[str, str]) -> str:
        receipt = receipts[step.name]
        if need := next((name for name in step.needs if name in due), None):
            return f"it needs step {need}, which is not done"
        if difference := receipt.difference(self._plan, step):
            return f"{difference} changed"
        if name := self.missing(step, receipt):
            return f"{name} is missing"
        for name, use in receipt.needs.items():
            if not self._is_as_used(receipts[name], use):
                return f"the outputs of {name} changed"
        return ""

    def _use(self, receipt: Receipt) -> UsedOutputs:
        paths = [self.folder / name for name in receipt.outputs]
        return UsedOutputs(receipt.run_id, stat_digest(*paths), content_digest(*paths))

    def _is_as_used(self, receipt: Receipt, use: UsedOutputs) -> bool:
        paths = [self.folder / name for name in receipt.outputs]
        return receipt.run_id == use.run_id and (
            stat_digest(*paths) == use.stat_digest or content_digest(*paths) == use.content_digest
        )

    def _migrated(self, step: Step, old: Receipt, earlier: dict[str, Receipt]) -> Receipt:
        receipt = completed(old, self._receipt_file(step.name), step, self._submitted, self._base)
        with suppress(OSError, KeyError):  # An output is gone, which makes the step stale anyway.
            uses = {name: self._use(earlier[name]) for name in step.needs}
            return replace(receipt, needs=uses, files=self._files_within(old.outputs))
        return receipt

    def _set_aside(self, due: set[str]) -> None:
        """Move these steps' old outputs, logs and receipts to a new folder under STALE.

        A step that the plan does not have goes too, if it made any of those outputs.
        """
        receipts = {file.stem: read_receipt(file) for file in self.notes.glob("[!.]*.json")}
        made = {name: {*r.outputs, *r.files} if r else set() for name, r in receipts.items()}
        names = {name for step in due for name in outputs(self.folder, self._steps[step])}
        stale = due & made.keys()
        stale |= {step for step in made.keys() - self._steps.keys() if _overlap(made[step], names)}
        for step in stale:
            names |= made[step] | {f"{step}.log"}
        for step in made.keys() - stale:
            names -= made[step]
        # Receipts go first, so that none vouches for a half-moved result.
        order = [*(f"{NOTES}/{step}.json" for step in stale), *sorted(names)]
        folders = (self.folder / STALE / str(number) for number in count(1))
        target = next(folder for folder in folders if not folder.exists())
        for name in order:
            if os.path.lexists(self.folder / name):
                _move(self.folder / name, target / name)
        if stale:
            sync(self.notes)

    def _files_within(self, names: list[str]) -> tuple[str, ...]:
        folders = filter(Path.is_dir, (self.folder / name for name in names))
        files = (file for folder in folders for file in files_in(folder))
        return tuple(str(file.relative_to(self.folder)) for file in files)

    def _store(self, name: str, receipt: Receipt) -> None:
        replace_file(self._receipt_file(name), msgspec.json.encode(receipt))
        sync(self.notes)

    def _receipt_file(self, name: str) -> Path:
        return self.notes / f"{name}.json"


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
    wanted = pattern.split("/")
    parts = path.split("/")
    pairs = zip(parts, wanted, strict=False)
    return len(wanted) <= len(parts) and all(a == b or fnmatchcase(a, b) for a, b in pairs)


def _overlap(made: set[str], names: set[str]) -> bool:
    """Whether any of the first is among the second, or within one of them."""
    return any(not names.isdisjoint([name, *map(str, Path(name).parents)]) for name in made)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.rename(source, target)
