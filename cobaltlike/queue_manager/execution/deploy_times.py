"""Where the time went between a job's placement and the start of its script."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from cobaltlike.model.deploys import Deploy, DeployStep
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.queue_manager.jobs.job import Job


def with_deploy_times(job: Job, nodes: Mapping[str, Node]) -> Job:
    """For a job that has just started. It has waited for the node that was ready last."""
    ready = (
        (node.since, node.deploy)
        for node in filter(None, map(nodes.get, job.location))
        if node.phase is Phase.READY and node.deploy and node.deploy.jobid == str(job.id)
    )
    last = max(ready, key=lambda pair: pair[0], default=None)
    if job.run is None or last is None:
        return job
    return replace(job, run=replace(job.run, deploy_s=_step_times(*last)))


def _step_times(ended: float, deploy: Deploy) -> dict[str, float]:
    """A step that was under way when the job got the node counts only from then on."""
    write_s = deploy.build_s or 0
    if deploy.build_s is None and DeployStep.WRITE in deploy.steps:
        write_s = math.inf  # It was being written ahead, so it took all the time that is left.
    whole_s = {
        "power": (deploy.woke or 0) - max(deploy.cycled or 0, deploy.began),
        "boot": deploy.boot_s or 0,
        "write": write_s,
        "erase": (deploy.erase_s or 0) if DeployStep.ERASE in deploy.steps else 0,
    }
    times = {}
    left_s = ended - deploy.began
    for step, seconds in whole_s.items():
        if (taken_s := round(min(seconds, left_s), 2)) > 0:
            times[step] = taken_s
            left_s -= taken_s
    return times
