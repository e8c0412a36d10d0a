"""The site's own history, as a log of jobs."""

from typing import Any

from cobaltlike.cli.common.job_history import every_ended
from cobaltlike.client._connection import Connection
from cobaltlike.simulator.swf import Entry, Log

_FIELDS = (
    *("jobid", "submittime", "starttime", "endtime", "nodes", "walltime"),
    *("outcome", "user", "project", "kernel"),
)
_STATUS = {"completed": 1, "deleted": 5}


def site_log(user: str = "*") -> Log:
    """Times count from the first submission."""
    ended = every_ended(dict.fromkeys(_FIELDS, "*") | {"user": user})
    jobs = sorted(ended, key=lambda job: (job["submittime"], job["jobid"]))
    origin = int(jobs[0]["submittime"]) if jobs else 0
    nodes = str(len(Connection("system").call("get_node_status")))
    headers = {"Version": "2.2", "Computer": "cobaltlike", "UnixStartTime": str(origin)}
    headers |= {"MaxJobs": str(len(jobs)), "MaxNodes": nodes, "MaxProcs": nodes}
    headers["Note"] = "a processor is a node, a group a project, and an executable an image"
    return Log([_entry(job, origin) for job in jobs], headers)


def _entry(job: dict[str, Any], origin: float) -> Entry:
    start = float(job["starttime"])
    wait_s, run_s = (start - job["submittime"], job["endtime"] - start) if start >= 0 else (-1, -1)
    names = job["user"], job["project"], job["kernel"]
    status = _STATUS.get(job["outcome"], 0)
    submitted = job["submittime"] - origin
    return Entry(
        job["jobid"], submitted, wait_s, run_s, job["nodes"], 60 * job["walltime"], status, *names
    )
