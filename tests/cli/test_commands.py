"""The commands, against a lab."""

import json

import pytest


def rows(done):
    return [line.split() for line in done.stdout.splitlines() if not line.startswith("=")]


def test_a_job_through_hold_release_listing_and_deletion(lab):
    assert lab.run("qstat").stdout == ""
    jobid = lab.run("qsub", "-h", "-n2", "-t", "1:30", lab.script("sleep 100")).stdout.strip()
    header, row = rows(lab.run("qstat"))
    assert header == ["JobID", "User", "WallTime", "Nodes", "State", "Location"]
    assert [row[0], *row[2:]] == [jobid, "01:30:00", "2", "user_hold", "None"]
    lab.run("qrls", jobid)
    lab.run("cqwait", "--start", jobid)
    lab.reach(jobid, "running")
    long = lab.run("qstat", "-l", "--header=Jobid:State:Location", jobid)
    assert rows(long)[:3] == [
        ["JobID:", jobid],
        ["State", ":", "running"],
        ["Location", ":", "node[01-02]"],
    ]
    assert json.loads(lab.run("qstat", "--json").stdout)[0]["location"] == ["node01", "node02"]
    assert rows(lab.run("nodelist"))[1][2:6] == ["allocated", "-", "ready", jobid]
    assert "too late to hold" in lab.run("qhold", jobid, check=False).stderr
    lab.run("qdel", jobid)
    lab.run("cqwait", jobid)
    job = json.loads(lab.run("cobaltlike", "history", jobid, "--json").stdout)
    assert (job["state"], job["exit_status"], job["location"]) == (
        "done",
        143,
        ["node01", "node02"],
    )
    assert all(
        event["reason"] in lab.run("cobaltlike", "history", jobid).stdout
        for event in job["events"][-2:]
    )
    assert rows(lab.run("cobaltlike", "history"))[-1][-2:] == ["143", "deleted"]
    gone = lab.run("qstat", jobid, check=False)
    assert (gone.returncode, gone.stdout, gone.stderr) == (1, "", "")
    lab.settle()


def test_one_bad_id_does_not_keep_the_others_from_being_changed(lab):
    jobid = lab.submit(all_dependencies=[5])
    assert lab.run("qhold", jobid).stdout == f"job {jobid} is held\n"
    assert lab.run("qrls", jobid).stdout == f"job {jobid} is still in dep_fail\n"
    done = lab.run("qdel", 5, jobid, check=False)
    assert (done.returncode, done.stderr) == (1, "qdel: there is no job 5\n")
    assert lab.job(jobid)["outcome"] == "deleted"


def test_nodes_go_down_and_up_by_range(lab):
    lab.run("nodeadm", "--down", "node[03-04]", "--reason", "bad fan")
    lab.run("nodeadm", "--queue", "a:default", "node04")
    nodes = json.loads(lab.run("nodelist", "--json").stdout)
    assert [node["state"] for node in nodes] == ["idle", "idle", "down", "down"]
    assert (nodes[3]["queue"], nodes[3]["reason"].endswith("bad fan")) == ("a:default", True)
    assert lab.run("nodeadm", "--up", "node03,node04").stdout == "node[03-04]: in service\n"


def test_text_that_would_act_on_a_terminal_is_shown_as_text(lab):
    jobid = lab.submit("a\nb \x9b2J", user_hold=True)
    assert r"a\nb \x9b2J" in lab.run("qstat", "-fl", jobid).stdout
    lab.run("qdel", jobid)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("qsub -n 9 true", "qsub: Node count out of realistic range: ask for 1 to 4"),
        ("qsub -t soon true", "'soon' is not a length of time"),
        ("qsub --kernel nope true", "does not exist: choose from broken, default, experimental"),
        ("qsub --attrs gpu true", "0 nodes with 'gpu=true', 1 asked for"),
        ("qsub --jobname \x1b[2J true", r"'jobname' holds the character '\x1b'"),
        ("qsub true \udcff", "XML forbids"),
        ("qsub", "name the script"),
        ("qstat --header Jobid:Stat", "did you mean 'state'?"),
        ("qdel abc", "'abc' is not a job's id"),
        ("cqwait 5", "there is no job 5"),
        ("cobaltlike history 5", "there is no job 5"),
        ("nodeadm --down node[01-09]", "there is no node node[05-09]"),
        ("cobaltlike qsbu", "did you mean 'qsub'?"),
        ("cobaltlike serve system --config nope.yaml", "cannot read nope.yaml"),
    ],
)
def test_a_mistake_gets_one_line(lab, command, message):
    done = lab.run(*command.split(), check=False)
    assert (done.returncode > 0, done.stdout, done.stderr.count("\n")) == (True, "", 1)
    assert message in done.stderr


def test_a_wrong_server_is_named(lab):
    done = lab.run("nodelist", check=False, env=lab.env | {"COBALTLIKE_SERVER": "/no/such"})
    assert done.stderr.startswith(
        "nodelist: system is not running: there is no /no/such; set COBALT"
    )
