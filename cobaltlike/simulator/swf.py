"""The Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cobaltlike.faults import Fault
from cobaltlike.parsing import saved_text
from cobaltlike.parsing.text import quoted

MAX_JOBS = 5_000_000
MAX_LINE = 65536

FIELDS = 18
_MAX_BYTES = 200 * MAX_JOBS  # A job's line has about 100. A small gzip file can hold far more.
_LARGEST = 1e15
_NEEDED = 9


class Entry(NamedTuple):
    """One job of a log. A number that the log does not know is -1."""

    id: int
    submitted: float
    wait_s: float
    run_s: float
    size: int
    requested_s: float
    status: int = -1
    user: str = ""
    project: str | None = None
    image: str = "default"  # The format's "executable".


@dataclass
class Log:
    """The jobs and headers of one SWF file."""

    entries: list[Entry] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def machine_size(self) -> int | None:
        headers = {key.lower(): value for key, value in self.headers.items()}
        sizes = (re.match(r"\d{1,9}", headers.get(key, "")) for key in ("maxprocs", "maxnodes"))
        return next((int(size[0]) for size in sizes if size and int(size[0])), None)


def read(path: Path) -> Log:
    log = Log()
    try:
        for number, line in enumerate(_lines(path), start=1):
            try:
                _take(line, log)
            except ValueError as error:
                raise Fault(f"{path} line {number}: {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Fault(f"{path} is damaged or cut short: {error}") from None
    return log


def write(log: Log) -> Iterator[str]:
    """Names become numbers, as the format asks."""
    yield from (f"; {key}: {value}" for key, value in log.headers.items())
    numbers: dict[str, dict[str, int]] = {"user": {}, "project": {}, "image": {}}

    def number(kind: str, name: str | None) -> int:
        return numbers[kind].setdefault(name, len(numbers[kind]) + 1) if name else -1

    for job in log.entries:
        times = [round(job.submitted), round(job.wait_s), math.ceil(job.run_s)]
        asked = [job.size, -1, -1, job.size, math.ceil(job.requested_s), -1, job.status]
        names = [number(kind, getattr(job, kind)) for kind in numbers]
        yield " ".join(map(str, [job.id, *times, *asked, *names, -1, -1, -1, -1]))


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        data = bytearray()
        while chunk := stream.read(1 << 20):  # One read would reserve the whole limit.
            data += chunk
            if len(data) > _MAX_BYTES:
                raise Fault(f"{path} holds more than the limit of {_MAX_BYTES:,} bytes")
    try:
        text = saved_text.decode(bytes(data))
    except ValueError as error:
        raise Fault(f"{path}: {error}") from None
    return (line[1] for line in re.finditer(r"(.*)\n?", text))


def _take(line: str, log: Log) -> None:
    if len(line) > MAX_LINE:
        raise ValueError(f"it is longer than the limit of {MAX_LINE:,} characters")
    data, _, comment = line.replace("#", ";").partition(";")
    if words := data.strip("\x1a").split():
        if len(log.entries) == MAX_JOBS:
            raise ValueError(f"there are more than the limit of {MAX_JOBS:,} jobs")
        log.entries.append(_entry(words))
    elif header := re.match(r"\s*(MaxProcs|MaxNodes)\s*:\s*(.*)", comment, re.IGNORECASE):
        log.headers.setdefault(header[1], header[2])


def _entry(words: list[str]) -> Entry:
    if not _NEEDED <= len(words) <= FIELDS + 2:
        raise ValueError(
            f"a job has {FIELDS} numbers with spaces between, and this has {len(words)}"
        )
    job, submitted, wait_s, run_s, given, _, _, asked, requested_s = map(_number, words[:_NEEDED])
    padded = words + ["-1"] * (FIELDS - len(words))
    user, project, image = (None if word == "-1" else word for word in padded[11:14])
    size = int(asked if asked > 0 else given)
    names = user or "", project, image or "default"
    return Entry(int(job), submitted, wait_s, run_s, size, requested_s, -1, *names)


def _number(word: str) -> float:
    try:
        if abs(number := float(word)) < _LARGEST:
            return number
    except ValueError:
        pass
    raise ValueError(f"{quoted(word)} is not a number")
