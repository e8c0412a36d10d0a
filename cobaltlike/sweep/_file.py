"""A sweep file, and the mistakes that show without its combinations."""

import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from pathlib import Path
from typing import TypeVar

import yaml
from msgspec import Struct

from cobaltlike.config.reader import Section, parse, read_text
from cobaltlike.config.values import Count, Name
from cobaltlike.parsing import fields
from cobaltlike.parsing.local_time import parse_moment
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.sweep._ranges import numbers_in

T = TypeVar("T")

ALL = "ALL"
#: The parameter that `repetitions` adds.
REPETITION = "repetition"
MAX_COMBINATIONS = 10_000
MAX_PARAMETERS = 50
MAX_STEPS = 50
MAX_PATHS = 100
MAX_RETRIES = 100

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_TAKEN = re.compile(
    r"COBALT(LIKE)?_.*|BASH.*|PATH|HOME|USER|LOGNAME|SHELL|SHELLOPTS|PWD|OLDPWD|IFS|ENV|CDPATH"
    r"|E?UID|PPID|GROUPS|RANDOM|SECONDS|LINENO|OPTIND|SHLVL|PS[1-4]|_"
)


class StepEntry(Struct, frozen=True):
    """One step, as the sweep file gives it."""

    name: Name
    run: Section
    needs: tuple[Section, ...] = ()
    put: tuple[Section, ...] = ()
    get: tuple[Section, ...] = ()
    processes: Section | None = None
    role: Section | None = None


class RoleEntry(Struct, frozen=True):
    """One role, as the sweep file gives it."""

    nodes: Section | None = None
    where: Section | None = None
    image: Section | None = None
    networks: tuple[Section, ...] = ()


class Entries(Struct, frozen=True, kw_only=True):
    """The top-level keys of a sweep file.

    Whatever may hold a {parameter} stays a Section, to be read once for each combination.
    """

    name: Name | None = None
    parameters: dict[str, Section] = {}
    repetitions: Count | None = None
    queue: Section | None = None
    project: Section | None = None
    preemptable: Section | None = None
    image: Section | None = None
    kernel_options: Section | None = None
    user_data: Section | None = None
    attrs: dict[str, Section] = {}
    where: Section | None = None
    alike: tuple[Section, ...] = ()
    roles: dict[str, Section] = {}
    networks: tuple[Section, ...] = ()
    begin: Section | None = None
    nodes: Section | None = None
    walltime: Section | None = None
    results: Section | None = None
    steps: Section
    gather: tuple[Section, ...] = ()
    retries: int = 2
    max_running: Count = 100
    max_running_per: dict[str, Count] = {}


class SweepFile:
    """A sweep file, read and checked. A mistake raises a Fault that names the line."""

    def __init__(self, path: Path) -> None:
        self.top = parse(read_text(path), path)
        self.folder = path.absolute().parent.resolve()
        self.entries = self.top.read(Entries)
        self.name = _name(self.top)
        self.values = self._values()
        self.roles = {name: _role(section) for name, section in self.entries.roles.items()}
        self.steps = self._steps()
        self._check_limits()
        self.begin_time()

    def begin_time(self) -> float | None:
        """What `begin` means at this moment."""
        if (section := self.entries.begin) is None:
            return None
        return converted(
            section, section.read(str), lambda text: parse_moment(text, time.time(), None)
        )

    def _values(self) -> dict[str, list[str] | None]:
        """Each parameter's values. None stands for ALL."""
        if len(parameters := self.entries.parameters) > MAX_PARAMETERS:
            self.top.at("parameters").fail(f"a sweep may have {MAX_PARAMETERS} parameters")
        for name in parameters:
            place = self.top.entries()["parameters"].at(name)
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
                rule = "use up to 64 letters, digits and _, and no digit first"
                place.fail(f"{quoted(name)} cannot be the name of a variable; {rule}")
            if _TAKEN.fullmatch(name):
                place.fail(f"the job or its shell needs the variable {name}; choose another name")
        values = {name: _listed(section) for name, section in parameters.items()}
        if count := self.entries.repetitions:
            place = self.top.at("repetitions")
            if REPETITION in values:
                place.fail(f"this makes the parameter {REPETITION}; give yours another name")
            if count > MAX_COMBINATIONS:
                place.fail(f"the limit is {MAX_COMBINATIONS:,} combinations")
            values[REPETITION] = [str(number + 1) for number in range(count)]
        return values

    def _steps(self) -> list[StepEntry]:
        """The steps in the file's order, except that each comes after those it needs."""
        section = self.entries.steps
        steps = dict[str, StepEntry]()
        if not 0 < len(section.items()) <= MAX_STEPS:
            section.fail(f"list from 1 to {MAX_STEPS} steps")
        for item in section.items():
            step = item.read(StepEntry)
            if steps.setdefault(step.name, step) is not step:
                item.fail(f"there are two steps named {quoted(step.name)}")
            if max(len(step.put), len(step.get), len(step.needs)) > MAX_PATHS:
                item.fail(f"put, get and needs may each list {MAX_PATHS}; name a folder instead")
            self._check_command(step.run)
            if step.role and (role := step.role.read(str)) not in self.roles:
                step.role.fail(f"there is no role {quoted(role)}{suggestion(role, self.roles)}")
        for need in (need for step in steps.values() for need in step.needs):
            if (name := need.read(str)) not in steps:
                need.fail(f"there is no step {quoted(name)}{suggestion(name, steps)}")
        needs = {name: {need.read(str) for need in step.needs} for name, step in steps.items()}
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            steps[cycle[0]].needs[0].fail(f"this is a cycle: {' needs '.join(cycle)}")
        order: dict[str, StepEntry] = {}
        while steps:
            name = next(name for name in steps if needs[name] <= order.keys())
            order[name] = steps.pop(name)
        return list(order.values())

    def _check_command(self, run: Section) -> None:
        if not (command := converted(run, run.read(str), fields.text)).strip():
            run.fail("the command is missing")
        for name in re.findall(r"(?<![$%])\{(\w+)\}", command):
            if name in self.values:
                run.fail(f'a command gets parameters as variables: write "${name}" for {{{name}}}')

    def _check_limits(self) -> None:
        if self.entries.retries > MAX_RETRIES:
            self.top.at("retries").fail(f"retries may be {MAX_RETRIES} at most")
        for name in self.entries.max_running_per:
            if name not in self.values:
                place = self.top.entries()["max_running_per"].at(name)
                place.fail(f"there is no parameter {quoted(name)}{suggestion(name, self.values)}")


