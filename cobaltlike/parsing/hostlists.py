"""Host ranges: node[01-03,07] and back."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from heapq import nsmallest
from itertools import product

from cobaltlike.parsing.text import natural_key, quoted

MAX_HOSTS = 100_000
MAX_NAME = 255

_NAMED = 100
_PATTERN = r"(?:[^\s,!&^\[\]]++|\[[^\[\]]*+\])+"
_PLAIN = re.compile(r"([A-Za-z][A-Za-z._-]*)([0-9]{1,8})")
_TERM = r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?"
_OPERATIONS: dict[str, Callable[[set[str], list[str]], None]] = {
    "": set.update,
    "!": set.difference_update,
    "&": set.intersection_update,
    "^": set.symmetric_difference_update,
}

#: Some numbers, and the width that they are padded to.
_Run = tuple[range, int]


def expand(text: str) -> list[str]:
    """The names in a range or a comma list, in natural order. ! & ^ work as on sets."""
    return sorted(members(text), key=natural_key)


def members(text: str) -> set[str]:
    """As `expand`, but in no order, which costs far less."""
    found: set[str] = set()
    for operator, names in _terms(text):
        _OPERATIONS[operator](found, names)
    return found


def expand_as_written(text: str) -> list[str]:
    """The names in their written order, repeats included, as pdsh and powerman read a range.

    ClusterShell sorts, which would pair nodes with the wrong plugs, and refuses n[01-100].
    """
    terms = _terms(text)
    if any(operator for operator, _ in terms):
        raise ValueError(f"{quoted(text)} is not a host range (! & ^ cannot be used here)")
    return [name for _, names in terms for name in names]


def fold(names: Iterable[str]) -> str:
    """The shortest spelling that expands to exactly these names."""
    hosts = sorted(set(names), key=natural_key)
    if len(hosts) < 2:
        return "".join(hosts)
    if plain := _fold_plain(hosts):
        return plain
    with suppress(ValueError):
        if expand(folded := _fold_any(hosts)) == hosts:
            return folded
    return ",".join(hosts)


def _fold_plain(hosts: list[str]) -> str | None:
    """For sorted names that differ only in a last number, all padded alike, as racks' do."""
    if not (first := _PLAIN.fullmatch(hosts[0])):
        return None
    stem = first[1]
    digits = f"[0-9]{{{len(first[2])}}}" if first[2].startswith("0") else "[1-9][0-9]{0,7}"
    numbers = [host.removeprefix(stem) for host in hosts]
    if not all(map(re.compile(re.escape(stem) + digits).fullmatch, hosts)):
        return None
    runs: list[list[str]] = []
    for number in numbers:
        if runs and int(number) == int(runs[-1][-1]) + 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return f"{stem}[{','.join(map('-'.join, runs))}]"


def _fold_any(hosts: list[str]) -> str:
    """Raises ValueError. ClusterShell takes as long to import as a command does to run."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
    from ClusterShell.RangeSet import RangeSetException

    try:
        return str(NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, RangeSetException) as error:
        raise ValueError(error) from None


def some_of(names: Collection[str]) -> str:
    """For a message. Folding very many would take seconds."""
    first = fold(nsmallest(_NAMED, names, key=lambda name: (len(name), name)))
    shown = first if len(first) <= 200 else f"{first[:197]}..."
    return shown + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def _terms(text: str) -> list[tuple[str, list[str]]]:
    """Each pattern's operator and names. They are counted before any is made."""
    try:
        patterns = _patterns(text)
    except ValueError as error:
        raise ValueError(f"{quoted(text)} is not a host range ({error})") from None
    total = 0
    for _, words, brackets in patterns:
        widths = (max(len(str(run[-1]).zfill(width)) for run, width in runs) for runs in brackets)
        if sum(map(len, words)) + sum(widths) > MAX_NAME:
            raise ValueError(f"{quoted(text)} has a name over the limit of {MAX_NAME} characters")
        total += math.prod(sum(len(run) for run, _ in runs) for runs in brackets)
    if total > MAX_HOSTS:
        raise ValueError(f"{quoted(text)} names more than the limit of {MAX_HOSTS:,} hosts")
    return [(operator, _names(words, brackets)) for operator, words, brackets in patterns]


def _patterns(text: str) -> list[tuple[str, list[str], list[list[_Run]]]]:
    """Each one's operator, its text around the brackets, and what is in those."""
    pieces = re.split(f"({_PATTERN})", text)
    patterns = []
    if any(bracket in gap for gap in pieces[::2] for bracket in "[]"):
        raise ValueError("its brackets do not match")
    gaps = [gap.strip() if re.search("[!&^]", gap) else "" for gap in pieces[::2]]
    if gaps[0] or gaps[-1] or not _OPERATIONS.keys() >= set(gaps):
        raise ValueError("each of ! & ^ needs names on both sides")
    for operator, pattern in zip(gaps, pieces[1::2], strict=False):
        parts = re.split(r"[\[\]]", pattern)
        brackets = [list(map(_run, part.split(","))) for part in parts[1::2]]
        patterns.append((operator, parts[::2], brackets))
    return patterns


def _run(term: str) -> _Run:
    if not (found := re.fullmatch(_TERM, term.strip())):
        raise ValueError(f"{quoted(term)} is neither a number nor FIRST-LAST")
    first = found[1]
    last = found[2] or found[1]
    step = int(found[3] or 1)
    if int(first) > int(last):
        raise ValueError(f"{term.strip()} runs backwards")
    if last.startswith("0") and len(last) != len(first):
        raise ValueError(f"the two ends of {term.strip()} are padded differently")
    return range(int(first), int(last) + 1, step), len(first)


def _names(words: list[str], brackets: list[list[_Run]]) -> list[str]:
    choices = [
        [str(number).zfill(width) + word for run, width in runs for number in run]
        for runs, word in zip(brackets, words[1:], strict=True)
    ]
    return list(map("".join, product(words[:1], *choices)))
