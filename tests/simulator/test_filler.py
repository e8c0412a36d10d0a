import json
import random
from pathlib import Path

import pytest

from cobaltlike.cli.main import run
from cobaltlike.config.imaging import ALL_NODES
from cobaltlike.config.settings import Policy, SchedulerSettings
from cobaltlike.planner import backfill, preemption
from cobaltlike.simulator import swf, testbed
from cobaltlike.simulator.filler import Filler, ReplayWithFiller
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.workload import usable

KTH = Path(__file__).parents[3] / "shared/traces/KTH-SP2.swf"
GRACE_S = 60

# Filler has three nodes from 0. One of them is needed at 1000, and the log ends at 2000.
LOG = """\
; MaxProcs: 4
1    0 -1 2000 1 -1 -1 1 2000 -1 1 1 1 7 -1 -1 -1 -1
2 1000 -1  970 1 -1 -1 1 1000 -1 1 1 1 7 -1 -1 -1 -1
"""


@pytest.fixture
def simulate(tmp_path, capsys):
    (tmp_path / "log").write_text(LOG)

    def call(*arguments):
        try:
            status = run("simulate", "simulate", [str(tmp_path / "log"), *arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


def test_the_figures_of_a_small_log(simulate):
    figures = json.loads(simulate("--filler=1x1h", "--grace=30s", "--json")[1])
    assert (figures["max_wait"], figures["preemptions"], figures["utilisation"]) == (30, 1, 1)
    assert (figures["filler_node_seconds"], figures["lost_node_seconds"]) == (5030, 1030)
    assert figures["useful_utilisation"] == 1 - 1030 / 8000
    assert json.loads(simulate("--json")[1])["utilisation"] == 2970 / 8000
    assert "100.0%" in simulate("--filler=1x1h")[1]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--filler=4h", "such as 2x4h"),
        ("--filler=0x4h", "such as 2x4h"),
        ("--filler=1x0s", "less than a second"),
        ("--filler=5x4h", "5 of the machine's 4 nodes"),
        ("--grace=1m", "is for the jobs of --filler"),
    ],
)
def test_bad_options(simulate, argument, words):
    status, _, err = simulate(argument)
    assert status and words in err


class Watched(ReplayWithFiller):
    """Fails if a job gets its nodes later than any plan has said, or shares one.

    The default policy's ranks move with time, and with them its promises, but for the claims.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.promised = {}

    def _plan(self, now):
        made = super()._plan(now)
        for key, span in made.promises.items():
            if key in made.claims or not self._ranking.rules.aged_jobs:
                self.promised[key] = min(span.start, self.promised.get(key, span.start))
        return made

    def _start(self, job, nodes, now):
        assert now <= self.promised.get(str(job.id), now), "later than its promise"
        assert not nodes & ~self._free
        super()._start(job, nodes, now)

    def _end(self, job, now):
        if not job.preemptable:
            assert now == self._starts[job.id] + self._entries[job.id].run_s
        super()._end(job, now)


def replay_at_random(seed):
    dice = random.Random(seed)
    jobs, now = [], 0
    for number in range(30):
        now += dice.choice([0, 20, 100, 1500])
        run_s, size = dice.randint(5, 2000), dice.choice([1, 1, 2, 3, 5, 8])
        asked_s = run_s * dice.choice([1, 1, 3])
        jobs.append(swf.Entry(number, now, 0, run_s, size, asked_s, 1, "u", None, "image"))
    machine = testbed.Testbed(8, build_s=dice.choice([0, 100]))
    policy = SchedulerSettings(dice.choice([Policy.EASY, Policy.FCFS, Policy.DEFAULT]))
    filler = Filler(dice.randint(1, 3), dice.choice([300, 5000]))
    return Watched(jobs, machine, policy, filler, GRACE_S).run().filler.preemptions


def test_every_promise_is_kept_and_every_ordinary_job_runs_to_its_end():
    assert sum(map(replay_at_random, range(25))) > 200


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [(preemption, "MARGIN_S", -1), (backfill._Planner, "renew", lambda *arguments: None)],
    ids=["a late order", "claims are forgotten"],
)
def test_that_property_catches(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match="later than its promise"):
        list(map(replay_at_random, range(25)))


def test_filler_runs_beside_standby():
    jobs = [swf.Entry(n, 5000 * n, 0, 100, 4, 100, 1, "u", None, "image") for n in range(3)]
    machine = testbed.Testbed(4, build_s=40, firmware_s=100, standby=ALL_NODES)
    replay = ReplayWithFiller(jobs, machine, SchedulerSettings(), Filler(1, 9000), GRACE_S)
    assert replay.run().waits_s == [140, GRACE_S + 140, GRACE_S + 140]


@pytest.mark.slow
@pytest.mark.skipif(not KTH.exists(), reason="needs the log KTH-SP2")
def test_under_easy_filler_uses_what_kth_leaves_idle_and_costs_its_jobs_little():
    jobs = usable(swf.read(KTH).entries, 100, False).jobs
    case = jobs, testbed.Testbed(100, build_s=120), SchedulerSettings(Policy.EASY)
    alone = Replay(*case).run().figures()
    filled = ReplayWithFiller(*case, Filler(1, 4 * 3600), GRACE_S).run().figures()
    assert filled["utilisation"] > 0.95
    assert filled["mean_wait"] - alone["mean_wait"] <= GRACE_S + 120
