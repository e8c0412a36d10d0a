"""The job commands, in this process, against the daemons on fake time."""

import json
import shlex
import time
from types import SimpleNamespace

import pytest
from support.world import ADMIN

from cobaltlike.cli import main
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.jobs._watch import JobWatch
from cobaltlike.client._connection import Connection


@pytest.fixture
def sh(world, tmp_path, monkeypatch, capsys):
    def run(line, status=0, by="alice"):
        def call(self, method, *arguments):
            return getattr(world.called_by(by, self._component), method)(*arguments)

        monkeypatch.setattr(Connection, "call", call)
        name, *arguments = shlex.split(line)
        try:
            code = main.run(name, name, arguments)
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err, rows=[row.split() for row in out.splitlines()])

    monkeypatch.setattr(time, "sleep", lambda seconds: world.wait(10))
    for variable in ("QSTAT_HEADER", "QSTAT_HEADER_FULL", "CQSTAT_HEADER", "CQSTAT_HEADER_FULL"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.chdir(tmp_path)
    return run


def listed(sh, key, *names):
    return [job[key] for job in json.loads(sh(f"qstat --json {' '.join(names)}").out)]


def test_cobalts_columns(sh):
    sh("qsub -h -n 2 -t 90 -M a@b.org --env A=1 sleep 5")
    head = "JobID JobName User WallTime QueuedTime RunTime TimeRemaining Nodes State Location Mode"
    header, _, row = sh("qstat -f").rows
    assert " ".join(header) == f"{head} Procs Preemptable Queue StartTime Index"
    assert " ".join(row[5:]) == "N/A N/A 2 user_hold None script 2 False default N/A None"
    first, *rest = filter(None, sh("qstat -fl").rows)
    assert (first, len(rest)) == (["JobID:", "1000"], 50)
    assert ["Notify", ":", "a@b.org"] in rest
    assert ["Envs", ":", "A=1"] in rest
    limits = "MinTime MaxTime MaxRunning MaxQueued MaxUserNodes MaxNodeHours TotalNodes"
    assert " ".join(sh("qstat -Q").rows[0]) == f"Name Users Groups {limits} State"


def test_columns_come_from_the_flag_or_else_the_environment(sh, monkeypatch):
    sh("qsub -h sleep 5")
    monkeypatch.setenv("QSTAT_HEADER", "jobid:short_state")
    monkeypatch.setenv("QSTAT_HEADER_FULL", "Queue")
    assert sh("qstat").rows[::2] == [["JobID", "S"], ["1000", "H"]]
    assert [sh(f"qstat {flags}").rows[0] for flags in ("-f", "--header User")] == [
        ["Queue"],
        ["User"],
    ]
    monkeypatch.setenv("CQSTAT_HEADER", "Colour")
    assert "CQSTAT_HEADER: no column 'colour'" in sh("qstat", 2).err


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("", [0, 1, 2]),
        ("--reverse", [2, 1, 0]),
        ("--sort walltime", [1, 2, 0]),
        ("--sort User:WallTime --reverse", [1, 0, 2]),
        ("--sort project", [2, 0, 1]),
    ],
)
def test_sorting(world, sh, flags, order):
    world.submit(walltime=6000, user_hold=True)
    world.submit(walltime=20, user_hold=True, by="bob")
    world.submit(walltime=1200, user_hold=True, project="p")
    assert [int(row[0]) - 1000 for row in sh(f"qstat {flags}").rows[2:]] == order


def test_qalter_qmove_and_qselect(world, sh):
    world.queue_manager.add_queues([{"name": "short"}])
    sh("qsub -h -t 20 --proccount 8 sleep 5"), sh("qsub -h -t 30 sleep 5")
    assert sh("qalter -t +10 1000").out == "job 1000 is altered (walltime 00:30:00)\n"
    sh("qalter 1001 -t -00:05 -n 2 -A p --dependencies 1000")
    sh("qalter -n 3 1000")
    assert [listed(sh, key) for key in ("walltime", "procs", "dependencies")] == [
        [30, 25],
        [3, 2],
        ["", "1000"],
    ]
    assert sh("qmove short 1001").out == "job 1001 is in queue short\n"
    assert sh("qselect -h user_hold -u alice").out == "1000\n1001\n"
    assert sh("qselect -q short -n 2 -t 25 -A p").out == "1001\n"
    assert sh("qselect -n 4").out == ""
    sh("qalter --dependencies none 1001")
    sh("qalter --dependencies none 1001")
    world.queue_manager.adjust_job_scores([{}], 9)
    sh("qalter --defer 1000")
    assert (listed(sh, "score"), listed(sh, "dependencies")) == ([0, 9], ["", ""])


