"""Makes the request for one pilot from the site's settings and a job's lease request."""

import math
import os
import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from msgspec import Struct

from cobaltlike.config.reader import Duration
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import counted, quoted
from cobaltlike.providers import LeaseRequest, Refused
from cobaltlike.providers.attributes import agreed_count, comma_list, read_attributes

#: A source and its target.
Transfer = tuple[str, str]


def _label(text: str) -> str:
    if not re.fullmatch(r"[\w-]+\.[\w.-]+", text):
        raise ValueError(f"{quoted(text)} is not a resource's label, such as local.localhost")
    return text


class Settings(Struct, frozen=True):
    """The pilot provider's section of the settings."""

    resource: Annotated[str, _label] = "local.localhost"
    resource_file: Path | None = None
    access_schema: Annotated[str, fields.name] | None = None
    cpus_per_node: Annotated[int, fields.positive] = 8
    gpus_per_node: int = 1
    project: Annotated[str, fields.line] | None = None
    queue: Annotated[str, fields.line] | None = None
    sandbox: Annotated[str, fields.line] | None = None
    cleanup: bool = False
    profile: bool = False
    margin_s: Duration = 300


class PilotRequest(Struct, frozen=True):
    """Everything that a holder needs in order to start one pilot."""

    settings: Settings
    cwd: str
    nodes: int
    cpus: int
    gpus: int
    memory_mb: int
    runtime_min: int
    name: str
    project: str | None
    queue: str | None
    services: tuple[tuple[str, ...], ...]
    stage_in: tuple[Transfer, ...]  # From the head node, to within the sandbox.
    stage_out: tuple[Transfer, ...]
    cleanup: bool
    profile: bool


def pilot_request(settings: Settings, request: LeaseRequest) -> PilotRequest:
    """Raises Refused."""
    chosen = read_attributes(request, _READERS)
    cpus = chosen.get("cpus", request.nodes * settings.cpus_per_node)
    gpus = chosen.get("gpus", 0)
    if gpus and not settings.gpus_per_node:
        raise Refused(f"attribute gpus: {settings.resource} has none")
    nodes = max(
        math.ceil(cpus / settings.cpus_per_node), math.ceil(gpus / (settings.gpus_per_node or 1))
    )
    if len(services := chosen.get("services", ())) >= settings.cpus_per_node:
        most = settings.cpus_per_node - 1
        raise Refused(f"attribute services: each takes a core, so {most} is the limit")
    try:
        project = fields.name(request.project) if request.project else settings.project
    except ValueError as error:
        raise Refused(f"project: {error}") from None
    return PilotRequest(
        settings,
        request.cwd,
        agreed_count(request, nodes, f"these cpus and gpus take {counted(nodes, 'node')}"),
        cpus,
        gpus,
        chosen.get("memory", 0),
        math.ceil((request.walltime_s + settings.margin_s) / 60),
        re.sub(r"[^A-Za-z0-9_.-]", "_", request.name or request.tag)[:100],
        chosen.get("project", project),
        chosen.get("queue", settings.queue),
        services,
        tuple((os.path.join(request.cwd, one), other) for one, other in chosen.get("stage_in", ())),
        tuple(
            (one, os.path.join(request.cwd, other)) for one, other in chosen.get("stage_out", ())
        ),
        chosen.get("cleanup", settings.cleanup),
        chosen.get("profile", settings.profile),
    )


def _count(value: Any) -> int:
    if (number := fields.integer(value)) < 0:
        raise ValueError(f"{quoted(value)} is not 0 or more")
    return number


def _command(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        raise ValueError(f"{quoted(text)} has a quote or a backslash left open") from None


def _transfer(text: str) -> Transfer:
    source, *rest = (part.strip() for part in text.split(">"))
    target = rest[0] if rest else PurePosixPath(source).name
    if not source or not target or len(rest) > 1:
        raise ValueError(f"{quoted(text)} is not SOURCE or SOURCE > TARGET")
    return source, target


def _within_sandbox(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{quoted(text)} is not a relative path within the pilot's sandbox")
    return text


def _inward(text: str) -> Transfer:
    source, target = _transfer(text)
    return source, _within_sandbox(target)


def _outward(text: str) -> Transfer:
    source, target = _transfer(text)
    return _within_sandbox(source), target


_READERS: dict[str, fields.Reader] = {
    "cpus": fields.positive,
    "gpus": _count,
    "memory": fields.positive,
    "queue": fields.name,
    "project": fields.name,
    "services": comma_list(_command),
    "stage_in": comma_list(_inward),
    "stage_out": comma_list(_outward),
    "cleanup": fields.flag,
    "profile": fields.flag,
}
