"""Whether quotas hold. All counts are from the scripts' marks, and so are lower bounds."""

from bisect import bisect_right
from itertools import accumulate

from chaos.evidence import grouped

_S_PER_HOUR = 3600


def keeps_quotas(evidence):
    """No user or project has more nodes, jobs or node hours than its quota allows."""
    by_limit = grouped(evidence.site.limits, lambda limit: (limit.holder, limit.name))
    for (holder, name), limits in by_limit.items():
        if name == "node_hours":
            yield from _beyond_hours(holder, limits, evidence)
            continue
        (limit,) = limits
        for uses in uses_of(holder, name, evidence):
            if worst := max(excesses(uses, limit.most), key=lambda pair: pair[1], default=None):
                yield f"{holder} had {worst[1]} at {worst[0]:.2f}, and {name} is {limit.most}"


RULES = (keeps_quotas,)


def excesses(uses, most):
    """The moments and the sums at which uses, each (first, last, amount), are above `most`."""
    steps = sorted(step for first, last, n in uses for step in [(first, n), (last, -n)])
    sums = accumulate(amount for _, amount in steps)
    return ((moment, total) for (moment, _), total in zip(steps, sums, strict=True) if total > most)


def uses_of(holder, name, evidence):
    """Lists of uses, each of which must stay within the limit."""
    if name == "max_jobs":
        return _jobs(holder, evidence)
    runs = list(_runs(holder, evidence, apart=name == "max_preemptable_nodes"))
    all_runs = [(run.first, run.last, len(run.nodes)) for run, _ in runs]
    if name == "max_preemptable_nodes":
        return [all_runs]
    outside = [(r.first, r.last, len(r.nodes)) for r, asked in runs if asked["queue"][:2] != "R."]
    jumps = [fault.began for fault in evidence.injections if fault.kind == "clock"]
    reserved = [
        (one.held.first, one.held.last, one.nodes)
        for one in evidence.reservations
        if holder in (one.user, one.project)
        and not any(one.held.first - 1 < jump < one.held.last for jump in jumps)
    ]
    return [all_runs, outside + reserved]


def _runs(holder, evidence, apart):
    """A pre-emptable job counts apart, unless it has a lease."""
    for run, one, request in evidence.owned_runs():
        is_apart = bool(request.get("preemptable")) and request["queue"] != "far"
        if holder in (one.user, request.get("project")) and is_apart == apart:
            yield run, request


def _jobs(holder, evidence):
    """A job is in the queue at least until its last mark. Pre-emptable ones count apart."""
    uses = {False: [], True: []}
    for one in evidence.submissions:
        runs = evidence.runs_of[one.key]
        if runs and holder in (one.user, one.request.get("project")):
            switched = [change.asked for change in one.changes if "preemptable" in change.fields]
            last = max(one.life.first, min([runs[-1].last, *switched]))
            uses[bool(one.request.get("preemptable"))].append((one.life.first, last, 1))
    return uses.values()


def _beyond_hours(holder, limits, evidence):
    """The grace after a walltime is not refused, so it does not count."""
    used = 0
    for run, request in sorted(_runs(holder, evidence, apart=False), key=lambda p: p[0].first):
        used += len(run.nodes) * min(run.last - run.first, 60 * request["walltime"]) / _S_PER_HOUR
        limit = limits[bisect_right(limits, run.first, key=lambda limit: limit.asked) - 1]
        if used > limit.most:
            yield f"{holder} had used {used:.4f} with {run.key}, and node_hours is {limit.most:.4f}"
