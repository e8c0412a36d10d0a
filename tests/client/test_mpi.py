"""Real MPI across lab nodes and leased hosts, and the manual's examples."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.allocators import htcondor
from support.allocators.oar import OarCluster
from support.allocators.pilot import PilotSite
from support.allocators.spalloc import SpallocServer
from support.lab import Lab, eventually
from support.mpi import choose_mpich, mpi_lab, tools_of

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"::\n\n((?:    .*\n|\n)+)", (ROOT / "docs/python.rst").read_text())
BLOCKS = list(map(textwrap.dedent, BLOCKS))
MPIS = ["mpich", pytest.param("openmpi", marks=pytest.mark.slow), "openmpi5"]
#: Only the first host has our launch agent. Here it is gone before the last daemon starts.
WITHOUT_SHARED_FILES = """
for agent in "${{COBALTLIKE_FOLDER%/*}}"/mpi-*/agent; do
    [ "$1" = --version ] || sed -i '$i [ $(ls "$own"/call.* | wc -l) = 1 ] || rm -f "$0"' "$agent"
done
exec {mpiexec} "$@"
"""


@pytest.fixture(scope="module")
def lab(program):
    with mpi_lab(program) as lab:
        yield prepared(lab)


def prepared(lab):
    for name in ("solve.py", "solver.c", "input.dat"):
        shutil.copy(ROOT / "examples/solver" / name, lab.work)
    shell(lab, "mpicc -O2 -o solver solver.c")
    return lab


def shell(lab, line, **options):
    return lab.run("/bin/sh", "-ec", line, **options)


def python(lab, code, **options):
    """On a busy machine, a pilot takes minutes to start."""
    return lab.run(sys.executable, "-c", code, timeout=600, **options)


def job(lab, line):
    return lab.run("qsub", "-n2", "--follow", lab.script(line), check=False)


def run_the_example(lab, *queue):
    said = lab.run(sys.executable, "solve.py", *queue).stdout.splitlines()
    assert said[4] == "16 ranks make pi 3.14159265"
    assert [line.split()[2:] for line in said[5:]] == [
        [f"{rank:02}.csv" for rank in range(first, first + 4)] for first in (0, 4, 8, 12)
    ]
    assert len(os.listdir(lab.work / "results")) == 16
    return sorted(line.split()[0] for line in said[5:])


def run_the_manual(lab, *chosen):
    """An example says what it prints in comments that begin with #>."""
    for block in chosen:
        if block.startswith("#!"):
            script = lab.script(block.partition("\n")[2])
            said = lab.run("qsub", "--follow", script).stdout
        else:
            said = python(
                lab, f"from cobaltlike.client import *\ncluster = Cluster()\n{block}"
            ).stdout
        assert said.splitlines() == re.findall(r"#> (.*)", block), block


def blocks_for(word):
    return [block for block in BLOCKS if word in block]


def test_the_example_runs_mpich_across_lab_nodes(lab):
    assert run_the_example(lab) == ["node01", "node02", "node03", "node04"]
    shutil.rmtree(lab.work / "results")


@pytest.mark.parametrize("mpi", MPIS)
def test_ranks_on_several_hosts_work_together(lab, program, mpi):
    mpicc, mpiexec = tools_of(mpi, program)
    shell(lab, f"{mpicc} -o {mpi}-solver solver.c")
    wrapper = lab.script(WITHOUT_SHARED_FILES.format(mpiexec=mpiexec), "mpiexec")
    done = job(lab, f"cobaltlike mpirun --mpiexec {wrapper} -n 4 --put input.dat ./{mpi}-solver")
    assert done.returncode == 0 and "-----" not in done.stderr, done.stderr
    assert done.stdout.startswith("4 ranks make pi 3.14159265")


def test_the_program_of_a_line_of_shell_is_copied_too(lab):
    code = """
from cobaltlike.client import Cluster
with Cluster().allocate(2) as nodes:
    nodes.put("input.dat")
    print(nodes.mpirun("./solver 2>&1", check=True).stdout)
"""
    assert python(lab, code).stdout.startswith("2 ranks make pi")


def test_the_manual_s_examples_do_what_it_says(lab):
    elsewhere = [*blocks_for("where_is"), *blocks_for("local.localhost")]
    assert len(elsewhere) == 2 and len(BLOCKS) > 6
    run_the_manual(lab, *(block for block in BLOCKS if block not in elsewhere))


@pytest.mark.parametrize("mpi", MPIS)
def test_the_command_passes_on_the_environment_and_keeps_the_output_and_status(lab, program, mpi):
    line = 'echo "$COBALTLIKE_HOST $V $0" | tee $$.out; echo said >&2'
    mpicc, mpiexec = tools_of(mpi, program)
    mpirun = f"cobaltlike mpirun --mpiexec {mpiexec}"
    done = job(
        lab,
        f"""V='a b' {mpirun} -n 3 --get '*.out' --into {mpi} --keep {mpi} sh -c '{line}' : || exit
        {mpicc} -o {mpi}/solver solver.c
        {mpirun} {mpi}/solver >/dev/null""",
    )
    said = ["node01 a b :", "node01 a b :", "node02 a b :"]
    assert (
        sorted(done.stdout.splitlines()) == said and len(list(lab.work.glob(f"{mpi}/*.out"))) == 3
    )
    assert sorted((lab.work / mpi / "stdout").read_text().splitlines()) == said
    assert (lab.work / mpi / "stderr").read_text().splitlines().count("said") == 3
    assert done.returncode == 2 and "input.dat must hold" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("mpi", MPIS)
