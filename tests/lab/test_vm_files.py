"""Staged files and working folders on guests, which share nothing with the head."""

import os
import sys

import pytest
from support.guest_lab import ANN, PATIENCE_S, add_tiny

pytestmark = [
    pytest.mark.real,
    pytest.mark.slow,
    pytest.mark.timeout(6 * PATIENCE_S),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users"),
]

PROGRAM = """
import warnings
from cobaltlike.client import AllocationLost, Cluster, Job
cluster = Cluster()
with warnings.catch_warnings(record=True) as said:
    cluster.cancel(cluster.submit(Job("cat input", image="tar", walltime=60)))
print(said[0].message)
try:
    with cluster.allocate(1, 60, image="tar", shared_data=["input"], outputs=["* > held"]) as nodes:
        nodes.run("echo changed >input; echo new >new", check=True)
        nodes.power("cycle")
        cluster.cancel(nodes.id)
        cluster.wait(nodes.id)
except AllocationLost:
    pass
"""


def test_files_reach_a_guest_outlast_a_power_cut_and_come_back(guest_lab):
    lab = guest_lab()
    add_tiny(lab, ANN, "tar")
    (lab.work / "input").write_text("given\n")
    files = "--put", "input", "--get", "out > batch"
    jobid = lab.qsub(ANN, "tar", "cat input /etc/image >out", *files)
    said = lab.command(ANN, sys.executable, "-c", PROGRAM)
    assert "nothing is staged" in said and "will not find 'input'" in said
    assert [(lab.work / "held" / name).read_text() for name in ("input", "new")] == [
        "changed\n",
        "new\n",
    ]
    assert lab.wait(jobid)["outcome"] == "completed"
    assert (lab.work / "batch/out").read_text().split() == ["given", "tar"]
