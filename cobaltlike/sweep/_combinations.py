"""From a sweep file to a plan for each combination, or to the first mistake."""

import glob
import math
import os
import posixpath
from collections.abc import Callable, Mapping
from functools import cache
from itertools import product
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import replace

from cobaltlike.client._shell import program_of
from cobaltlike.client._submitted_files import read_user_data
from cobaltlike.config.reader import Section
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.parsing.where import parse_where
from cobaltlike.sweep._digests import step_digest
from cobaltlike.sweep._file import (
    ALL,
    MAX_COMBINATIONS,
    REPETITION,
    Entries,
    RoleEntry,
    StepEntry,
    SweepFile,
    converted,
    filled,
)
from cobaltlike.sweep._inputs import Inputs
from cobaltlike.sweep._plan import Plan, Step, label
from cobaltlike.sweep._results import NOTES, covers, log_of

_MAX_NAME_BYTES = 255

Values = dict[str, str]
#: For a queue, or None for any: each attribute's values on its nodes.
Attributes = Callable[[str | None], Mapping[str, list[str]]]

_REQUEST: fields.Readers = {
    "queue": ("queue", fields.name),
    "project": ("project", fields.line),
    "preemptable": ("preemptable", fields.flag),
    "image": ("kernel", fields.image),
    "kernel_options": ("kerneloptions", fields.kernel_options),
    "nodes": ("nodes", fields.positive),
    "walltime": ("walltime", lambda text: as_minutes(fields.minutes(text))),
}


def plans_of(file: SweepFile, attributes: Attributes, inputs: Inputs) -> list[Plan]:
    choices = {
        name: values or _every_value(file, name, attributes) for name, values in file.values.items()
    }
    count = math.prod(map(len, choices.values()))
    if count > MAX_COMBINATIONS:
        problem = f"these make {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}"
        file.top.at("parameters").fail(problem)
    combinations = [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]
    if file.entries.repetitions:  # In rounds, so that a slow hour does not hit one combination.
        combinations.sort(key=lambda values: int(values[REPETITION]))
    inputs.leave_out(_results(file, values) for values in combinations)
    read = cache(read_user_data)
    plans = [_plan(file, values, inputs, read) for values in combinations]
    _require_own_folders(file, plans)
    return plans


def gathered(file: SweepFile, values: Values) -> list[str]:
    """The patterns of a combination's outputs that go into the table."""
    return [_output(section, values) for section in file.entries.gather]


def _every_value(file: SweepFile, name: str, attributes: Attributes) -> list[str]:
    queue = file.entries.queue.read(str) if file.entries.queue else "default"
    known = attributes(None if "{" in queue else queue)
    if name not in known:
        problem = f"{ALL} means every value of the node attribute {name}, and no node has that"
        file.entries.parameters[name].fail(problem + suggestion(name, known))
    return known[name]


def _plan(file: SweepFile, values: Values, inputs: Inputs, read: Callable[[str], str]) -> Plan:
    request: dict[str, Any] = {"queue": "default", "nodes": 1, "walltime": None}
    for key, (field, convert) in _REQUEST.items():
        if section := getattr(file.entries, key):
            request[field] = converted(section, filled(section, values), convert)
    if section := file.entries.user_data:
        path = os.path.join(file.folder, os.path.expanduser(filled(section, values)))
        request["user_data"] = converted(section, path, read)
    request["attrs"] = {
        converted(section, key, fields.name): filled(section, values)
        for key, section in file.entries.attrs.items()
    }
    request |= _needs(file.entries, values)
    if alike := _names(file.entries.alike, values):
        request["alike"] = alike
    if file.roles:
        request["roles"] = [_role(name, role, values) for name, role in file.roles.items()]
        total = sum(role["nodes"] for role in request["roles"])
        if file.entries.nodes and request["nodes"] != total:
            file.entries.nodes.fail(f"the roles add up to {total}; leave this out")
        request["nodes"] = total
    steps = tuple(_step(entry, values, inputs) for entry in file.steps)
    _require_own_outputs(file, steps)
    for section, pattern in zip(file.entries.gather, gathered(file, values), strict=True):
        outputs = [output for step in steps for output in step.get]
        if not any(covers(output, pattern) or covers(pattern, output) for output in outputs):
            section.fail(f"no step gets {quoted(pattern)}{suggestion(pattern, outputs)}")
    return Plan(values, _results(file, values), steps, request)


def _role(name: str, role: RoleEntry, values: Values) -> dict[str, Any]:
    spec = {"name": name, "nodes": 1, **_needs(role, values)}
    if role.nodes:
        spec["nodes"] = converted(role.nodes, filled(role.nodes, values), fields.positive)
    if role.image:
        spec["kernel"] = converted(role.image, filled(role.image, values), fields.image)
    return spec


