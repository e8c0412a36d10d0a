"""The command and its jobs, on a lab."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from collections import Counter

import pytest
from support.lab import PROGRAMS, eventually
from support.mpi import mpi_lab

pytestmark = pytest.mark.real


def sweep(lab, action, file, *flags, **options):
    return lab.run("cobaltlike", "sweep", action, file, *flags, **options)


def start(lab, file):
    command = [PROGRAMS / "cobaltlike", "sweep", "run", file]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, env=lab.env, text=True, **pipes)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def write(folder, **keys):
    (file := folder / "test.yaml").write_text(json.dumps(keys))
    return file


def test_the_manual_s_examples_do_what_it_says(lab, tmp_path, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/sweeps.rst").read_text()
    blocks = map(textwrap.dedent, re.findall(r"::\n\n((?:    .*\n|\n)+)", manual))
    file, session, clusters, python = blocks
    (tmp_path / "squares.yaml").write_text(file)
    env = lab.env | {"PATH": f"{PROGRAMS}:{lab.env['PATH']}"}

    def shell(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    for command, _, expected in (part.partition("\n") for part in session.split("$ ")[1:]):
        shown = (shell("sh", "-c", command), expected)
        assert len({re.sub(r"\b(1\d{3}|node\d\d)\b", "ID", text).strip() for text in shown}) == 1, (
            shown
        )
    assert shell(sys.executable, "-c", python) == "13\n"
    cells = [line.split(",")[:3] for line in lines(tmp_path / "squares.csv")]
    assert cells == [["n", "state", "square"], ["2", "done", "4"], ["3", "done", "9"]]
    assert clusters.strip().splitlines() == [*map(" ".join, CLUSTERS), FLOPS]


CLUSTERS = [
    ("radm", "--setattr", "cluster:east", "'node[01-02]'"),
    ("radm", "--setattr", "cluster:west", "'node[03-04]'"),
]
FLOPS = "cobaltlike sweep run examples/flops/flops.yaml"


def test_the_example_builds_and_runs_an_mpi_benchmark_on_each_cluster(pytestconfig, program):
    with mpi_lab(program) as lab:
        folder, left_out = lab.work / "examples/flops", shutil.ignore_patterns("results", ".*")
        shutil.copytree(pytestconfig.rootpath / "examples/flops", folder, ignore=left_out)
        for command in CLUSTERS:
            lab.run(*(word.strip("'") for word in command))
        rows = list(csv.DictReader(lab.run(*FLOPS.split(), "--csv").stdout.splitlines()))
        assert [(row["cluster"], row["size"], row["state"], row["ranks"]) for row in rows] == [
            (cluster, size, "done", "2") for cluster in ("east", "west") for size in ("128", "256")
        ]
        assert all(float(row["gflops"]) > 0 for row in rows)
        status = json.loads(sweep(lab, "status", folder / "flops.yaml", "--json").stdout)
        places = [sorted(lab.job(each["jobid"])["location"]) for each in status]
        assert places == [["node01", "node02"]] * 2 + [["node03", "node04"]] * 2
        assert (folder / "results/west-256/libmultiply.a").read_bytes().startswith(b"!<arch>")

        ranks = {"processes": 2, "run": "echo $COBALTLIKE_HOST | tee x >$PMI_RANK.host"}
        steps = [{"name": "a", "get": "*.host", **ranks}, {"name": "b", "get": "x", **ranks}]
        file = write(lab.work, nodes=2, results="r", retries=0, steps=steps)
        (done,) = json.loads(sweep(lab, "run", file, "--json", check=False).stdout)
        one, other = lab.job(done["jobid"])["location"]
        assert [lines(lab.work / f"r/{rank}.host") for rank in (0, 1)] == [[one], [other]]
        assert f"{one} and {other} each left their own x" in done["reason"]


def test_values_and_file_names_stay_text(lab, tmp_path):
    values = ["a b/'c' \"d\" $(touch x) `y` $jobid *", "-é; [1] %h {n}"]
    (folder := tmp_path / "my $jobid sweep").mkdir()
    (folder / "yaml.py").write_text("raise SystemExit('the job imports from the sweep folder')")
    (folder / "in put").mkdir()
    (folder / "in put/a b").write_text("given")
    first = 'mkdir out; printf %s "$v$PYTHONHOME" >"out/o ne.txt"; cp "in put/a b" out/two.txt'
    steps = [
        {"name": "a", "put": "in put/", "run": first, "get": "out/*.txt"},
        {
            "name": "b",
            "needs": "a",
            "run": "seen=$(ls); echo $seen >all; cat out/* >>all",
            "get": "all",
        },
    ]
    file = write(folder, parameters={"v": values, "PYTHONHOME": "/x"}, steps=steps)
    done = json.loads(sweep(lab, "run", file, "--json").stdout)
    for value, each in zip(values, done, strict=True):
        assert (tmp_path / each["folder"] / "all").read_text() == f"out\n{value}/xgiven"


def test_a_failed_step_leaves_its_log_and_no_outputs_and_is_where_a_retry_begins(lab, tmp_path):
    second = "echo said; echo complained >&2; touch x; case $n in 1) exit 3;; 3) touch y; esac"
    steps = [
        {"name": "first", "run": f"echo $n >>{tmp_path}/firsts"},
        {"name": "second", "run": second, "get": ["x", "y"]},
    ]
    file = write(tmp_path, parameters={"n": [1, 2, 3]}, results="r/{n}", retries=1, steps=steps)
    done = sweep(lab, "run", file, "--json", check=False)
    assert done.returncode == 1
    assert [(each["state"], each["reason"]) for each in json.loads(done.stdout)] == [
        ("failed", "step second exited with status 3; see r/1/second.log"),
        ("failed", "step second left no y; see r/2/second.log"),
        ("done", ""),
    ]
    assert sorted(lines(tmp_path / "firsts")) == ["1", "2", "3"]
    assert [path.parent.name for path in tmp_path.glob("r/*/x")] == ["3"]
    log = Counter(lines(tmp_path / "r/1/second.log"))
    assert (log["said"], log["complained"]) == (2, 2)


@pytest.mark.parametrize("mode", [{}, {"processes": 1}], ids=["plain", "mpi"])
@pytest.mark.parametrize("separator", ["\n", "; "], ids=["lines", "line"])
def test_a_failure_anywhere_in_a_command_fails_its_step(lab, tmp_path, program, mode, separator):
    if mode:
        program("mpiexec")
    run = separator.join(["echo >out", "test $n != 1", "test $n != 2 | cat", "test $n != 3 || :"])
    steps = [{"name": "a", "run": run, "get": "out", **mode}]
    file = write(tmp_path, parameters={"n": [1, 2, 3]}, results="r/{n}", retries=0, steps=steps)
    done = json.loads(sweep(lab, "run", file, "--json", check=False).stdout)
    assert [each["state"] for each in done] == ["failed"] * 2 + ["done"]


def test_the_status_of_a_broken_pipe_is_explained(lab, tmp_path):
    file = write(tmp_path, retries=0, steps=[{"name": "a", "run": "(exit 141) | cat"}])
    assert "status 141 (a command wrote to a pipe" in sweep(lab, "run", file, check=False).stdout


def test_a_job_redoes_what_is_stale_and_keeps_it_with_its_log(lab, tmp_path):
    steps = [
        {"name": "a", "put": "in", "run": "mkdir d; cp in d/x; touch d/y; cat in", "get": "d"},
        {"name": "b", "needs": "a", "run": "{ echo v; cat d/x; } >t.csv", "get": "t.csv"},
    ]
    file = write(tmp_path, results="r", gather="t.csv", steps=steps)
    for value in "12":
        (tmp_path / "in").write_text(f"{value}\n")
        (row,) = csv.DictReader(sweep(lab, "run", file, "--csv").stdout.splitlines())
        assert (row["state"], row["v"]) == ("done", str(value))
    (old,) = (tmp_path / "r/.sweep/stale").iterdir()
    assert lines(old / "t.csv") == ["v", "1"] and "1" in lines(old / "a.log")
    assert "1" not in lines(tmp_path / "r/a.log")
    (tmp_path / "r/d/y").unlink()
    assert "step a is stale: d/y is missing" in sweep(lab, "status", file).stdout


def test_a_job_does_not_use_an_input_that_changed_after_its_submission(lab, tmp_path):
    (tmp_path / "in").write_text("one")
    wait = f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    steps = [{"name": "a", "run": wait}, {"name": "b", "put": "in", "run": "cp in x", "get": "x"}]
    file = write(tmp_path, results="r", steps=steps)
    with start(lab, file) as run:
        try:
            eventually((tmp_path / "begun").exists)
            (tmp_path / "in").write_text("two")
        finally:
            (tmp_path / "go").touch()
        assert "in changed while the sweep ran" in run.communicate()[1]
    assert run.returncode == 1 and not (tmp_path / "r/x").exists()
    sweep(lab, "run", file)
    assert lines(tmp_path / "r/x") == ["two"]


def test_ctrl_c_leaves_the_job_and_cancel_ends_it_with_its_log(lab, tmp_path):
    step = {"name": "a", "run": f"echo begun; touch out {tmp_path}/begun; sleep 600", "get": "out"}
    file = write(tmp_path, results="r", steps=[step])
    with start(lab, file) as run:
        try:
            eventually((tmp_path / "begun").exists)
            second = sweep(lab, "run", file, check=False)
        finally:
            run.send_signal(signal.SIGINT)
        assert "run it again to resume" in run.communicate()[1]
    assert (run.returncode, second.returncode) == (130, 1)
    assert f"already running (pid {run.pid}" in second.stderr
    assert sweep(lab, "status", file).stdout.endswith("test: 1 running\n")
    assert sweep(lab, "cancel", file).stdout == "1 job deleted\n"
    assert sweep(lab, "status", file).stdout.endswith("test: 1 cancelled\n")
    assert "begun" in lines(tmp_path / "r/a.log") and not (tmp_path / "r/out").exists()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("size", [16, pytest.param(200, marks=pytest.mark.slow)])
def test_killing_the_command_and_the_queue_manager_runs_nothing_twice(lab, tmp_path, size):
    tally, name = tmp_path / "tally", f"many{size}"
    step = {"name": "a", "run": f"echo $n >>{tally}; echo $n >out", "get": "out"}
    parameters = {"n": list(range(size))}
    file = write(tmp_path, name=name, parameters=parameters, max_running=6, steps=[step])
    with start(lab, file) as run:
        try:
            eventually(lambda: len(lines(tally)) >= size // 4, 300)
        finally:
            run.kill()
    assert run.returncode == -signal.SIGKILL
    with start(lab, file) as run:
        try:
            eventually(lambda: len(lines(tally)) >= size * 11 // 16, 300)
            lab.kill("queue-manager")
            table, progress = run.communicate(timeout=300)
        finally:
            run.kill()
    assert (run.returncode, table.splitlines()[-1]) == (0, f"{name}: {size} done"), progress
    assert sorted(map(int, lines(tally))) == list(range(size))
    jobs = lab.queue_manager.get_history([{"jobname": "*"}], 1000)
    assert sum(job["jobname"].startswith(f"{name}-") for job in jobs) == size
    for n in range(size):
        assert lines(tmp_path / f"results/{name}/n={n}/out") == [str(n)]


@pytest.mark.slow
def test_the_command_works_over_tls(make_lab, tmp_path):
    lab = make_lab(tls=True, nodes=1)
    lab.env["XDG_CONFIG_HOME"] = str(lab.root / "config")
    saved = json.loads(lab.run("cobaltlike", "token", "new", "--save", "--json").stdout)
    lab.env["COBALTLIKE_SERVER"] = saved["server"]
    step = {"name": "a", "run": "echo $n >out", "get": "out"}
    file = write(tmp_path, parameters={"n": 7}, results="r", steps=[step])
    assert sweep(lab, "run", file).stdout.endswith("test: 1 done\n")
    assert lines(tmp_path / "r/out") == ["7"]
    assert sweep(lab, "cancel", file).stdout == "0 jobs deleted\n"


def test_a_step_runs_on_its_role_and_each_row_names_the_job_that_made_it(lab, tmp_path):
    roles = {"client": {"where": "name=node03"}, "server": {"where": "name=node02"}}
    run = "printf 'on,peer\\n%s,%s\\n' $COBALTLIKE_HOST $COBALT_ROLE_CLIENT >"
    steps = [{"name": "a", "role": "server", "run": run + "a.csv", "get": "a.csv"}]
    sweep(lab, "run", write(tmp_path, roles=roles, steps=steps))
    steps.append({"name": "b", "run": run + "b.csv", "get": "b.csv"})
    file = write(tmp_path, roles=roles, steps=steps, gather=["a.csv", "b.csv"])
    first, second = csv.DictReader(sweep(lab, "run", file, "--csv").stdout.splitlines())
    assert (first["on"], first["peer"], second["on"]) == ("node02", "node03", "node03")
    assert first["nodes"] == second["nodes"] == "node[02-03]"
    assert int(first["job"]) < int(second["job"])
