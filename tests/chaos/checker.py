"""The rules. Each yields its violations, and knows nothing of the product but the evidence."""

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import asdict, replace


def check(evidence):
    """The findings of each rule that has some."""
    return {rule.__name__: findings for rule in RULES if (findings := list(rule(evidence)))}


def ends_once(evidence):
    """Every acknowledged job ends exactly once, under the id that it was given."""
    records = _by(evidence.history, lambda job: job["jobname"])
    for one in evidence.submissions:
        jobs = records.pop(one.key, [])
        ends = [job["jobid"] for job in jobs for e in job["events"] if e["state"] == "done"]
        if ends != [one.jobid]:
            yield f"{one.key} was acknowledged as job {one.jobid}, and ended as {ends}"
    for key in records:
        yield f"{key} was never acknowledged"


def ends_truly(evidence):
    """A job's outcome is what its script and its owner did, unless a node's fault is named."""
    runs = _by(evidence.runs, lambda run: run.key)
    jobs = _by(evidence.history, _id)
    for one in evidence.submissions:
        status = runs[one.key][-1].status if runs[one.key] else None
        for job in jobs[one.jobid]:
            is_true = {
                "completed": status == job["exit_status"] == 0,
                "failed": (status and status == job["exit_status"]) or _is_victim(job, evidence),
                "timeout": one.overruns,
                "deleted": one.deleted,
            }
            if not is_true.get(job["outcome"]):
                yield f"job {one.jobid}, with status {status}, is {job['outcome']}: {job['reason']}"


def runs_once(evidence):
    """No script runs twice, but for a declared requeue after a node was made to fail under it."""
    runs = _by(evidence.runs, lambda run: run.key)
    jobs = _by(evidence.history, _id)
    for one in evidence.submissions:
        own = runs[one.key]
        if len(own) > 1:
            events = [event for job in jobs[one.jobid] for event in job["events"]]
            declared = any(event["reason"].startswith("requeued") for event in events)
            # A script that has failed is rerun too, if its node is dead when that is noticed.
            spell = replace(own[0], last=own[1].first)
            harmed = any(_was_harmed(node, spell, evidence) for node in spell.nodes)
            if not (len(own) == 2 and declared and harmed and own[0].last < own[1].first):
                yield f"the script of job {one.jobid} ran {len(own)} times"


def serves_one(evidence):
    """No node serves two jobs at once."""
    uses = _by(((node, run) for run in evidence.runs for node in run.nodes), lambda use: use[0])
    for node, own in uses.items():
        latest = None
        for run in sorted((run for _, run in own), key=lambda run: run.first):
            if latest and run.first <= latest.last:
                yield f"{node} served {latest.key} and {run.key} at once"
            latest = run if latest is None or run.last > latest.last else latest


def keeps_power(evidence):
    """A running job's nodes have power and its lease is held, unless that node was made to fail."""
    events_by_node = _by(sorted(evidence.power, key=_time), lambda event: event["node"])
    for run in evidence.runs:
        for node in run.nodes:
            events = events_by_node[node]
            first, last = (bisect_right(events, t, key=_time) for t in (run.first, run.last))
            is_dark = any(event["event"] == "off" for event in events[max(first - 1, 0) : last])
            is_dark |= node.startswith("node") and first == 0
            if is_dark and not _was_harmed(node, run, evidence):
                yield f"{node} was without power under {run.key}"


def keeps_disks(evidence):
    """No node is erased or started anew under a running script, unless it was made to fail."""
    events_by_node = _by(evidence.agent_events, lambda event: event["node"])
    for run in evidence.runs:
        for node in run.nodes:
            for event in events_by_node[node]:
                if run.first < event["time"] < run.last and not _was_harmed(node, run, evidence):
                    yield f"{node} had the event {event['event']} under {run.key}"


def comes_to_rest(evidence):
    """In the end, nothing runs, and nothing is held, powered, reserved or leased."""
    for what, left in asdict(evidence.rest).items():
        if left:
            yield f"{what} are left: {left}"
    latest = {event["node"]: event["event"] for event in sorted(evidence.power, key=_time)}
    if powered := [node for node, event in latest.items() if event == "on"]:
        yield f"{powered} still have power"
    if alive := [run.key for run in evidence.runs if run.last > evidence.rested_at]:
        yield f"the scripts of {alive} still run"


RULES = (ends_once, ends_truly, runs_once, serves_one, keeps_power, keeps_disks, comes_to_rest)


def _was_harmed(node, run, evidence):
    """A node that was made to die stays dead until it is next switched."""
    switches = [e["time"] for e in evidence.power if e["node"] == node and e["time"] <= run.first]
    return any(
        (fault.detail, fault.victim) == ("dead", node)
        and fault.began <= run.last
        and fault.ended >= max(switches, default=0)
        for fault in evidence.injections
    )


def _is_victim(job, evidence):
    """Whether the product gave it up, and blames a node that was indeed made to fail."""
    harmed = {fault.victim for fault in evidence.injections if fault.kind == "node"}
    return job["exit_status"] == 255 and bool(harmed & set(re.findall(r"node\d+", job["reason"])))


def _by(things, label):
    groups = defaultdict(list)
    for thing in things:
        groups[label(thing)].append(thing)
    return groups


def _id(job):
    return job["jobid"]


def _time(event):
    return event["time"]
