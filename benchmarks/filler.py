"""What endless pre-emptable filler gains on a log, what it loses, and what it costs other jobs.

python benchmarks/filler.py TRACE [--use-run-times]
"""

import sys
from itertools import product
from pathlib import Path

from cobaltlike.config.settings import Policy, QueueManagerSettings, SchedulerSettings
from cobaltlike.simulator import swf
from cobaltlike.simulator.filler import ReplayWithFiller, parse_filler
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.testbed import Testbed
from cobaltlike.simulator.workload import usable

GRACE_S = QueueManagerSettings().preempt_grace_s
FILLERS = ("1x4h",)
DEPLOYS_S = (0, 120)


def main(trace: Path, use_run_times: bool) -> None:
    log = swf.read(trace)
    nodes = log.machine_size or sys.exit(f"{trace} does not give its machine's size")
    jobs = usable(log.entries, nodes, use_run_times).jobs
    print(
        "policy   deploy s  filler  utilisation  but for lost  lost  mean wait s  grows by  bound"
    )
    for policy, deploy_s in product((Policy.DEFAULT, Policy.EASY), DEPLOYS_S):
        case = jobs, Testbed(nodes, build_s=deploy_s), SchedulerSettings(policy)
        alone = Replay(*case).run().figures()
        row = f"{policy:7}  {deploy_s:8}"
        print(f"{row}  none    {alone['utilisation']:11.1%}  {alone['mean_wait']:31,.0f}")
        for shape in FILLERS:
            filled = ReplayWithFiller(*case, parse_filler(shape), GRACE_S).run().figures()
            lost = filled["lost_node_seconds"] / filled["filler_node_seconds"]
            kept = filled["useful_utilisation"]
            growth_s = filled["mean_wait"] - alone["mean_wait"]
            print(
                f"{row}  {shape:6}  {filled['utilisation']:11.1%}  {kept:12.1%}  {lost:4.0%}",
                f"{filled['mean_wait']:11,.0f}  {growth_s:8,.0f}  {GRACE_S + deploy_s:5.0f}",
                sep="  ",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--use-run-times" in sys.argv)
