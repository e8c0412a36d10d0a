import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cobaltlike.cli.main import run
from cobaltlike.config.settings import Policy, Rebuild, SchedulerSettings
from cobaltlike.simulator import replay, swf
from cobaltlike.simulator.workload import usable

KTH = Path(__file__).parents[3] / "shared/traces/KTH-SP2.swf"

# Job 12 waits for the whole machine, 13 can pass it, and the last four cannot be replayed.
LOG = """\
; Installation: Tekniska högskolan
; MaxProcs: 4
11  0 -1 100 2 -1 -1 -1 100 -1 1 1 1 7 -1 -1 -1 -1
12 10 -1 999 1 -1 -1  4  50 -1 1 2 1 7 -1 -1 -1 -1
13 20 -1   5 1 -1 -1  1  60 -1 1 3 1 7 -1 -1 -1 -1
14 30 -1  10 5 -1 -1  5  60 -1 1 3 1 7 -1 -1 -1 -1
15 30 -1   0 1 -1 -1  1  60 -1 1 3 1 7 -1 -1 -1 -1
16 30 -1  10 1 -1 -1  1  -1 -1 1 3 1 7 -1 -1 -1 -1
17 30 -1  10 0 -1 -1 -1  60 -1 1 3 1 7 -1 -1 -1 -1
"""


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, data=LOG):
        Path("log").write_bytes(data if isinstance(data, bytes) else data.encode())
        return run("simulate", "simulate", ["log", *arguments]), *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    "data",
    [
        LOG,
        gzip.compress(LOG.encode(), mtime=0),
        LOG.encode("latin-1"),
        LOG.encode("utf-16"),
        ("\ufeff" + LOG.replace("\n", "\r\n\r\n").replace(" 1 ", "\t1.0\t")).encode(),
    ],
    ids=["plain", "gzip", "latin-1", "utf-16", "windows"],
)
def test_the_figures_and_the_schedule(simulate, data):
    _, out, err = simulate("--policy=easy", "--json", "--schedule=s.csv", data=data)
    figures = [
        json.loads(out)[key] for key in ("jobs", "mean_wait", "mean_bounded_slowdown", "max_wait")
    ]
    assert figures == [3, 30, pytest.approx((1 + 2.8 + 1) / 3), 90]
    assert Path("s.csv").read_text() == "job,start\n11,0\n12,100\n13,20\n"
    assert "dropped 4 of 7 jobs: 1 with a size over the machine, 1 with no run time" in err


def test_several_policies_side_by_side_and_in_a_picture(simulate):
    _, out, _ = simulate("--policy", "fcfs,easy", "--policy", "default", "--plot=p.svg")
    assert [line.split()[::4] for line in out.splitlines()[2:]] == [
        ["fcfs", "2m10s"],
        ["easy", "1m30s"],
        ["default", "1m30s"],
    ]
    assert len(ElementTree.parse("p.svg").findall("{*}polyline")) == 3


@pytest.mark.parametrize(("rebuild", "built"), [("always", 7), ("image-change", 4), ("never", 0)])
def test_builds_cost_node_time(simulate, rebuild, built):
    _, out, _ = simulate("--build-time=10", "--rebuild", rebuild, "--json")
    assert json.loads(out)["build_node_seconds"] == 10 * built


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "log has no jobs"),
        (LOG.replace("MaxProcs", "Other"), "give the machine's size with --nodes"),
        (LOG.replace("999", "nan"), "log line 4: 'nan' is not a number"),
        (LOG + "18 30 -1", "log line 10: a job has 18 numbers"),
        (gzip.compress(LOG.encode(), mtime=0)[:-20], "damaged or cut short"),
        ("; MaxNodes: 1\n1 0 -1 5 1 -1 -1 -1 -1", "no requested times; --use-run-times"),
    ],
    ids=["empty", "no size", "nan", "cut line", "cut gzip", "no requests"],
)
def test_a_log_that_cannot_be_used_says_why(simulate, data, message):
    status, _, err = simulate(data=data)
    assert (status, message in err) == (1, True), err


SHAPES = st.tuples(st.integers(0, 300), st.integers(1, 100), st.integers(1, 8), st.integers(1, 3))
WORKLOADS = st.lists(SHAPES, min_size=1, max_size=25).map(
    lambda shapes: [
        swf.Entry(n, at, 0, run_s, size, 100, 1, str(user), None, str(user))
        for n, (at, run_s, size, user) in enumerate(sorted(shapes))
    ]
)


@settings(max_examples=150)
@given(WORKLOADS, st.sampled_from(Policy), st.sampled_from(Rebuild), st.sampled_from([0, 20]))
def test_every_job_starts_and_the_machine_is_never_overfull(jobs, policy, rebuild, build_s):
    testbed = replay.Testbed(8, build_s, 0, rebuild)
    runs = list(
        zip(jobs, replay.Replay(jobs, testbed, SchedulerSettings(policy)).run().starts, strict=True)
    )
    for job, time in runs:
        assert time >= job.submitted
        assert sum(other.size for other, start in runs if start <= time < start + other.run_s) <= 8


@settings(max_examples=150)
@given(WORKLOADS, st.data())
def test_nothing_depends_on_a_run_time_before_that_job_ends(jobs, data):
    def starts(jobs):
        return replay.Replay(jobs, replay.Testbed(8), SchedulerSettings()).run().starts

    index, before = data.draw(st.integers(0, len(jobs) - 1)), starts(jobs)
    after = starts([job._replace(run_s=100) if job.id == index else job for job in jobs])
    end = before[index] + jobs[index].run_s
    assert [time if time < end else None for time in after] == [
        t if t < end else None for t in before
    ]


@pytest.mark.real
@pytest.mark.skipif(not KTH.exists(), reason="the KTH-SP2 log is not beside the checkout")
@pytest.mark.parametrize(
    ("policy", "published"),
    [
        ("fcfs", (353_776, 6814.97, 946_685)),
        ("easy", (6837, 92.58, 262_194)),
        ("easy-sjbf", (5904, 69.41, 284_815)),
        ("default", None),
    ],
)
def test_the_kth_log(policy, published):
    jobs = usable(swf.read(KTH).entries, 100, use_run_times=False).jobs
    result = replay.Replay(jobs, replay.Testbed(100), SchedulerSettings(Policy(policy))).run()
    count, wait_s, slowdown, longest_s, *_ = result.figures().values()
    assert count == 28_481
    if published:
        assert (wait_s, slowdown, longest_s) == pytest.approx(published, rel=0.01)
    else:
        assert slowdown <= 46 and longest_s <= 1.25 * 262_194