def _needs(entry: Entries | RoleEntry, values: Values) -> dict[str, Any]:
    """The keys that a job and a role share. One that is not set must not change a plan's digest."""
    needs: dict[str, Any] = {"networks": _names(entry.networks, values)}
    if section := entry.where:
        needs["where"] = converted(
            section, filled(section, values, may_wrap=True), parse_where
        ).text
    return {key: value for key, value in needs.items() if value}


def _names(sections: tuple[Section, ...], values: Values) -> list[str]:
    return [converted(section, filled(section, values), fields.name) for section in sections]


def _step(entry: StepEntry, values: Values, inputs: Inputs) -> Step:
    put: dict[str, str] = {}
    for section in entry.put:
        for path in inputs.find(section, filled(section, values), _pattern(section, values)):
            name = os.path.basename(path)
            if put.setdefault(name, path) != path:
                section.fail(f"{put[name]} and {path} would both be {quoted(name)} on the node")
    count = entry.processes
    run = entry.run.read(str)
    inputs.check_program(entry.run, program_of(run), put, may_be_output=bool(entry.needs))
    processes = converted(count, filled(count, values), fields.positive) if count else None
    step = Step(
        entry.name,
        run,
        tuple(dict.fromkeys(need.read(str) for need in entry.needs)),
        tuple(put.values()),
        tuple(dict.fromkeys(_output(section, values) for section in entry.get)),
        processes,
        role=entry.role.read(str) if entry.role else None,
    )
    return replace(step, digest=step_digest(step, inputs.digests(step.put)))


def _pattern(section: Section, values: Values) -> str:
    """A * in a value is no wildcard."""
    return filled(section, {name: glob.escape(value) for name, value in values.items()})


def _output(section: Section, values: Values) -> str:
    path = PurePosixPath(_pattern(section, values))
    if path.is_absolute() or not path.parts or {"..", NOTES} & {*path.parts}:
        section.fail(f"{quoted(filled(section, values))} is not a path within the step's folder")
    return str(path)


def _require_own_outputs(file: SweepFile, steps: tuple[Step, ...]) -> None:
    """Outputs and logs share one folder, where each must tell of its own step alone."""
    owned = [(log_of(step), f"the log of step {step.name}") for step in steps]
    for entry, step in zip(file.steps, steps, strict=True):
        for pattern, (other, owner) in product(step.get, owned):
            if covers(pattern, other) or covers(other, pattern):
                entry.get[0].fail(f"{quoted(pattern)} could be taken for {owner}, {quoted(other)}")
        owned += [(pattern, f"an output of step {step.name}") for pattern in step.get]
        given = (pattern for each in steps if each.name in step.needs for pattern in each.get)
        for pattern, path in product(given, step.put):
            if covers(pattern, os.path.basename(path)):
                problem = "is also the output of a step that this one needs; leave it out here"
                entry.put[0].fail(f"{quoted(path)} {problem}")


def _results(file: SweepFile, values: Values) -> str:
    safe = {name: _as_file_name(value) for name, value in values.items()}
    if (section := file.entries.results) is None:
        own = ",".join(f"{name}={value}" for name, value in safe.items())
        path = posixpath.join("results", file.name, own)
    else:
        path = filled(section, safe)
        blank = filled(section, dict.fromkeys(values, "x"))
        for part, meant in zip(path.split("/"), blank.split("/"), strict=True):
            if part in ("", ".", "..") and part != meant:
                section.fail(f"for {label(values)}, {quoted(path)} leaves the results folder")
        if file.entries.repetitions and f"{{{REPETITION}}}" not in section.read(str):
            path = posixpath.join(path, f"{REPETITION}={values[REPETITION]}")
    if any(len(part.encode()) > _MAX_NAME_BYTES for part in path.split("/")):
        problem = f"is too long for a folder's name, which may take {_MAX_NAME_BYTES} bytes"
        file.top.at("results").fail(f"{quoted(path)} {problem}; set results to a shorter one")
    return posixpath.normpath(os.path.expanduser(path))


def _as_file_name(value: str) -> str:
    """No value can lead to another folder."""
    if value in (".", "..") or value.startswith(("../", "./")):
        value = value.replace(".", "%2E", 1)
    return ("%7E" + value[1:] if value.startswith("~") else value).replace("/", "%2F")


def _require_own_folders(file: SweepFile, plans: list[Plan]) -> None:
    """No folder lies in another: they are all as deep, since no value adds a level."""
    owners: dict[str, Plan] = {}
    for plan in plans:
        if (other := owners.setdefault(plan.results, plan)) is not plan:
            name = next(n for n, value in plan.parameters.items() if other.parameters[n] != value)
            file.top.at("results").fail(
                f"{other.label} and {plan.label} would share the folder {quoted(plan.results)}; "
                f"give {{{name}}} a place of its own in results"
            )
