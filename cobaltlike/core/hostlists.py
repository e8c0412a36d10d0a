"""Host ranges: node[01-03,07] and back."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import cast

from cobaltlike.core.text import natural_key, quoted

MAX_HOSTS = 100_000

_PATTERN = r"(?:[^\s,\[\]]|\[[^\[\]]*\])+"
_PLAIN = re.compile(r"([A-Za-z][A-Za-z._-]*)([0-9]{1,8})")
_TERM = r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?"


def expand(text: str) -> list[str]:
    """The names in a range or a comma list, in natural order. ! & ^ work as on sets."""
    if not any(operator in text for operator in "!&^"):
        return sorted(set(expand_as_written(text)), key=natural_key)
    _require_small(text)
    try:
        return sorted(_node_set([text]), key=natural_key)
    except ValueError as error:
        raise ValueError(f"{quoted(text)} is not a host range ({error})") from None


def expand_as_written(text: str) -> list[str]:
    """The names in their written order, repeats included, as pdsh and powerman read a range.

    ClusterShell sorts, which would pair nodes with the wrong plugs, and refuses n[01-100].
    """
    _require_small(text)
    try:
        if re.search(r"[\[\]]", re.sub(_PATTERN, "", text)):
            raise ValueError("its brackets do not match")
        return [name for pattern in re.findall(_PATTERN, text) for name in _names(pattern)]
    except ValueError as error:
        raise ValueError(f"{quoted(text)} is not a host range ({error})") from None


def fold(names: Iterable[str]) -> str:
    """The shortest spelling that expands to exactly these names."""
    hosts = sorted(set(names), key=natural_key)
    if len(hosts) < 2:
        return "".join(hosts)
    if plain := _fold_plain(hosts):
        return plain
    with suppress(ValueError):
        if expand(folded := str(_node_set(hosts))) == hosts:
            return folded
    return ",".join(hosts)


def _fold_plain(hosts: list[str]) -> str | None:
    """For sorted names that differ only in a last number of one width, as most racks' do."""
    if not (first := _PLAIN.fullmatch(hosts[0])):
        return None
    stem, width = first[1], len(first[2])
    numbers = [host.removeprefix(stem) for host in hosts]
    if not all(map(re.compile(rf"{re.escape(stem)}[0-9]{{{width}}}").fullmatch, hosts)):
        return None
    runs: list[list[str]] = []
    for number in numbers:
        if runs and int(number) == int(runs[-1][-1]) + 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return f"{stem}[{','.join(map('-'.join, runs))}]"


def _node_set(patterns: list[str]) -> Iterable[str]:
    """Raises ValueError. ClusterShell takes as long to import as a command does to run."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
    from ClusterShell.RangeSet import RangeSetException

    try:
        return cast(Iterable[str], NodeSet.fromlist(patterns, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, RangeSetException) as error:
        raise ValueError(error) from None


def _names(pattern: str) -> list[str]:
    choices = [
        [number for term in part.split(",") for number in _numbers(term)] if i % 2 else [part]
        for i, part in enumerate(re.split(r"[\[\]]", pattern))
    ]
    return ["".join(parts) for parts in product(*choices)]


def _numbers(term: str) -> list[str]:
    if not (found := re.fullmatch(_TERM, term.strip())):
        raise ValueError(f"{quoted(term)} is neither a number nor FIRST-LAST")
    first, last, step = found[1], found[2] or found[1], int(found[3] or 1)
    if int(first) > int(last):
        raise ValueError(f"{term} runs backwards")
    if last.startswith("0") and len(last) != len(first):
        raise ValueError(f"the two ends of {term} are padded differently")
    return [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1, step)]


def _require_small(text: str) -> None:
    """Work out how many names the ranges can stand for, without making them."""
    total, names = 0, 1
    for position, part in enumerate(re.split(r"[\[\]]", text)):
        if position % 2:
            names *= sum(_span(term) for term in part.split(","))
        elif re.search(r"[\s,!&^]", part):
            total, names = total + names, 1
    if total + names > MAX_HOSTS:
        raise ValueError(f"{quoted(text)} names more than the limit of {MAX_HOSTS:,} hosts")


def _span(term: str) -> int:
    first, _, last = (bound.strip() for bound in term.partition("/")[0].partition("-"))
    return abs(int(last) - int(first)) + 1 if first.isdecimal() and last.isdecimal() else 1