def test_an_array_is_named_as_a_whole(sh):
    assert sh("qsub --array 1-4%1 -t 20 sleep 50").out == "1000[]\n"
    sh("qsub --dependencies 1000[] sleep 5")
    assert listed(sh, "array_index", "1000[]") == [1, 2, 3, 4]
    assert sh("qhold 1000[]").out == "array 1000[]: 3 jobs held\n"
    sh("qalter -t +5 1001"), sh("qalter -t +5 1000[]")
    assert listed(sh, "walltime", "1000[]") == [20, 30, 25, 25]
    assert "no job left that you can delete" in sh("qdel 1000[]", 1, by="bob").err
    sh("qrls 1000[]")
    assert sh("qdel 1000[]").out == "array 1000[]: 1 job being stopped, 3 jobs deleted\n"
    sh("cqwait 1000[]")
    assert [row[-1] for row in sh("history 1000[]").rows[2:]] == ["deleted"] * 4
    assert sh("qdel 1000[]", 1).err == "qdel: array 1000[] has ended\n"
    assert listed(sh, "state") == ["dep_fail"]


def test_qdel_succeeds_if_one_of_its_jobs_has_just_ended(sh):
    sh("qsub --wait sleep 5"), sh("qsub -h sleep 5")
    done = sh("qdel --json 1000 1001")
    assert (json.loads(done.out)[0]["jobid"], done.err) == (1001, "qdel: job 1000 has ended\n")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("sleep 5", 0, ""),
        ("sleep 5 3", 3, "qsub: job 1000: ended\n"),
        ("--array 1-2 sleep 5 4", 4, "(and 1 more did not complete)"),
        ("-t 15 sleep 5000", 143, "walltime"),
    ],
)
def test_wait_exits_with_the_jobs_status(sh, words, status, message):
    assert message in sh(f"qsub --wait {words}", status).err


def test_wait_names_the_job_whose_status_it_exits_with(capsys):
    ends = [(1000, 1), (1001, 3), (1002, None)]
    jobs = [{"jobid": n, "outcome": "failed", "exit_status": s, "reason": s} for n, s in ends]
    assert JobWatch(Parser("qsub")).status(jobs) == 3
    assert capsys.readouterr().err == "qsub: job 1001: 3 (and 2 more did not complete)\n"


def test_wait_fails_for_a_job_that_never_ran(world, sh, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: world.queue_manager.del_jobs([{}]))
    assert sh("qsub --wait -h sleep 5", 1).err == "qsub: job 1000: deleted by root\n"


def test_wait_outlasts_a_long_outage(world, sh, monkeypatch):
    monkeypatch.setattr(time, "monotonic", world.clock.seconds)
    world.clock.callLater(40, world.kill, "queue-manager")
    world.clock.callLater(900, world.start, "queue-manager", False)
    assert sh("qsub --wait sleep 200 7", 7).err.splitlines() == [
        "qsub: queue-manager is not running; still waiting",
        "qsub: job 1000: ended",
    ]


def test_cqwait_for_everything(world, sh):
    sh("qsub sleep 50"), sh("qsub sleep 500"), sh("cqwait '*'")
    assert world.job(1001)["state"] == "done"


def test_cqadm_takes_force_with_any_flag_as_cobalts_does(world, sh):
    sh("qsub -h sleep 50")
    assert sh("cqadm -f --getq", by=ADMIN).out == sh("cqadm --getq", by=ADMIN).out
    for flag in ("--hold", "--user-release", "--user-hold", "--release"):
        sh(f"cqadm -f {flag} 1000", by=ADMIN)
    assert world.job(1000)["state"] == "user_hold"
    assert "no run to stop" in sh("cqadm --requeue 1000", 1, by=ADMIN).err
    assert "--reason goes with" in sh("cqadm --hold --reason why 1000", 2, by=ADMIN).err


def test_qalter_makes_a_job_preemptable_and_ordinary(world, sh):
    sh("qsub -h sleep 50")
    for flag, is_so in (("--preemptable", True), ("--no-preemptable", False)):
        sh(f"qalter {flag} 1000")
        assert world.queue_manager.get_jobs([{"preemptable": "*"}])[0]["preemptable"] is is_so


