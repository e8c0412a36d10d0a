"""What a file says about nodes, and everything that is wrong with it, line by line."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cobaltlike.faults import Fault
from cobaltlike.parsing import fields
from cobaltlike.parsing.addresses import parse_host, parse_mac
from cobaltlike.parsing.text import quoted

MAX_NODES = 50_000
MAX_VALUES = 1_000_000
MAX_PROBLEMS = 50


@dataclass(frozen=True)
class Entry:
    """A node. Its `values` are its attributes, as text, with `mac` and `address` among them."""

    name: str
    values: dict[str, str] = field(default_factory=dict)

    @property
    def mac(self) -> str | None:
        return self.values.get("mac")

    @property
    def address(self) -> str | None:
        return self.values.get("address")

    @property
    def attributes(self) -> dict[str, str]:
        return {key: self.values[key] for key in sorted(self.values.keys() - {"mac", "address"})}


class BadInventory(Fault):
    """An inventory file has mistakes. `problems` lists them."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class Listing:
    """The nodes read from one file, with the problems found in it.

    Readers fill it. A ValueError inside `at` is recorded, and the reading goes on.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.entries: dict[str, Entry] = {}
        self.notes: list[str] = []
        #: The attributes that the file gives as such, whatever their values look like.
        self.exact_keys: set[str] = set()
        #: Those of `mac` and `address` for which the file has a place, even an empty one.
        self.headed_roles: set[str] = set()
        #: The headings or keys under which the names stand.
        self.name_headings: set[str] = set()
        self._problems: list[tuple[int, str]] = []
        self._line = 1
        self._first_lines: dict[str, int] = {}
        self._owners: dict[str, tuple[str, int]] = {}
        self._noted: set[str] = set()
        self._work = 0

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        outer = self._line
        self._line = line
        try:
            yield
        except ValueError as error:
            if len(self._problems) == MAX_PROBLEMS:
                self._give_up(f"stopped reading after {MAX_PROBLEMS} problems")
            self._problems.append((line, str(error)))
        finally:
            self._line = outer

    def add(self, name: str, values: Mapping[str, str | None] | None = None) -> None:
        """A node that the file may name only once."""
        if name in self.entries:
            raise ValueError(f"{name} is already on line {self._first_lines[name]}")
        self.extend(name, values or {})

    def add_host(self, name: str | None, mac: str | None, address: str | None) -> None:
        """A DHCP server's host, which need not have a name."""
        if name is None and address is not None:
            self.note("this host and any others without a name are named by their address")
        name = name or address
        if name:
            self.add(name, {"mac": mac, "address": address})
        else:
            self.note(f"{mac or 'a host'} is left out: it has neither a name nor an address")

    def extend(self, name: str, values: Mapping[str, str | None]) -> None:
        """More about a node, which may be new."""
        self.count(1 + len(values))
        if name not in self.entries:
            self.entries[name] = Entry(fields.name(name))
            self._first_lines[name] = self._line
            if len(self.entries) > MAX_NODES:
                self._give_up(f"there are more than the limit of {MAX_NODES:,} nodes")
        for key, value in values.items():
            if value is not None:
                with self.at(self._line):
                    self._set(self.entries[name], key, value)

    def allocation(self, name: str, label: str) -> None:
        """Something that no two nodes may share."""
        owner, line = self._owners.setdefault(label, (name, self._line))
        if owner != name:
            raise ValueError(f"{name}: {label} already belongs to {owner} on line {line}")

    def count(self, values: int) -> None:
        """Ranges and YAML's aliases let a small file stand for any amount of work."""
        self._work += values
        if self._work > MAX_VALUES:
            self._give_up(f"there are more than the limit of {MAX_VALUES:,} names and values")

    def note(self, remark: str) -> None:
        """Tell the admin, once, of something that is passed over or assumed."""
        if remark not in self._noted:
            self._noted.add(remark)
            self.notes.append(f"{self.file} line {self._line}: {remark}")

    @property
    def problem_count(self) -> int:
        return len(self._problems)

    def line_of(self, name: str) -> int:
        return self._first_lines[name]

    def place_of(self, name: str) -> str:
        return f"{self.file} line {self._first_lines[name]}"

    def check(self) -> None:
        """Raise BadInventory if any line was wrong."""
        if self._problems:
            raise BadInventory(self._described())

    def _set(self, entry: Entry, key: str, text: str) -> None:
        if key == "action":
            self.note("'action' is left out: the system daemon keeps it")
            return
        value = _checked(key, text)
        if (earlier := entry.values.setdefault(key, value)) != value:
            raise ValueError(f"{entry.name} already has {key} {quoted(earlier)}")
        if len(entry.values) > fields.MAX_ATTRIBUTES:
            self._give_up(f"{entry.name} is over the limit of {fields.MAX_ATTRIBUTES} attributes")
        for label in _exclusive(key, value):
            self.allocation(entry.name, label)

    def _give_up(self, reason: str) -> None:
        raise BadInventory([*self._described(), f"{self.file} line {self._line}: {reason}"])

    def _described(self) -> list[str]:
        problems = sorted(dict.fromkeys(self._problems), key=lambda problem: problem[0])
        return [f"{self.file} line {line}: {problem}" for line, problem in problems]


def _checked(key: str, text: str) -> str:
    if key == "mac":
        return parse_mac(text)
    if key == "address":
        return parse_host(re.sub(r"(?<=[0-9a-fA-F:])/[0-9]{1,3}$", "", text))
    fields.name(key)
    return fields.line(text)


def _exclusive(key: str, value: str) -> list[str]:
    if key == "power":
        return [f"outlet {outlet.strip()}" for outlet in re.split("[,+]", value) if ":" in outlet]
    return {"mac": [f"MAC address {value}"], "address": [f"address {value}"]}.get(key, [])
