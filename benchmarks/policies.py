"""The default policy against EASY, on a log, on its quarters, and at other loads.

python benchmarks/policies.py TRACE [--use-run-times]
"""

import sys
import time
from pathlib import Path

from cobaltlike.config.settings import Policy, SchedulerSettings
from cobaltlike.simulator import swf
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.testbed import Testbed
from cobaltlike.simulator.workload import usable


def main(trace: Path, use_run_times: bool) -> None:
    log = swf.read(trace)
    testbed = Testbed(log.machine_size or sys.exit(f"{trace} does not give its machine's size"))
    jobs = usable(log.entries, testbed.nodes, use_run_times).jobs
    quarter = -(-len(jobs) // 4)
    cases = {"whole": jobs}
    cases |= {f"quarter {n + 1}": jobs[n * quarter : (n + 1) * quarter] for n in range(4)}
    for load in (0.75, 0.9, 1.1, 1.2, 1.33):
        cases[f"load x{load}"] = [job._replace(submitted=job.submitted // load) for job in jobs]
    print("case        EASY's slowdown  ratio  EASY's max wait  ratio  seconds")
    for name, case in cases.items():
        easy = Replay(case, testbed, SchedulerSettings(Policy.EASY)).run().figures()
        began = time.process_time()
        ours = Replay(case, testbed, SchedulerSettings()).run().figures()
        cells = (
            f"{easy[key]:15,.1f}  {ours[key] / easy[key] if easy[key] else 1:5.2f}"
            for key in ("mean_bounded_slowdown", "max_wait")
        )
        print(f"{name:10}", *cells, f"{time.process_time() - began:7.1f}", sep="  ", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--use-run-times" in sys.argv)
