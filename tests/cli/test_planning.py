"""Reservations, explanations and extensions, against a lab."""

import json
import time

import pytest
from support.lab import eventually


def test_a_reservation_with_an_image_is_up_at_its_start_and_its_first_job_needs_no_build(make_lab):
    lab = make_lab()
    lab.run("setres", "-n", "demo", "-s", "+1h", "-d", "10", "-N", "2", "-k", "experimental")
    assert lab.story("node01") == []
    jobid = lab.run("qsub", "-n2", "-t1", "-q", "R.demo", "true").stdout.strip()
    assert "waits for reservation demo to begin" in lab.run("cobaltlike", "why", jobid).stdout
    lab.run("setres", "-m", "-n", "demo", "-s", "+100s")  # Within the lab's deadlines of its start.
    eventually(lambda: [lab.phases()[name] for name in ("node01", "node02")] == ["warm"] * 2)
    assert lab.job(jobid)["state"] == "queued"
    lab.run("setres", "-m", "-n", "demo", "-s", "now")
    assert lab.reach(jobid)["exit_status"] == 0
    assert lab.story("node01")[:4] == ["on", "build-experimental", "boot-experimental", "off"]
    assert lab.story("node01").count("build-experimental") == 1


def test_the_reservation_commands(lab):
    zoned = {"env": lab.env | {"TZ": "America/New_York"}}
    lab.run(
        "setres",
        "-n",
        "w",
        "-s",
        "2199_03_08-09:00",
        "-d",
        "1h",
        "-c",
        "7d",
        "node01:node02",
        **zoned,
    )
    clash = lab.run(
        "setres", "-n", "x", "-s", "2199-03-15 09:30", "-d", "5", "--all", check=False, **zoned
    )
    assert "would overlap reservation 'w' on node[01-02]" in clash.stderr
    assert lab.run("userres", "w", **zoned).stdout == "w: next at 2199-03-15 09:00:00\n"
    assert "Fri Mar 15 09:00:00 2199 -0400 (EDT)  01:00" in lab.run("showres", **zoned).stdout
    assert lab.run("releaseres", "w").stdout == "w: released\n"
    assert json.loads(lab.run("showres", "--json").stdout) == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("setres -n a -d 5 node01", "needs -s, -d, and nodes"),
        ("setres -n a -d 5 -s 2199_03_31-02:30 --timezone Europe/Paris --all", "does not exist"),
        ("setres -m -n a -d 5", "there is no reservation 'a'"),
        ("cobaltlike why 99999", "there is no job 99999"),
        ("cqadm --policy open(size) default", "no function 'open'"),
    ],
)
def test_mistakes_get_one_line(lab, command, message):
    done = lab.run(*command.split(), check=False)
    assert (done.returncode > 0, message in done.stderr, done.stderr.count("\n")) == (True, True, 1)


def test_a_job_is_explained_estimated_tried_out_and_extended(make_lab):
    lab = make_lab()
    lab.reach(
        first := lab.run("qsub", "--now", "-n3", "-t10", "sleep", "600").stdout.strip(), "running"
    )
    assert "the walltime is now 15m" in lab.run("cobaltlike", "extend", first, "5").stdout
    tried = lab.run("qsub", "--test-only", "-n2", "true").stdout
    assert tried.startswith("Submitted now, this job waits for job 1000 to end; it should start at")
    declined = lab.run("qsub", "--now", "-n2", "true", check=False)
    assert (declined.returncode, declined.stdout) == (1, "")
    assert declined.stderr == "qsub: the job could not start now: it waits for job 1000 to end\n"
    waiting = lab.run("qsub", "-n4", "true").stdout.strip()
    child = lab.run("qsub", "--dependencies", waiting, "true").stdout.strip()
    assert lab.run("qstat").stdout.splitlines()[0].endswith("Location     Est_Start_Time")
    estimate = json.loads(lab.run("qstat", "--json", waiting).stdout)[0]["est_start_time"]
    assert time.time() + 300 < estimate < time.time() + 1000
    lines = lab.run("cobaltlike", "why", first, child).stdout.splitlines()
    assert lines[0].startswith("Job 1000 is running on node[01-03], until ")
    assert lines[1] == f"Job {child} waits for job {waiting} to succeed first."
    assert "would delay job" in lab.run("cobaltlike", "extend", first, "5", check=False).stderr


def test_history_is_exported_and_replayed(make_lab):
    lab = make_lab()
    lab.run("cqwait", *(lab.submit(nodes=3, kernel=image) for image in ("default", "experimental")))
    (lab.work / "log.swf").write_text(log := lab.run("cobaltlike", "history", "--swf").stdout)
    last = log.splitlines()[-1].split()
    assert (len(last), last[0], last[7:9], last[10], last[13]) == (
        18,
        "1001",
        ["3", "300"],
        "1",
        "2",
    )
    for source in ("log.swf", "--history"):
        figures = json.loads(lab.run("cobaltlike", "simulate", source, "--json").stdout)
        assert (figures["jobs"], figures["nodes"]) == (2, 4)


def test_a_formula_and_a_cron_keep_their_spaces(lab):
    lab.run(
        "cqadm", "--addq", "--setq", "cron=* 0-6 * * * policy=size * (jobid == 1) totalnodes=2", "q"
    )
    (queue,) = json.loads(lab.run("qstat", "-Q", "--json", "q").stdout)
    assert [queue[key] for key in ("cron", "policy", "totalnodes")] == [
        "* 0-6 * * *",
        "size * (jobid == 1)",
        "2",
    ]
    lab.run("cqadm", "--delq", "q")