def test_cqadm_changes_anyones_jobs(world, sh):
    def cqadm(line, status=0):
        return sh(f"cqadm {line}", status, by=ADMIN)

    cqadm("--addq closed"), cqadm("-j 2000"), sh("qsub -h -n 2 sleep 5000")
    assert cqadm("--admin-hold --queue closed 2000").out == "job 2000 is in queue closed and held\n"
    assert cqadm("--user-release 2000").out == "job 2000 is still in admin_hold\n"
    assert "only admins" in sh("cqadm --release 2000", 1).err
    cqadm("--release 2000")
    assert "needs exactly 2 nodes" in cqadm("--run n[2-4] 2000", 1).err
    assert cqadm("--run n2:n[4-4] 2000").out == "job 2000 is starting on n[2,4]\n"
    assert world.reach(2000, "running")["location"] == ["n2", "n4"]
    assert cqadm("--time 2h 2000").out == "job 2000 is given a walltime of 02:00:00\n"
    assert "job 2000 is not pre-emptable" in cqadm("--preempt 2000", 1).err
    cqadm("--kill -f 2000")
    assert world.reach(2000, "done")["exit_status"] == 137
    assert "queue-manager.db" in cqadm("--savestate copy").out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        *((f"{name} 5", 1, "there is no job 5") for name in ("qhold", "qrls", "qmove default")),
        ("qalter -n 2 5", 1, "there is no job 5"),
        ("cqadm --kill 5", 1, "there is no job 5"),
        ("follow 5", 1, "there is no job 5"),
        ("qdel 1000[]", 1, "there is no array 1000[]"),
        ("cqwait 1001[]", 1, "there is no array 1001[]"),
        ("qalter -t 30 1000", 1, "is starting, so it is too late to alter it"),
        ("qalter -t -20 1001", 1, "has a walltime of only 00:20:00"),
        ("qalter 1001", 2, "say what to change"),
        ("qalter --geometry 1x1x1x1x2 1001", 1, "geometry is not supported"),
        ("qmove defualt 1001", 1, "did you mean 'default'"),
        ("qstat defualt", 1, "neither a job's id nor a queue; did you mean 'default'"),
        ("qstat --sort colour", 2, "--sort: no column 'colour'"),
        ("qselect -h held", 2, "'held' is no state"),
        ("qsub --disable_preboot sleep", 1, "disable_preboot is not supported"),
        ("qsub -M 'a b' sleep", 1, "not a mail address"),
        ("qsub -I sleep", 2, "takes no script"),
        ("qsub --keepalive 5 sleep", 2, "goes with -I"),
        ("qsub --follow --array 1-2 sleep", 2, "use --wait for an array"),
        ("cqadm --kill abc", 2, "'abc' is not a job's id"),
        ("cqadm --kill --user-hold 1001", 2, "cannot go with another change"),
        ("cqadm --run n[2-1] 1001", 2, "is not a host range"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(world, sh, line, status, message):
    world.submit(), world.submit(user_hold=True)
    before = world.queue_manager.get_jobs([{"events": "*"}])
    done = sh(line, status)
    assert (done.out, done.err.count("\n")) == ("", 1)
    assert message in done.err
    assert world.queue_manager.get_jobs([{"events": "*"}]) == before


@pytest.mark.parametrize("command", ["qdel", "qhold", "qalter -t +5", "qalter -n 2", "qmove other"])
def test_a_command_on_many_jobs_is_one_commit(sh, world, command):
    world.queue_manager.add_queues([{"name": "other"}])
    jobids = [world.submit(4) for _ in range(6)]
    world.reach(jobids[0], "running")
    named = jobids if command == "qdel" else jobids[1:]
    database, commits = world.lives["queue-manager"].component.store._database, []
    commit = database.commit
    database.commit = lambda *rows: (commits.append(len(world.calls)), commit(*rows))
    world.calls.clear()
    assert len(sh(f"{command} {' '.join(map(str, named))}").rows) == len(named)
    asked = [method for _, method in world.calls if method.startswith(("set_", "del", "alter"))]
    assert len(asked) == 1
    assert len(commits) == 1 or command == "qdel"  # Its running job goes on to end.
    assert not any("placed" in world.timeline(jobid) for jobid in jobids[1:])


def test_a_job_that_is_refused_does_not_hold_up_the_rest(sh, world):
    world.queue_manager.add_queues([{"name": "small", "maxqueued": 2}])
    own = [world.submit(user_hold=True) for _ in range(3)]
    other = world.submit(user_hold=True, by="bob")
    done = sh(f"qmove small {other} {' '.join(map(str, own))} 5", status=1)
    assert done.out == "job 1000 is in queue small\njob 1001 is in queue small\n"
    for words in ("belongs to bob", "allows each user 2 jobs", "there is no job 5"):
        assert words in done.err


@pytest.mark.parametrize("command", ["qdel", "qhold", "qalter -t +5", "qalter --defer"])
def test_no_command_touches_the_job_or_the_array_of_another_user(sh, world, command):
    world.scheduler.disable()
    single, first = world.submit(by="bob"), world.submit(by="bob", array="1-3")
    fields = [dict.fromkeys(["state", "walltime", "events"], "*")]
    before = world.queue_manager.get_jobs(fields)
    refusals = sh(f"{command} {single} {first}[]", status=1).err.splitlines()
    assert (len(refusals), world.queue_manager.get_jobs(fields)) == (2, before)