def name_of(path: Path) -> str:
    """The sweep's name, even if the rest of the file has mistakes."""
    return _name(parse(read_text(path), path))


def filled(section: Section, values: Mapping[str, str], may_wrap: bool = False) -> str:
    """The text, with a value for each {parameter}. Doubled braces stand for themselves."""
    if isinstance(section.node, yaml.MappingNode):
        section.fail('put quotes around a value that begins with a brace, as in "{size}"')

    def fill(found: re.Match[str]) -> str:
        if found[0] in ("{{", "}}"):
            return found[0][0]
        if (name := found[1]) is None:
            section.fail(f"{found[0]} has no partner; write it twice to mean the brace itself")
        if name not in values:
            section.fail(f"there is no parameter {quoted(name)}{suggestion(name, values)}")
        return values[name]

    text = section.read(str).replace("\n", " ").strip() if may_wrap else section.read(str)
    return converted(section, _PLACEHOLDER.sub(fill, text), fields.line)


def converted(section: Section, text: str, convert: Callable[[str], T]) -> T:
    try:
        return convert(text)
    except ValueError as error:
        section.fail(str(error))


def _name(top: Section) -> str:
    if given := top.entries().get("name"):
        return converted(given, given.read(str), fields.name)
    return re.sub(r"[^\w.+-]+", "-", top.file.stem).lstrip(".")[:60] or "sweep"


def _role(section: Section) -> RoleEntry:
    """A role may be given by its count alone."""
    if not isinstance(section.node, yaml.MappingNode):
        return RoleEntry(section)
    return section.read(RoleEntry)


def _listed(section: Section) -> list[str] | None:
    if section.node.value == ALL:
        return None
    word = section.node.value
    if isinstance(word, str) and unicodedata.normalize("NFKC", word).upper().rstrip(".") == ALL:
        section.fail(f"write {ALL} for every value of the node attribute, or [{word}] for this one")
    values: dict[str, None] = {}
    for item, value in islice(_each_value(section), MAX_COMBINATIONS + 1):
        if value in values:
            item.fail(f"{quoted(value)} is given twice")
        values[value] = None
    if len(values) > MAX_COMBINATIONS:
        section.fail(f"these are too many values; the limit is {MAX_COMBINATIONS:,} combinations")
    if not values:
        section.fail(f"list one value or more, or write {ALL}")
    return list(values)


def _each_value(section: Section) -> Iterator[tuple[Section, str]]:
    for item in section.items():
        if isinstance(item.node, yaml.MappingNode):
            yield from ((item, value) for value in numbers_in(item))
        else:
            yield item, converted(item, item.read(str), fields.line)
