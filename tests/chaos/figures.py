"""How often each thing that the workload tries has really taken effect."""

from collections import Counter

from chaos.evidence import is_managed, roles_of
from chaos.rules.quotas import excesses, uses_of
from chaos.rules.requests import DEPENDENCIES


def of(evidence):
    events = [event["reason"] for job in evidence.history for event in job["events"]]
    return {
        "jobs": len(evidence.submissions),
        "outcomes": Counter(job["outcome"] for job in evidence.history),
        "scripts run": len(evidence.runs),
        "agent": Counter(event["event"] for event in evidence.agent_events),
        "requeues": sum(reason.startswith("requeued") for reason in events),
        "pre-emptions": sum(job["preemptions"] for job in evidence.history),
        "runs": dict(sorted(_runs(evidence).items())),
        "acts": evidence.acts | _acts(evidence),
        "quotas reached": _quotas_reached(evidence),
        "refusals": sum(evidence.refusals.values()),
    }


def _runs(evidence):
    """Counts the scripts that started, by what was special about them."""
    counts = Counter()
    last_user = {}
    for run, one, request in sorted(evidence.owned_runs(), key=lambda row: row[0].first):
        roles = roles_of(request)
        changes = [change.fields for change in one.changes if change.asked < run.first]
        traits = {
            f"of {one.user}": True,
            "in a project": request["project"],
            "on a managed image": any(is_managed(role["kernel"]) for role in roles),
            "on an entry image": any(not is_managed(role["kernel"]) for role in roles),
            "on a lease": request["queue"] == "far",
            "on a node's sshd": run.given.get("host") in run.nodes,
            "on a node that another user had last": any(
                last_user.get(node, one.user) != one.user for node in run.nodes
            ),
            "on a disk with the user's own mark": any("mark" in d for d in run.disks.values()),
            "in a user's reservation": request["queue"].startswith("R."),
            "in an array": one.array,
            "with roles": request["roles"],
            "with a network": any(role["networks"] for role in roles),
            "with a dependency": request.keys() & DEPENDENCIES.keys(),
            "pre-emptable": request["preemptable"],
            "after qalter": any("queue" not in fields for fields in changes),
            "after qmove": any("queue" in fields for fields in changes),
            "after a hold": any(hold.first < run.first for hold in one.holds),
            "past their first walltime": one.is_extended and one.needs_extension,
        }
        counts.update({trait: int(bool(is_so)) for trait, is_so in traits.items()})
        last_user |= dict.fromkeys(run.nodes, one.user)
    return counts


def _acts(evidence):
    jobs = evidence.submissions
    return {
        "qalter and qmove": sum(len(one.changes) for one in jobs),
        "holds": sum(len(one.holds) for one in jobs),
        "extensions": sum(one.is_extended for one in jobs),
        "users' reservations": len(evidence.reservations),
        "consoles read": len(evidence.consoles),
        "consoles with a script's line": sum(bool(log.marks) for log in evidence.consoles),
        "ports switched": len(evidence.vlan_events),
    }


def _quotas_reached(evidence):
    """How often a holder was seen to use all of a limit, and how often hours had to be granted."""
    counts = Counter()
    for limit in evidence.site.limits:
        if limit.name == "node_hours":
            counts["node_hours granted"] += 1
        else:
            for uses in uses_of(limit.holder, limit.name, evidence):
                counts[limit.name] += sum(1 for _ in excesses(uses, limit.most - 1))
    return counts
