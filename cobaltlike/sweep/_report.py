"""The state of a sweep, and its results as one table."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Literal, TextIO, get_args

from cobaltlike.config.reader import read_text
from cobaltlike.faults import Fault
from cobaltlike.inventory.cells import to_cell
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import counted, printable
from cobaltlike.sweep._receipts import Origin

State = Literal["done", "running", "queued", "pending", "failed", "cancelled"]

#: The last columns of the table.
ORIGIN_COLUMNS = ("job", "nodes", "image_digest")

_COMMENTS = re.compile(r"\A(\n|#[ #].*\n)+")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


@dataclass(frozen=True)
class Combination:
    """One combination of parameter values, and its state."""

    parameters: dict[str, str]
    folder: Path
    state: State
    attempts: int = 0
    jobid: int | None = None
    reason: str = ""  # Why its latest job failed, or why its result is stale.
    nodes: tuple[str, ...] = ()  # Those of that job.
    image_digest: str = ""  # Of a managed image. If its roles have several, ROLE=DIGEST for each.
    _gathered: Callable[[], Mapping[Path, Origin]] = field(default=dict, repr=False, compare=False)
    _step_origins: Callable[[], Iterable[Origin]] = field(default=tuple, repr=False, compare=False)

    @property
    def _origin(self) -> Origin:
        return Origin(self.jobid, self.nodes, self.image_digest)


@dataclass(frozen=True)
class Report:
    """The state of every combination of a sweep at one moment."""

    name: str
    combinations: tuple[Combination, ...]
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every combination is done."""
        return all(each.state == "done" for each in self.combinations)

    @property
    def counts(self) -> dict[State, int]:
        """How many combinations are in each state. Empty states are left out."""
        counts = Counter(each.state for each in self.combinations)
        return {state: counts[state] for state in get_args(State) if counts[state]}

    def rows(self) -> list[dict[str, str]]:
        """Each row of the gathered files, after its combination's parameters and state.

        Its job, nodes and image digest come last. A combination that has no such rows gets one all
        the same. All rows have the same keys.
        """
        rows = [row for each in self.combinations for row in _rows(each)]
        blank = dict.fromkeys((key for row, _ in rows for key in row), "")
        names = [_free(name, blank) for name in ORIGIN_COLUMNS]
        origins = {o: dict(zip(names, _cells(o), strict=True)) for o in {o for _, o in rows}}
        return [blank | row | origins[origin] for row, origin in rows]

    def write_csv(self, file: TextIO) -> None:
        """The rows, with no cell that a spreadsheet would run."""
        rows = self.rows()
        lines = [list(rows[0]), *(list(row.values()) for row in rows)]
        csv.writer(file, lineterminator="\n").writerows(map(_safe_cell, line) for line in lines)


def _rows(combination: Combination) -> Iterator[tuple[dict[str, str], Origin]]:
    own = dict(combination.parameters)
    own[_free("state", own)] = combination.state
    files = combination._gathered() if combination.state == "done" else {}
    lines = [(cells, origin) for file, origin in files.items() for cells in _read(file)]
    for cells, origin in lines or [([], Origin())]:
        row = dict(own)
        for heading, value in cells:
            # A program often repeats its parameters. Whatever else shares a name is kept apart.
            if combination.parameters.get(heading) != value:
                row[_free(heading, row)] = value
        is_other_job = origin.jobid not in (None, combination.jobid)
        yield row, origin if is_other_job else combination._origin


def _cells(origin: Origin) -> tuple[str, str, str]:
    return str(origin.jobid or ""), fold(origin.nodes), origin.image_digest


def _free(heading: str, row: dict[str, str]) -> str:
    names = chain([heading], (f"{heading}_{number}" for number in count(2)))
    return next(name for name in names if name not in row)


def _read(file: Path) -> Iterator[list[tuple[str, str]]]:
    # Comments above the headings become empty lines, which keeps the others' numbers.
    text = _COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), read_text(file))
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = (cells for line in reader if any(cells := [cell.strip() for cell in line]))
    try:
        headings = next(lines, [])
        if headings and all(map(_NUMBER.fullmatch, headings)):
            raise csv.Error("the first row must name the columns")
        named = max((number for number, text in enumerate(headings, 1) if text), default=0)
        for cells in lines:
            if any(cells[named:]):
                raise csv.Error(f"the first row names only {counted(named, 'column')}")
            if cells != headings:
                yield [pair for pair in zip(headings, cells, strict=False) if any(pair)]
    except csv.Error as error:
        raise Fault(printable(f"{file} line {reader.line_num}: {error}")) from None


def _safe_cell(value: str) -> str:
    return value if not value or _NUMBER.fullmatch(value) else to_cell(printable(value))
