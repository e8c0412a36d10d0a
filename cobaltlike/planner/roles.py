"""Which nodes suit each role of a job, and why no assignment exists if none does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from cobaltlike.model.privileges import Privilege
from cobaltlike.model.roles import NodeRole, network_names, nodes_by_role
from cobaltlike.parsing.fields import Scalar
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.text import counted, printable, quoted, suggestion
from cobaltlike.planner.explain import why_too_few
from cobaltlike.planner.machine import Machine, Needs
from cobaltlike.planner.masks import union
from cobaltlike.planner.matching import can_match, match


class RoleNeeds(Needs, Protocol):
    """What a job asks of its nodes, whatever its size."""

    @property
    def image(self) -> str: ...
    @property
    def alike(self) -> tuple[str, ...]: ...
    @property
    def roles(self) -> tuple[NodeRole, ...]: ...


class SizedNeeds(RoleNeeds, Protocol):
    """The same, with the number of nodes."""

    @property
    def nodes(self) -> int: ...


class JobNeeds(NamedTuple):
    """SizedNeeds, for a caller that has no job yet."""

    nodes: int
    attrs: Mapping[str, Scalar] = {}
    where: str = ""
    alike: tuple[str, ...] = ()
    roles: tuple[NodeRole, ...] = ()
    networks: tuple[str, ...] = ()
    image: str = "default"
    boot_methods: tuple[str, ...] = ()
    disk_needed: int = 0
    privileges: tuple[Privilege, ...] = ()


def suited_by_role(machine: Machine, job: RoleNeeds) -> list[int]:
    """The nodes that suit each role, in service or not. A job without roles counts as one."""
    if not job.roles:
        return [machine.suited(job)]
    common = machine.having(job.attrs) & machine.meeting(job.where)
    return [common & machine.suited(_of_role(job, role)) for role in job.roles]


def sizes_by_role(job: SizedNeeds) -> list[int]:
    return [role.nodes for role in job.roles] or [job.nodes]


def in_role_order(machine: Machine, job: RoleNeeds, names: Sequence[str]) -> list[str]:
    """These nodes, role by role. They stay as they are if they suit so, or in no order."""
    sizes = [role.nodes for role in job.roles]
    if sum(sizes) != len(names):
        return list(names)
    suited = suited_by_role(machine, job)
    given = map(machine.mask, nodes_by_role(job.roles, names).values())
    if not any(nodes & ~allowed for nodes, allowed in zip(given, suited, strict=False)):
        return list(names)
    among = machine.mask(names)
    found = match(sizes, [nodes & among for nodes in suited]).nodes
    return [name for nodes in found for name in machine.names(nodes)] or list(names)


def why_no_assignment(machine: Machine, job: SizedNeeds, among: int = -1) -> str | None:
    """Why the job cannot be placed on the nodes `among`, in service or not. None if it can."""
    among &= machine.everything
    sizes = sizes_by_role(job)
    suited = [nodes & among for nodes in suited_by_role(machine, job)]
    if not can_match(sizes, suited):
        return _why_unmatched(machine, job, among)
    if not job.alike:
        return None
    usable = union(suited)
    groups = [group & usable for group in machine.alike(job.alike) if group & usable]
    large = (group for group in groups if group.bit_count() >= job.nodes)
    if any(can_match(sizes, [nodes & group for nodes in suited]) for group in large):
        return None
    return _why_not_alike(machine, job, max(groups, key=int.bit_count, default=0))


def _of_role(job: RoleNeeds, role: NodeRole) -> JobNeeds:
    """All that a role asks for, but the job's own `attrs` and `where`."""
    pinned = role if role.image else job
    return JobNeeds(
        role.nodes,
        where=role.where,
        networks=network_names(job.networks, [role]),
        image=role.image or job.image,
        boot_methods=pinned.boot_methods,
        disk_needed=pinned.disk_needed,
        privileges=job.privileges,
    )


def _why_unmatched(machine: Machine, job: SizedNeeds, among: int) -> str:
    if not job.roles:
        return _why_too_few_suit(machine, job, among)
    if reason := why_too_few(machine, job.attrs, job.where, job.nodes, among):
        return reason
    among &= machine.having(job.attrs) & machine.meeting(job.where)
    for role in job.roles:
        if reason := _why_too_few_suit(machine, _of_role(job, role), among):
            return f"role {role.name}: {reason}"
    suited = [nodes & among for nodes in suited_by_role(machine, job)]
    competing = match(sizes_by_role(job), suited).competing
    roles = [job.roles[index] for index in competing]
    found = machine.names(union(suited[index] for index in competing))
    return (
        f"roles {_listed([role.name for role in roles])} need "
        f"{sum(role.nodes for role in roles)} nodes together, "
        f"and can have only {len(found)} ({some_of(found)})"
    )


def _why_too_few_suit(machine: Machine, needs: SizedNeeds, among: int) -> str:
    if reason := why_too_few(machine, needs.attrs, needs.where, needs.nodes, among):
        return reason
    nodes = among & machine.having(needs.attrs) & machine.meeting(needs.where)
    asked = f"{needs.nodes} asked for"
    nodes &= machine.with_ports(len(needs.networks))
    if nodes.bit_count() < needs.nodes:
        ports = f"{counted(len(needs.networks), 'port')} for private networks"
        return f"{counted(nodes.bit_count(), 'suitable node')} with {ports}, {asked}"
    nodes &= machine.granting(needs.privileges)
    if nodes.bit_count() < needs.nodes:
        found = counted(nodes.bit_count(), "suitable node")
        return f"{found} in pools that allow {_listed(needs.privileges)}, {asked}"
    nodes &= machine.suited(needs)
    if nodes.bit_count() < needs.nodes:
        found = counted(nodes.bit_count(), "suitable node")
        return f"{found} can start image {needs.image}, {asked}"
    return ""


def _why_not_alike(machine: Machine, job: SizedNeeds, largest: int) -> str:
    for key in job.alike:
        if not machine.alike((key,)):
            return f"no node has the attribute {quoted(key)}{suggestion(key, machine.keys)}"
    keys = printable(_listed(job.alike))
    if largest.bit_count() < job.nodes:
        most = counted(largest.bit_count(), "suitable node")
        return f"at most {most} with the same {keys}, {job.nodes} asked for"
    names = some_of(machine.names(largest))
    reason = _why_unmatched(machine, job, largest)
    return f"no nodes with the same {keys} fill all roles; among {names}, {reason}"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
