"""The #SBATCH, #PBS and #OAR lines of a job script, which qsub does not obey.

A job that would silently get another size or time than such lines ask for is refused.
"""

import argparse
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from cobaltlike.cli.jobs._directives import MAX_READ
from cobaltlike.faults import Fault
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.text import printable

_LINE = re.compile(r"\s*#(SBATCH|PBS|OAR)\s+(-.{0,4000})")
_NUMBER = r"(\d{1,9})(?!\d)"
_CLOCK = r"((?:\d{1,4}-)?\d{1,9}(?::\d{1,9}){0,3})"
_VALUE = r"""("[^"]*"|'[^']*'|\S+)"""


def _flag(short: str, long: str, value: str = _VALUE) -> str:
    return rf"(?<!\S)(?:-{short}\s*|--{long}[=\s]\s*){value}"


#: For each scheduler: our flags, and how to find their values on its lines.
_PATTERNS = {
    "SBATCH": {
        "-n": _flag("N", "nodes", _NUMBER),
        "-t": _flag("t", "time", _CLOCK),
        "-q": _flag("p", "partition"),
        "-A": _flag("A", "account"),
        "--jobname": _flag("J", "job-name"),
        "--array": _flag("a", "array"),
    },
    "PBS": {
        "-n": rf"\b(?:nodes|select)={_NUMBER}",
        "-t": rf"\bwalltime={_CLOCK}",
        "-q": rf"(?<!\S)-q\s*{_VALUE}",
        "-A": rf"(?<!\S)-A\s*{_VALUE}",
        "--jobname": rf"(?<!\S)-N\s*{_VALUE}",
        "--array": r"(?<!\S)-[Jt]\s*(\d\S*)",
    },
    "OAR": {
        "-n": rf"\b(?:nodes|host|network_address)={_NUMBER}",
        "-t": rf"\bwalltime={_CLOCK}",
        "-q": _flag("q", "queue"),
        "-A": rf"--project[=\s]\s*{_VALUE}",
        "--jobname": _flag("n", "name"),
    },
}


def require_translated(script: str, options: argparse.Namespace) -> None:
    """Raises if the script has such lines, unless `options` give both a size and a time."""
    if (options.nodecount or options.roles) and options.time is not None:
        return
    if not (lines := list(_foreign_lines(script))):
        return
    number, scheduler, _ = lines[0]
    flags = {"-n": "NODES", "-t": "TIME"}
    for _, kind, text in lines:
        flags |= _translated(kind, text) if kind == scheduler else {}
    ours = " ".join(f"{flag} {value}" for flag, value in flags.items())
    problem = f"{script} line {number}: #{scheduler} lines are not read here"
    raise Fault(printable(f"{problem}; give -n and -t, or add this line: #COBALT {ours}"))


def _foreign_lines(script: str) -> Iterator[tuple[int, str, str]]:
    """Those before the first command. A later one may be part of a script that this one writes."""
    with suppress(OSError), open(script, "rb") as stream:
        lines = stream.read(MAX_READ).decode(errors="replace").split("\n")
        header = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), lines)
        for number, line in enumerate(header, start=1):
            if found := _LINE.match(line):
                yield number, found[1], found[2].partition(" #")[0]


def _translated(scheduler: str, text: str) -> dict[str, str]:
    flags = {}
    for flag, pattern in _PATTERNS[scheduler].items():
        if found := re.search(pattern, text):
            value = found[1].strip("\"'")
            flags[flag] = _walltime(scheduler, value) if flag == "-t" else shlex.quote(value)
    return flags


def _walltime(scheduler: str, text: str) -> str:
    """A short time differs: 1:30 is 90 s for Slurm and PBS, and 90 min for OAR."""
    days, has_days, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    if has_days or scheduler == "OAR":
        units_s = [3600, 60, 1]
    elif scheduler == "SBATCH" and len(parts) == 1:
        units_s = [60]
    else:
        units_s = [86400, 3600, 60, 1][-len(parts) :]
    seconds = sum(part * unit_s for part, unit_s in zip(parts, units_s, strict=False))
    return as_clock(seconds + 86400 * int(days or 0))
