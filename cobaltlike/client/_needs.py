"""A job's roles, its time to begin and its lists of names, as the wire has them."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

T = TypeVar("T")
Moment = str | float | datetime | timedelta

#: A smaller number of seconds since 1970 was surely meant as a delay.
_YEAR_2001 = 10**9


@dataclass(frozen=True)
class Role:
    """Some of a job's nodes. The job's own `where` and `networks` hold for them too."""

    nodes: int = 1
    _: KW_ONLY
    where: str | None = None
    image: str | None = None  #: By default, the job's.
    networks: Sequence[str] = ()


def role_specs(roles: Mapping[str, Role | int]) -> list[dict[str, Any]]:
    if not isinstance(roles, Mapping):
        raise TypeError("roles takes a dict, as in {'server': 1, 'client': Role(3, where=...)}")
    specs = []
    for name, given in roles.items():
        if not isinstance(given, Role | int):
            raise TypeError(f"role {quoted(name)} takes a count or a Role, not {quoted(given)}")
        role = given if isinstance(given, Role) else Role(given)
        spec = {"name": name, "nodes": role.nodes, "where": role.where, "kernel": role.image}
        specs.append(spec | {"networks": listed("networks", role.networks)})
    return specs


def listed(name: str, entries: Iterable[T]) -> list[T]:
    """Text would otherwise be taken for a list of its letters."""
    if isinstance(entries, str | int | os.PathLike):
        shown = os.fspath(entries) if isinstance(entries, os.PathLike) else entries
        raise TypeError(f"{name} takes a list, as in [{quoted(shown)}]")
    return list(entries)


def epoch_of(begin: Moment | None, name: str = "begin") -> float | None:
    """Text is read as by qsub --begin. A datetime without a zone is in local time."""
    if isinstance(begin, str):
        from cobaltlike.parsing.local_time import parse_moment  # Slow to import.

        try:
            return parse_moment(begin, time.time(), None)
        except ValueError as error:
            raise Fault(f"{name}: {error}") from None
    if isinstance(begin, datetime):
        return begin.timestamp()
    if isinstance(begin, timedelta):
        return time.time() + begin.total_seconds()
    if begin is not None and begin < _YEAR_2001:
        raise Fault(f"{name}: a number is seconds since 1970; for a delay, write '+{begin}s'")
    return begin
