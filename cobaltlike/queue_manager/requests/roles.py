"""Reads a job's roles and networks from the wire, and keeps its other fields in step with them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cobaltlike.faults import Code, Fault
from cobaltlike.model.roles import NodeRole, network_names, nodes_by_role
from cobaltlike.parsing import fields
from cobaltlike.parsing.fields import optional
from cobaltlike.parsing.text import counted, quoted, suggestion
from cobaltlike.parsing.where import parse_where

MAX_ROLES = 16
MAX_NETWORKS = 32
MAX_ALIKE = 8
MAX_NAME = 24  # ROLE-N-NETWORK must fit into the 63 characters of a host name.


def where(value: Any) -> str:
    text = " ".join(fields.text(value).strip().splitlines())
    parse_where(text)
    return fields.line(text.replace("\t", " "))


def alike(value: Any) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(fields.listed(fields.name)(value)))
    if len(keys) > MAX_ALIKE:
        raise ValueError(f"there are more than the limit of {MAX_ALIKE} attributes")
    return keys


def networks(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(fields.listed(_name)(value)))


def roles(value: Any) -> tuple[NodeRole, ...]:
    if isinstance(value, list) and len(value) > MAX_ROLES:
        raise ValueError(f"there are more than the limit of {MAX_ROLES} roles")
    found = fields.listed(_role)(value)
    if clash := _clash(role.name for role in found):
        raise ValueError(clash)
    return found


def shown_roles(job_roles: Sequence[NodeRole], location: Sequence[str]) -> list[dict[str, Any]]:
    nodes = nodes_by_role(job_roles, location)
    return [
        {
            "name": role.name,
            "nodes": role.nodes,
            "where": role.where,
            "kernel": role.image,
            "image_digest": role.digest,
            "networks": list(role.networks),
            "location": list(nodes[role.name]) or None,
        }
        for role in job_roles
    ]


def node_count(asked: Mapping[str, Any], job_roles: Sequence[NodeRole]) -> dict[str, Any]:
    """The field `nodes`, if the job has roles. Raises Fault if `asked` has another count."""
    if not job_roles:
        return {}
    total = sum(role.nodes for role in job_roles)
    if asked.get("nodes", total) != total:
        problem = f"the job's roles add up to {counted(total, 'node')}, not {asked['nodes']}"
        raise Fault(f"{problem}; leave the node count out, or change the roles", Code.VALIDATION)
    return {"nodes": total}


def check_networks(job_networks: Sequence[str], job_roles: Sequence[NodeRole]) -> None:
    """Raises Fault for what only shows in the networks of the job and of its roles together."""
    names = network_names(job_networks, job_roles)
    if len(names) > MAX_NETWORKS:
        raise Fault(f"networks: there are more than the limit of {MAX_NETWORKS}", Code.VALIDATION)
    if clash := _clash(names):
        raise Fault(f"networks: {clash}", Code.VALIDATION)


def _name(value: Any) -> str:
    """Host names cannot have an underscore, and variables cannot have a hyphen."""
    if not re.fullmatch(f"[A-Za-z][A-Za-z0-9]{{0,{MAX_NAME - 1}}}", fields.text(value)):
        rule = f"a letter, then letters and digits, up to the limit of {MAX_NAME} in all"
        raise ValueError(f"{quoted(value)} is not a name for a role or a network ({rule})")
    return str(value)


def _clash(names: Iterable[str]) -> str | None:
    seen: dict[str, str] = {}
    for name in names:
        if earlier := seen.get(name.upper()):
            if earlier == name:
                return f"{name} is named twice"
            return f"{earlier} and {name} differ only in case"
        seen[name.upper()] = name
    return None


_ROLE: fields.Readers = {
    "name": ("name", _name),
    "nodes": ("nodes", fields.positive),
    "where": ("where", optional(where, "")),
    "kernel": ("image", optional(fields.line)),
    "networks": ("networks", optional(networks, ())),
}
#: A role that was fetched may be sent back.
_ONLY_SHOWN = {"location", "image_digest"}


def _role(value: Any) -> NodeRole:
    if not isinstance(value, dict):
        raise ValueError(f"{quoted(value)} is not a role, such as {{'name': 'server', 'nodes': 1}}")
    if unknown := value.keys() - _ROLE.keys() - _ONLY_SHOWN:
        key = min(unknown)
        raise ValueError(f"a role has no {quoted(key)}{suggestion(key, _ROLE)}")
    try:
        return NodeRole(**fields.read(value, _ROLE, Code.VALIDATION, ("name", "nodes")))
    except Fault as fault:
        which = f"role {quoted(value['name'])}: " if "name" in value else ""
        raise ValueError(f"{which}{fault}") from None
