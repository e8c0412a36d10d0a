"""Which of a job's needs keeps it waiting: a term of `where`, a role, ports or VLAN ids."""

from msgspec.structs import replace

from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.jobs import JobSummary
from cobaltlike.model.roles import network_names
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.text import counted
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import union
from cobaltlike.planner.roles import suited_by_role, why_no_assignment
from cobaltlike.scheduler.snapshot import Snapshot


def why_unplaceable(snapshot: Snapshot, job: JobSummary, nodes: int, whose: str) -> str:
    """For a job that would not fit even if these nodes were all free. It follows "it"."""
    machine = snapshot.machine
    needed = len(network_names(job.networks, job.roles))
    if needed > len(snapshot.vlan_ids):
        site = f"the site has {len(snapshot.vlan_ids) or 'none'} (system.networks.vlans)"
        return f"cannot start: it needs {counted(needed, 'VLAN id')}, and {site}"
    least = replace(job, nodes=FailurePolicy.of(job.attrs).min_nodes or job.nodes)
    if reason := why_no_assignment(machine, least, nodes):
        return f"cannot start in {whose}: {reason}"
    out = nodes & union(suited_by_role(machine, job)) & ~machine.in_service
    return f"waits for {some_of(machine.names(out))} to return to service"


def why_not_on_free_nodes(machine: Machine, job: JobSummary, nodes: int) -> str:
    """A sentence, if enough of these nodes are free and they do not suit the job."""
    free = nodes & machine.free
    reason = free.bit_count() >= job.nodes and why_no_assignment(machine, job, free)
    return f"The free nodes do not suit it: {reason}." if reason else ""
