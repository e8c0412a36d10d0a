"""A stand-in for OAR 3's commands, which answers as oar/cli/ does in version 3.0.3.

usage: oar3_commands.py FILE COMMAND ARGUMENT...

FILE holds the jobs by id, as JSON. Whoever edits it is the scheduler.
"""

import json
import re
import sys
from pathlib import Path

_APART = ("nodes", "walltime", "events")  # They are not in the table of jobs.
_OVER = ("Terminated", "Error")


def seconds(clock):
    hours, minutes, rest = map(int, clock.split(":"))
    return 3600 * hours + 60 * minutes + rest


def oarsub(jobs, *words):
    if "--type=banned" in words:
        print("# ADMISSION RULE> the type banned is not allowed")
        sys.exit(1)
    count, walltime = re.search(r"/nodes=(\d+),walltime=(\S+)", " ".join(words)).groups()
    if int(count) > 2:
        sys.exit("#ERROR: unamed error\n(-5, 'There are not enough resources for your request')")
    jobid = len(jobs) + 1
    jobs[str(jobid)] = {"id": jobid, "state": "Waiting", "command": words[-1]}
    jobs[str(jobid)] |= {"nodes": [], "walltime": seconds(walltime), "events": []}
    print(f"OAR_JOB_ID={jobid}")


def oarstat(jobs, *words):
    if "-j" in words:
        jobs = {key: job for key, job in jobs.items() if key == words[words.index("-j") + 1]}
    else:
        jobs = {key: job for key, job in jobs.items() if job["state"] not in _OVER}
    if "-J" not in words:
        for key, job in jobs.items():
            print(f"id: {key}\n    state = {job['state']}  \n    walltime = {job['walltime']}  \n")
        return
    if "-e" in words:
        shown = {key: job["events"] for key, job in jobs.items() if job["events"]}
    elif "-p" in words:
        cores = {key: [{"network_address": n} for n in 2 * j["nodes"]] for key, j in jobs.items()}
        shown = {key: found for key, found in cores.items() if found}
    elif "-s" in words:
        shown = {key: job["state"] for key, job in jobs.items()}
    else:
        left_out = _APART if "-f" in words else (*_APART, "command")
        shown = {
            key: {name: value for name, value in job.items() if name not in left_out}
            for key, job in jobs.items()
            if job["nodes"] or job["state"] not in _OVER
        }
    print(json.dumps(shown, indent=2))


def oardel(jobs, jobid):
    print(f"Deleting the job = {jobid} ...", file=sys.stderr)
    print(f"The job(s) [{jobid}]  will be deleted in the near future.", file=sys.stderr)
    event = {"type": "FRAG_JOB_REQUEST", "description": f"User ann requested to frag job {jobid}"}
    jobs[jobid]["state"] = "Error"
    jobs[jobid]["events"].append(event)


def oarwalltime(jobs, jobid, clock):
    if seconds(clock) > 7200:
        print("#ERROR: Forbidden: request cannot be accepted", file=sys.stderr)
        sys.exit(3)
    jobs[jobid]["walltime"] = seconds(clock)
    print(f"Accepted: walltime change request accepted for job {jobid}")


file = Path(sys.argv[1])
stored = json.loads(file.read_text())
{each.__name__: each for each in (oarsub, oarstat, oardel, oarwalltime)}[sys.argv[2]](
    stored, *sys.argv[3:]
)
file.write_text(json.dumps(stored))
