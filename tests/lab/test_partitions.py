"""Daemons and a client on five hosts, whose network keeps breaking."""

import json
import subprocess
import time
from itertools import permutations

import pytest
from support.lab import eventually
from support.site import HOSTS, Site

pytestmark = [pytest.mark.real, pytest.mark.timeout(420)]

# It submits until its input ends, gives up on a call early, and makes it again with the same key.
SUBMITTER = """
import itertools, select, sys
from cobaltlike.client._connection import Connection

queue = Connection("queue-manager", patience_s=300, timeout_s=0.7)
for number in itertools.count():
    script = f"echo $COBALT_JOBID {number} >>{sys.argv[1]}/marks; sleep 0.2"
    spec = {"nodes": 1 + number % 2, "walltime": 5, "command": "/bin/sh", "args": ["-c", script]}
    spec |= {"outputdir": sys.argv[1], "submit_key": str(number)}
    print(queue.call("add_jobs", [spec])[0]["jobid"], number, flush=True)
    if select.select([sys.stdin], [], [], 0.3)[0]:
        break
"""


@pytest.fixture
def site():
    site = Site()
    try:
        site.start(nodes=4)
        yield site
    finally:
        site.close()


def test_no_partition_loses_a_job_or_runs_one_twice(site):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    submitter = site.python("-c", SUBMITTER, site.root, **pipes)
    first = submitter.stdout.readline()
    # Each pair, each way: a request that arrives while its reply is lost is the hard case.
    for one, other in permutations(HOSTS, 2):
        site.deafen(one, to=other)
        time.sleep(1)
        site.heal(other)
    # And every pair of daemons at once, until their calls have run out of time.
    for one, other in permutations(("system", "queue-manager", "scheduler"), 2):
        site.deafen(one, to=other)
    before = site.logs().count("gave no answer")
    eventually(lambda: site.logs().count("gave no answer") > before, 120)
    site.heal(*HOSTS)
    acknowledged = sorted([first.strip(), *submitter.communicate(timeout=200)[0].splitlines()])
    assert submitter.returncode == 0
    eventually(lambda: not site.run("qstat").stdout, 200)

    assert sorted((site.root / "marks").read_text().splitlines()) == acknowledged
    jobs = json.loads(site.run("cobaltlike", "history", "-n", "1000", "--json").stdout)
    assert [job["outcome"] for job in jobs] == ["completed"] * len(acknowledged)
    eventually(lambda: site.run("nodelist").stdout.count(" idle ") == 4)
    jobid = site.run("qsub", "-t", "5", "/bin/true").stdout.strip()
    site.run("cqwait", jobid)
    assert "completed" in site.run("cobaltlike", "history", jobid).stdout
