"""Node time spent on builds: boot-aware placement against placement by name.

The same made-up jobs run on 64 nodes with 10-minute builds and `rebuild: image-change`, at several
loads and with three seeds each. Ratios are boot-aware over by name.
"""

import random
from dataclasses import replace
from itertools import product

from cobaltlike.config.settings import Rebuild, SchedulerSettings
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.swf import Entry
from cobaltlike.simulator.testbed import Testbed

TESTBED = Testbed(nodes=64, build_s=600, rebuild=Rebuild.IMAGE_CHANGE)
JOBS = 5000
USERS = 20
IMAGES = 5
SIZES = {1: 30, 2: 25, 4: 20, 8: 15, 16: 8, 32: 2}  # With their weights.


def workload(largest: int, load: float, seed: int) -> list[Entry]:
    """Each user keeps to one image. Runs are log-normal around an hour, and ask for up to 4x."""
    dice = random.Random(seed)
    mix = {size: weight for size, weight in SIZES.items() if size <= largest}
    sizes = dice.choices(list(mix), list(mix.values()), k=JOBS)
    runs_s = [min(dice.lognormvariate(8.2, 1), 86400) for _ in sizes]
    node_s = sum(size * run_s for size, run_s in zip(sizes, runs_s, strict=True))
    jobs = []
    now = 0.0
    for number, (size, run_s) in enumerate(zip(sizes, runs_s, strict=True)):
        now += dice.expovariate(load * TESTBED.nodes * JOBS / node_s)
        user = dice.randrange(USERS)
        asked_s = run_s * dice.uniform(1, 4)
        jobs.append(
            Entry(number, now, 0, run_s, size, asked_s, 1, str(user), None, str(user % IMAGES))
        )
    return jobs


def main() -> None:
    print("largest job  load  build time  mean wait")
    for largest, load in product((8, 32), (0.3, 0.5, 0.7)):
        totals = {True: [0.0, 0.0], False: [0.0, 0.0]}
        for jobs in (workload(largest, load, seed) for seed in range(3)):
            for aware, total in totals.items():
                replay = Replay(jobs, replace(TESTBED, boot_aware=aware), SchedulerSettings())
                figures = replay.run().figures()
                total[0] += figures["build_node_seconds"]
                total[1] += figures["mean_wait"]
        builds, waits = (aware / by_name for aware, by_name in zip(*totals.values(), strict=True))
        print(f"{largest:11}  {load:4}  {builds:10.2f}  {waits:9.2f}")


if __name__ == "__main__":
    main()
