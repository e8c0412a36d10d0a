"""PSI/J, Parsl and RADICAL-SAGA, as they come, drive our qsub, qstat and qdel."""

import os
import pwd
import subprocess
import sys

import pytest
from support.lab import PROGRAMS
from support.namespace import Namespace

pytestmark = pytest.mark.real

PSIJ = """
from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.cobalt import CobaltExecutorConfig

config = CobaltExecutorConfig()
config.queue_polling_interval, config.initial_queue_polling_delay = 0.2, 0
executor = JobExecutor.get_instance("cobalt", config=config)


def submit(text, **more):
    job = Job(JobSpec("/bin/sh", ["-c", text], directory=Path.cwd(), **more))
    executor.submit(job)
    return job


good = submit(
    'echo "$WORDS" $COBALT_PARTSIZE',
    environment={"WORDS": "a b:/c"},
    stdout_path=Path("psij.out").absolute(),
    resources=ResourceSpecV1(node_count=2),
    attributes=JobAttributes(
        duration=timedelta(minutes=5),
        queue_name="default",
        account="proj",
        custom_attributes={"cobalt.kernel": "experimental"},
    ),
)
bad, endless = submit("exit 3"), submit("sleep 600")
print(endless.wait(target_states=[JobState.ACTIVE]).state)
for job in (good, bad):
    print(job.native_id, job.wait().state, job.status.exit_code)
endless.cancel()
print(endless.native_id, endless.wait().final)
"""

PARSL = """
import os
import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SingleNodeLauncher
from parsl.providers import CobaltProvider


def reach(jobid, state):
    while provider.status([jobid])[0].state is not state:
        time.sleep(0.1)


@parsl.bash_app
def where(stdout):
    return "echo $COBALT_JOBID $COBALT_PARTSIZE"


provider = CobaltProvider(
    nodes_per_block=2,
    init_blocks=1,
    walltime="00:05:00",
    queue="default",
    account="proj",
    scheduler_options=f"#COBALT --kernel experimental --env HOME={os.environ['HOME']}",
    worker_init=f"export PATH={os.environ['PATH']}",
    launcher=SingleNodeLauncher(),
    cmd_timeout=60,
)
executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
config = parsl.Config([executor], usage_tracking=0, strategy="none", strategy_period=0.2)
with parsl.load(config):
    where(stdout="parsl.out").result()
    (block,) = provider.resources
    reach(block, JobState.RUNNING)
    short = provider.submit("true", 1)
    reach(short, JobState.COMPLETED)
print(block, short)
"""

SAGA = """
import os
import time

import radical.saga as saga
from radical.saga.adaptors.cobalt import cobaltjob

cobaltjob.MONITOR_UPDATE_INTERVAL = cobaltjob.SYNC_WAIT_UPDATE_INTERVAL = 0.2
service = saga.job.Service("cobalt://localhost")


def submit(text, **more):
    description = saga.job.Description()
    description.executable, description.arguments = "/bin/sh", ["-c", repr(text)]
    description.working_directory, description.wall_time_limit = os.getcwd(), 5
    for name, value in more.items():
        setattr(description, name, value)
    job = service.create_job(description)
    job.run()
    return job


def report(job):
    print(job.id.rpartition("[")[2][:-1], job.state, job.exit_code, flush=True)


good = submit(
    "echo $WORDS $COBALT_PARTSIZE",
    environment={"WORDS": "a:b=c"},
    output="saga.out",
    total_cpu_count=128,
    queue="default",
    project="proj",
)
bad, endless = submit("exit 3"), submit("sleep 600")
for job in (good, bad):
    job.wait()
    report(job)
while endless.state != saga.job.RUNNING:
    time.sleep(0.1)
print(service.list() == [endless.id])
endless.cancel()
report(endless)
os._exit(0)
"""


def drive(lab, source, enter=()):
    (home := lab.work / "home").mkdir(exist_ok=True)
    env = {
        "COBALTLIKE_SERVER": lab.env["COBALTLIKE_SERVER"],
        "PATH": f"{PROGRAMS}:/usr/bin:/bin",
        "HOME": str(home),
        "USER": pwd.getpwuid(os.geteuid()).pw_name,
    }
    (driver := lab.work / "driver.py").write_text(source)
    command = [*enter, sys.executable, driver]
    done = subprocess.run(
        command, cwd=lab.work, env=env, capture_output=True, text=True, timeout=150
    )
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stdout.splitlines()]


def request(lab, jobid):
    spec = {"jobid": int(jobid), **dict.fromkeys(["nodes", "kernel", "project"], "*")}
    return list(lab.queue_manager.get_history([spec])[0].values())[1:]


def test_psij_submits_follows_and_cancels(lab):
    active, good, bad, cancelled = drive(lab, PSIJ)
    assert (active, good[1:], bad[1:]) == (["ACTIVE"], ["COMPLETED", "0"], ["FAILED", "3"])
    assert (lab.work / "psij.out").read_text() == "a b:/c 2\n"
    assert request(lab, good[0]) == [2, "experimental", "proj"]
    # PSI/J has no word of Cobalt's that it reads as cancelled: it only sees the job end.
    assert (cancelled[1], lab.reach(cancelled[0])["outcome"]) == ("True", "deleted")


def test_parsl_runs_an_app_in_a_block_and_cancels_it(lab):
    ((block, short),) = drive(lab, PARSL)
    assert (lab.work / "parsl.out").read_text() == f"{block} 2\n"
    assert request(lab, block) == [2, "experimental", "proj"]
    assert lab.reach(short)["outcome"] == "completed"
    assert lab.reach(block)["outcome"] == "deleted"


def test_radical_saga_submits_follows_and_cancels(lab):
    namespace = Namespace()  # Its profiler would ask a public time server.
    try:
        good, bad, listed, cancelled = drive(lab, SAGA, namespace.enter(cwd=lab.work))
    finally:
        namespace.close()
    assert (good[1:], bad[1:], listed) == (["Done", "0"], ["Failed", "3"], ["True"])
    assert (lab.work / "saga.out").read_text() == "a:b=c 2\n"
    assert request(lab, good[0]) == [2, "default", "proj"]
    assert (cancelled[1], lab.reach(cancelled[0])["outcome"]) == ("Canceled", "deleted")
