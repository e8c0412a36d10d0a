"""What endless pre-emptable filler gains on a log, what it loses, and what it costs other jobs.

python benchmarks/filler.py TRACE [--use-run-times]

The last column is for comparison: no filler, but each job's deploy is a grace longer.

The mean wait can grow by more than the grace, because a job that starts late also ends late, and
holds up the queue behind it.
"""

import sys
from itertools import product
from pathlib import Path

from cobaltlike.config.settings import Policy, QueueManagerSettings, SchedulerSettings
from cobaltlike.simulator import swf
from cobaltlike.simulator.filler import Filler, ReplayWithFiller
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.testbed import Testbed
from cobaltlike.simulator.workload import usable

GRACE_S = QueueManagerSettings().preempt_grace_s
FILLER = Filler(nodes=1, walltime_s=4 * 3600)
DEPLOYS_S = (0, 120, 268, 600)  # A deploy took 268 s in a public log of Kadeploy.


def main(trace: Path, use_run_times: bool) -> None:
    log = swf.read(trace)
    nodes = log.machine_size or sys.exit(f"{trace} does not give its machine's size")
    jobs = usable(log.entries, nodes, use_run_times).jobs
    print("policy   deploy s  utilisation  not lost  filler lost  mean wait s  growth s  slower s")
    for policy, deploy_s in product((Policy.DEFAULT, Policy.EASY), DEPLOYS_S):
        settings = SchedulerSettings(policy)
        testbed = Testbed(nodes, build_s=deploy_s)
        wait_s = Replay(jobs, testbed, settings).run().figures()["mean_wait"]
        slower = Replay(jobs, Testbed(nodes, build_s=deploy_s + GRACE_S), settings).run().figures()
        filled = ReplayWithFiller(jobs, testbed, settings, FILLER, GRACE_S).run().figures()
        print(
            f"{policy:7}  {deploy_s:8}",
            f"{filled['utilisation']:11.1%}  {filled['useful_utilisation']:8.1%}",
            f"{filled['lost_node_seconds'] / (filled['filler_node_seconds'] or 1):11.0%}",
            f"{wait_s:11,.0f}",
            *(f"{case['mean_wait'] - wait_s:8,.0f}" for case in (filled, slower)),
            sep="  ",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--use-run-times" in sys.argv)