def test_a_rank_that_fails_ends_the_run_with_its_status(lab, program, mpi):
    """Left to itself, MPICH waits for ever here."""
    mpicc, mpiexec = tools_of(mpi, program)
    source = "#include <mpi.h>\n#include <unistd.h>\nint main() { int rank; MPI_Init(0, 0);"
    source += "MPI_Comm_rank(MPI_COMM_WORLD, &rank); MPI_Barrier(MPI_COMM_WORLD);"
    source += "return rank ? 4 : pause(); }"
    shell(lab, f"{mpicc} -x c -o quitter -", input=source)
    mpirun = f"cobaltlike mpirun --mpiexec {mpiexec}"
    done = job(lab, f"for p in ./quitter ./none; do {mpirun} $p >&2; echo $?; done")
    assert done.stdout.split() == ["4", "127"]


@pytest.mark.parametrize("mpi", MPIS)
def test_no_rank_outlives_a_program_that_is_killed(lab, program, mpi):
    code = f"""
import os, cobaltlike.client
nodes = cobaltlike.client.Cluster().allocate(2, keepalive=None)
folders = [each.stdout.strip() for each in nodes.run("pwd").values()]
print(nodes.id, os.getpid(), *folders, flush=True)
nodes.mpirun("touch begun; exec sleep 987", mpiexec={tools_of(mpi, program)[1]!r})
"""
    command = [*lab._enter, sys.executable, "-c", code]
    with subprocess.Popen(command, env=lab.env, stdout=subprocess.PIPE, text=True) as holder:
        jobid, pid, *folders = holder.stdout.readline().split()
        eventually(lambda: all(Path(folder, "begun").exists() for folder in folders))
        os.kill(lab._namespace.outer_pid(int(pid)), signal.SIGKILL)
    eventually(lambda: not re.search("sleep 987|hydra|orte|prte", shell(lab, "ps ax").stdout))
    python(lab, f"from cobaltlike.client import *; Cluster().attach({jobid}).release()")
    assert not any(map(os.path.exists, folders))


def test_the_command_says_when_it_is_in_no_job(lab):
    assert "this is not a job" in lab.run("cobaltlike", "mpirun", "true", check=False).stderr


@contextmanager
def leasing_from(far, queue="far", **more):
    try:
        far.start()
        provider = {"driver": far.driver, "poll_interval": "0.5s", **far.settings, **more}
        lab = Lab(f"--set=system.providers.far={json.dumps(provider)}", nodes=1, beside=far)
        try:
            lab.start()
            lab.run("cqadm", "--addq", "--start", "--setq", "provider=far maxleased=9", queue)
            yield lab
            eventually(lambda: not far.listing(), 120)
        finally:
            lab.close()
    finally:
        far.close()


@pytest.mark.timeout(900)
def test_the_example_runs_on_nodes_from_oar_over_ssh(program):
    with leasing_from(OarCluster(), launch={"driver": "ssh"}) as lab:
        choose_mpich(lab, program)
        assert run_the_example(prepared(lab), "far") == ["node1", "node2", "node3", "node4"]
        # A batch job's script is on the first node, where no daemon answers.
        script = lab.script("cobaltlike mpirun sh -c 'echo $COBALTLIKE_HOST'")
        said = lab.run("qsub", "-qfar", "-n2", "--follow", script).stdout.split()
        assert len(set(said)) == 2


@pytest.mark.timeout(900)
def test_the_example_runs_on_machines_from_htcondor(program, monkeypatch):
    for number in (3, 4):
        monkeypatch.setitem(htcondor.MACHINES, f"node{number}.test", f"127.0.0.1{number}")
    with leasing_from(htcondor.CondorPool()) as lab:
        choose_mpich(lab, program)
        assert run_the_example(prepared(lab), "far") == sorted(htcondor.MACHINES)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_sweep_runs_mpi_on_machines_from_htcondor(program):
    step = {"name": "a", "processes": 2, "run": "echo $n >$COBALTLIKE_HOST", "get": "*.test"}
    sweep = {"parameters": {"n": 7}, "queue": "far", "nodes": 2, "results": "r", "steps": [step]}
    with leasing_from(htcondor.CondorPool()) as lab:
        choose_mpich(lab, program)
        (lab.work / "s.yaml").write_text(json.dumps(sweep))
        lab.run("cobaltlike", "sweep", "run", "s.yaml")
        found = {file.name: file.read_text() for file in lab.work.glob("r/*.test")}
        assert found == dict.fromkeys(htcondor.MACHINES, "7\n")


def test_the_manual_s_example_for_spinnaker():
    with leasing_from(SpallocServer(), "boards") as lab:
        run_the_manual(lab, *blocks_for("where_is"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_manual_s_example_for_a_pilot():
    with leasing_from(PilotSite()) as lab:
        run_the_manual(lab, *blocks_for("local.localhost"))
