"""How jobs end, and how often they run."""

import re
from itertools import pairwise

from chaos.evidence import Span, grouped

_SYSTEM_FAILURE = 255
_MAX_REQUEUES = 3


def ends_once(evidence):
    """Every acknowledged job ends exactly once, under the id that it was given."""
    records = grouped(evidence.history, lambda job: job["jobname"])
    for one in evidence.submissions:
        jobs = records.pop(one.key, [])
        ends = [job["jobid"] for job in jobs for e in job["events"] if e["state"] == "done"]
        if ends != [one.jobid]:
            yield f"{one.key} was acknowledged as job {one.jobid}, and ended as {ends}"
    for key in records:
        yield f"{key} was never acknowledged"


def ends_truly(evidence):
    """A job's outcome is what its script and its owner did."""
    for one, job, runs in _ended_jobs(evidence):
        status = runs[-1].status if runs else None
        request = one.request_at()
        is_too_long = one.overruns or (one.needs_extension and not one.is_extended)
        is_true = {
            "completed": status == job["exit_status"] == 0,
            "failed": (status and status == job["exit_status"]) or _was_given_up(job),
            "timeout": is_too_long and runs,
            "deleted": one.deleted,
            "preempted": request.get("preemptable")
            and request.get("attrs") == {"on_preempt": "end"}
            and (status is None or runs[-1].was_signalled),
        }
        if not is_true.get(job["outcome"]):
            yield f"job {one.jobid}, with status {status}, is {job['outcome']}: {job['reason']}"


def survives_outages(evidence):
    """The site gives a job up only if two runs lost a host, or nodes kept failing to come up."""
    for one, job, runs in _ended_jobs(evidence):
        if not _was_given_up(job):
            continue
        losses = sum(_lost_a_host(run, span, evidence) for run, span in _spells(runs, one))
        named = {node for e in job["events"] for node in re.findall(r"node\d+", e["reason"])}
        harms = [
            fault
            for node in named
            for fault in evidence.harms[node]
            if fault.began <= one.life.last and fault.ended >= one.life.first
        ]
        has_used_requeues = len(_requeues(job)) - job["preemptions"] >= _MAX_REQUEUES
        if not (losses >= 2 or (has_used_requeues and len(harms) > _MAX_REQUEUES)):
            yield f"job {one.jobid} was given up: {job['reason']}"


def runs_once(evidence):
    """A script runs again only after a declared requeue: once for a lost host, or if pre-empted."""
    for one, job, runs in _ended_jobs(evidence):
        losses = preemptions = 0
        for (run, span), (_, later) in pairwise(_spells(runs, one)):
            may_give_way = one.request_at(run.first).get("preemptable")
            if run.last >= later.first:
                yield f"two runs of job {one.jobid} overlapped"
            elif _lost_a_host(run, span, evidence) and not (may_give_way and losses):
                losses += 1
            elif may_give_way and (run.status is None or run.was_signalled):
                preemptions += 1
            else:
                yield f"job {one.jobid} ran again, after status {run.status}, for no cause"
        is_declared = len(_requeues(job)) >= len(runs) - 1 and job["preemptions"] >= preemptions
        if losses > 1 or not is_declared:
            yield f"the script of job {one.jobid} ran {len(runs)} times"


RULES = (ends_once, ends_truly, survives_outages, runs_once)


def _ended_jobs(evidence):
    for one in evidence.submissions:
        for job in evidence.records_of[one.jobid]:
            yield one, job, evidence.runs_of[one.key]


def _was_given_up(job):
    return (job["outcome"], job["exit_status"]) == ("failed", _SYSTEM_FAILURE)


def _requeues(job):
    return [event for event in job["events"] if event["reason"].startswith("requeued")]


def _spells(runs, one):
    """Each run, with the time until the next. A node's death may be noticed after the script's."""
    ends = [*(run.first for run in runs[1:]), one.life.last]
    return [(run, Span(run.first, end)) for run, end in zip(runs, ends, strict=False)]


def _lost_a_host(run, span, evidence):
    """Whether one of its nodes was made to die, or the head was while the script ran there."""
    if any(evidence.was_made_to_die(node, span) for node in run.nodes):
        return True
    return run.given.get("host") not in run.nodes and any(
        (fault.kind, fault.detail) == ("head", "dies")
        and fault.began <= run.last + 1
        and fault.ended >= run.last
        for fault in evidence.injections
    )
