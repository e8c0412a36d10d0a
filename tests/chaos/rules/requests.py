"""Whether jobs run as their owners last asked."""

from chaos.evidence import grouped, is_managed, roles_by_node, roles_of
from chaos.rules.quotas import excesses

#: Whether each kind is met by an outcome of the parent.
DEPENDENCIES = {
    "all_dependencies": lambda outcome: outcome == "completed",
    "after_any": lambda outcome: True,
    "after_failure": lambda outcome: outcome != "completed",
}

_OWN_ENDS = ("completed", "timeout")


def runs_its_digest(evidence):
    """A node runs the version that was the latest when its job named it, and the record agrees."""
    by_stamp = {image.stamp: image.digest for image in evidence.images}
    by_label = {image.label: image.digest for image in evidence.images}
    for run, _, request in evidence.owned_runs():
        for node, role in roles_by_node(request, run).items():
            if is_managed(label := role["kernel"]) and node in run.disks:
                digest = by_stamp.get(run.disks[node].get("image"))
                if digest != by_label[label]:
                    yield f"{run.key} pinned {label}, and {node} ran the digest {digest}"
    for one in evidence.submissions:
        wanted = [by_label.get(role["kernel"]) for role in roles_of(one.request_at())]
        for job in evidence.records_of[one.jobid]:
            own = job["image_digest"]
            pinned = [role["image_digest"] if role["kernel"] else own for role in job["roles"]]
            if (pinned or [own]) != wanted:
                yield f"job {one.jobid} has the digests {pinned or [own]}, not {wanted}"


def runs_as_asked(evidence):
    """A run has the user, environment, walltime, nodes and roles that were last acknowledged."""
    for run, one, request in evidence.owned_runs():
        for what, got, wanted in _differences(run, one, request, evidence.site):
            yield f"{run.key} had the {what} {got}, not {wanted}"
    for one in evidence.submissions:
        runs = evidence.runs_of[one.key]
        has_run_out = any(job["outcome"] in _OWN_ENDS for job in evidence.records_of[one.jobid])
        if has_run_out and runs and one.request_at(runs[-1].first) != one.request_at():
            yield f"a change to {one.key} was acknowledged after its last run had started"


def waits_as_asked(evidence):
    """No job starts while it is held, before its dependency is met, or past its array's limit."""
    by_id = {one.jobid: one for one in evidence.submissions}
    for run, one, _ in evidence.owned_runs():
        if any(hold.first < run.first < hold.last for hold in one.holds):
            yield f"{run.key} started while it was held"
    for one in evidence.submissions:
        for kind in one.request.keys() & DEPENDENCIES.keys():
            parent = by_id[one.request[kind][0]]
            is_met = any(
                DEPENDENCIES[kind](job["outcome"]) for job in evidence.records_of[parent.jobid]
            )
            ended = max((run.last for run in evidence.runs_of[parent.key]), default=0)
            if any(not is_met or run.first < ended for run in evidence.runs_of[one.key]):
                yield f"{one.key} started though its dependency on {parent.key} was not met"
            if is_met and one.was_dep_fail:
                yield f"{one.key} was refused a start though its dependency on {parent.key} was met"
    members = grouped((one for one in evidence.submissions if one.array), lambda one: one.array)
    for array, jobs in members.items():
        uses = [(run.first, run.last, 1) for one in jobs for run in evidence.runs_of[one.key]]
        if any(excesses(uses, jobs[0].array_limit)):
            yield f"array {array} ran more than {jobs[0].array_limit} at once"


RULES = (runs_its_digest, runs_as_asked, waits_as_asked)


def _differences(run, one, request, site):
    roles = roles_by_node(request, run)
    if len(run.nodes) != request["nodes"]:
        yield "node count", len(run.nodes), request["nodes"]
    queue = request["queue"].removeprefix("R.").partition("-")[0]  # A reservation is named for it.
    for node, role in roles.items():
        is_leased = node not in site.ports
        if not (node in site.queues[queue] if queue in site.queues else is_leased):
            yield "node", node, f"one of queue {queue}"
        for where in role["wheres"]:
            if node not in site.wheres[where]:
                yield "node", node, f"one with {where}"
    if not run.given:  # It was killed at once.
        return
    wanted = {"uid": str(site.uids[one.user]), "tag": request["envs"]["TAG"]}
    for name in ("server", "client"):
        wanted[name] = ",".join(node for node, role in roles.items() if role["name"] == name)
    for what, value in wanted.items():
        if run.given[what] != value:
            yield what, run.given[what], value
    walltimes = [round(60 * minutes) for minutes in (request["walltime"], *one.extensions_asked)]
    if int(run.given["walltime"]) not in walltimes:
        yield "walltime", run.given["walltime"], walltimes[0]
    is_on_node = run.given["host"] == run.nodes[0]
    if is_on_node != (queue == "ssh"):
        yield "host", run.given["host"], "the one that its pool's launcher names"
