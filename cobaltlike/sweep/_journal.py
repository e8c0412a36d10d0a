"""What a sweep has submitted. It lies beside the sweep file, where the jobs read it too."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file, sync
from cobaltlike.host.locks import lock_instance
from cobaltlike.sweep._plan import Plan


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """The latest job of one results folder. It is stored before the job is submitted."""

    plan: Plan
    key: str
    digest: str  # Of the plan as it was submitted. Empty once the job was given another.
    attempts: int
    jobid: int | None = None
    outcome: str | None = None  # The job's, or "refused", or "unknown".
    reason: str = ""
    nodes: tuple[str, ...] = ()  # The job's, once it has ended.

    def given(self, plan: Plan) -> "Record":
        """This record with a newer plan, which the job carries out unless it has started."""
        return self if plan == self.plan else replace(self, plan=plan, digest="")


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:24]


class Journal:
    """The folder .NAME.sweep: a record of each submission, the jobs' logs, and the run's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self._records = folder / "records"
        self._cancelled = folder / "cancelled"
        self._unfinished = folder / "unfinished"

    @classmethod
    def of(cls, base: Path, name: str) -> "Journal":
        return cls(base / f".{name}.sweep")

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Take the sweep's lock. Only its holder writes records."""
        for folder in (self.folder, self._records, self.logs):
            folder.mkdir(exist_ok=True)
            sync(folder.parent)
        descriptor = lock_instance(self.folder / "lock", f"sweep {name}")
        try:
            yield
        finally:
            os.close(descriptor)

    def records(self) -> dict[str, Record]:
        """All records, by results folder."""
        records = map(read_record, self._records.glob("[!.]*.json"))
        return {record.plan.results: record for record in records}

    def file_of(self, plan: Plan) -> Path:
        return self._records / f"{digest_of(plan.results)}.json"

    def save(self, record: Record) -> None:
        replace_file(self.file_of(record.plan), msgspec.json.encode(record))
        sync(self._records)

    def log_of(self, jobid: int | str) -> Path:
        return self.logs / f"{jobid}.log"

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.exists()

    @property
    def was_interrupted(self) -> bool:
        return self._unfinished.exists() and not self.is_cancelled

    def begin_time(self, text: str) -> float | None:
        """What an interrupted run took this `begin` to mean. "22:00" must not move on by a day."""
        with suppress(OSError, ValueError):
            time, _, then = self._unfinished.read_text().partition(" ")
            if self.was_interrupted and then == text:
                return float(time)
        return None

    def begin(self, time: float | None = None, text: str = "") -> None:
        """Mark a run as begun. `time` is what the file's `begin`, which is `text`, means in it."""
        replace_file(self._unfinished, f"{time} {text}".encode() if time else b"")
        self._cancelled.unlink(missing_ok=True)
        sync(self.folder)

    def finish(self) -> None:
        self._unfinished.unlink(missing_ok=True)

    def cancel(self) -> None:
        """Mark the sweep as cancelled, without the lock. Runs and jobs both check the mark."""
        if self.folder.is_dir():
            self._cancelled.touch()
            sync(self.folder)


def read_record(file: Path) -> Record:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Record)
    except msgspec.DecodeError:
        raise Fault(f"{file} is damaged; cancel the sweep, and delete this file") from None
