"""Say what jobs wait for, and when they should start.

examples:
  cobaltlike why 1000
"""

from contextlib import suppress
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_history import start_of
from cobaltlike.cli.common.job_names import ids_of
from cobaltlike.cli.common.output import hosts, moment, print_json
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.jobs import HELD
from cobaltlike.parsing.text import printable

_FIELDS = (
    "state",
    "reason",
    "outcome",
    "location",
    "starttime",
    "walltime",
    "missing",
    "admin_hold",
    "after_any",
    "after_failure",
    "last_eviction",
)
_LEASE = ("provider", "overflowed")
_SENTENCES = {
    "user_hold": "is on hold, and waits for 'qrls {jobid}'",
    "admin_hold": "was put on hold by an admin, and waits for them to release it",
    "dep_hold": "{reason} to succeed first",
    "dep_fail": "cannot start: it {reason}",
    "starting": "has {where}, and waits for its nodes to come up: {reason}",
    "running": "is running on {where}, until {end} at the latest",
    "killing": "is being ended: {reason}",
    "exiting": "has ended: {reason}",
    "done": "has ended ({outcome}): {reason}",
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs()
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    answers = [_explain(jobid) for jobid in ids_of(options.jobs)]
    if affected := [one for one in answers if one["state"] in ("queued", "starting", "running")]:
        outages = "".join(f" The site has an outage: {problem}." for problem in _outages())
        for answer in affected:
            answer["reason"] += outages
    if options.json:
        print_json(answers[0] if [answers[0]["jobid"]] == options.jobs else answers)
    else:
        print("\n".join(printable(answer["reason"]) for answer in answers))
    return 0


def _explain(jobid: int) -> dict[str, Any]:
    while (job := _find(jobid))["state"] == "queued":
        if answer := Connection("scheduler").call("explain_job", jobid):  # Else it has just moved.
            answer["reason"] += _about_last_run(job)
            return {"jobid": jobid, "state": "queued", **answer}
    if job["state"] == "starting" and not job["provider"]:
        job["reason"] = _progress(jobid) or job["reason"]
    start = start_of(job)
    facts = {"where": hosts(job["location"]), "end": start and moment(start + 60 * job["walltime"])}
    sentence = _SENTENCES[job["state"]]
    if job["state"] == "dep_hold" and (job["after_any"] or job["after_failure"]):
        sentence = "{reason}"  # That says what each of them must do.
    if job["state"] == "admin_hold" and job["missing"]:
        sentence = "is held until the site can run it again, or 'qalter' changes it: {missing}"
    elif job["state"] in ("user_hold", "dep_hold", "dep_fail") and job["admin_hold"]:
        sentence += "; an admin has put it on hold too"
    if job["provider"] and job["state"] == "starting" and not job["location"]:
        sentence = "waits for a lease from {provider}: {reason}"
    if job["overflowed"]:
        sentence = f"overflowed to {{provider}}, and {sentence}"
    elif job["provider"] and job["state"] == "running":
        sentence = sentence.replace("{where}", "{where} from {provider}")
    reason = f"Job {jobid} {sentence.format(**job, **facts)}."
    if job["state"] in HELD:
        reason += _about_last_run(job)
    return {"jobid": jobid, "state": job["state"], "reason": reason, "start": start}


def _about_last_run(job: dict[str, Any]) -> str:
    return f" Its last run was {job['last_eviction']}." if job["last_eviction"] else ""


def _progress(jobid: int) -> str:
    """Where the agent is with the first node on which it reports progress."""
    with suppress(Unavailable):
        spec = {"jobid": jobid, "phase": "building", "name": "*", "reason": "*"}
        for node in Connection("system", patience_s=0).call("get_resources", [spec]):
            if node["reason"].endswith("%"):
                return f"{node['name']} {node['reason']}"
    return ""


def _outages() -> list[str]:
    with suppress(Unavailable):
        health = Connection("system", patience_s=0).call("get_health")
        return [outage["problem"] for outage in health["outages"]]
    return []


def _find(jobid: int) -> dict[str, Any]:
    spec = dict.fromkeys(_FIELDS + _LEASE, "*") | {"jobid": jobid}
    jobs: list[dict[str, Any]] = Connection("queue-manager").call("get_history", [spec])
    if not jobs:
        raise Fault(f"there is no job {jobid}")
    return jobs[0]
