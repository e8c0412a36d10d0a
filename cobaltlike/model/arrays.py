"""Job arrays. Their jobs have consecutive ids, and '1000[]' names the one that begins with 1000."""

import re
from typing import NamedTuple

from cobaltlike.parsing.text import quoted

MAX_SIZE = 10_000

_TERM = r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?"

#: A job's id, or an array's name.
JobName = int | str


class Array(NamedTuple):
    """What `qsub --array` asks for."""

    indexes: tuple[int, ...]
    limit: int | None  # How many of its jobs may run at once.


def parse_array(text: str) -> Array:
    """'1-100', '0-90:10', '1,5,7-9', each perhaps with a limit such as '%4'."""
    terms, capped, limit = (part.strip() for part in text.partition("%"))
    if capped and not re.fullmatch("0*[1-9][0-9]{0,8}", limit):
        raise ValueError(f"{quoted(text)} needs a number of 1 or more after the %")
    ranges = [_range(term.strip()) for term in terms.split(",")]
    if sum(map(len, ranges)) > MAX_SIZE:
        raise ValueError(f"{quoted(text)} has more than the limit of {MAX_SIZE:,} jobs")
    return Array(tuple(sorted(set().union(*ranges))), int(limit) if capped else None)


def array_name(first: int) -> str:
    return f"{first}[]"


def first_id(name: str) -> int:
    return int(name.removesuffix("[]"))


def job_name(text: str) -> JobName:
    if not (found := re.fullmatch(r"([0-9]{1,9})(\[\])?", text.strip())):
        raise ValueError(f"{quoted(text)} is not a job's id, or an array's such as 1000[]")
    return array_name(int(found[1])) if found[2] else int(found[1])


def job_names(text: str) -> list[JobName]:
    """'1000:1001[]'. Cobalt writes an empty list as 'none'."""
    parts = (part for part in re.split(r"[:,\s]", text) if part.lower() not in ("", "none"))
    return [job_name(part) for part in parts]


def _range(term: str) -> range:
    if not (found := re.fullmatch(_TERM, term)):
        raise ValueError(f"{quoted(term)} is not an index, FIRST-LAST or FIRST-LAST:STEP")
    first, last = int(found[1]), int(found[2] or found[1])
    if first > last:
        raise ValueError(f"{term} runs backwards")
    return range(first, last + 1, int(found[3] or 1))
