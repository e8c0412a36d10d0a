"""The commands that describe, repeat and record an experiment, against daemons on fake time."""

import json
import os
import time
from hashlib import sha256
from pathlib import Path

import pytest

from cobaltlike.cli import main
from cobaltlike.cli.jobs import _interactive, qsub
from cobaltlike.client._connection import Connection


@pytest.fixture
def world(make_world):
    world = make_world(settings="agent: {}")
    world.image_store.add("debian")
    world.image_store.add("db")
    for number in range(1, 5):
        attributes = {"cpu": "xeon", "memory": f"{32 * number}G"}
        world.system.put_resources([{"name": f"n{number}", "attributes": attributes}])
    return world


@pytest.fixture
def run(world, tmp_path, monkeypatch, capsys):
    """Runs a command as alice. It gives what was printed, or for a failure the error."""

    def run(name, *arguments, status=0):
        try:
            found = main.run(name, name, list(map(str, arguments)))
        except SystemExit as exit:
            found = exit.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return (printed.err if status else printed.out).strip()

    def call(connection, method, *arguments):
        if connection._component == "console":
            return []
        return getattr(world.called_by("alice", connection._component), method)(*arguments)

    monkeypatch.setattr(Connection, "call", call)
    monkeypatch.delenv("COBALTLIKE_SERVER", raising=False)
    monkeypatch.chdir(tmp_path)
    write_script()
    return run


def write_script(*directives, body="true"):
    lines = ["#!/bin/sh", *(f"#COBALT {line}" for line in directives), body, ""]
    Path("job.sh").write_text("\n".join(lines))
    Path("job.sh").chmod(0o755)


def shown(world, jobid, *keys):
    (job,) = world.queue_manager.get_jobs([{"jobid": int(jobid), **dict.fromkeys(keys, "*")}])
    return [job[key] for key in keys]


def roles(world, jobid):
    keys = "name", "nodes", "where", "kernel"
    return [tuple(role[key] for key in keys) for role in shown(world, jobid, "roles")[0]]


def test_a_resubmitted_job_has_the_same_record_after_its_script_and_images_changed(world, run):
    write_script(
        "--image debian -K quiet --where 'cpu = xeon' -O 'out-$jobid' --env 'ID=$jobid:SIZE=9'",
        "--role server:1 --image db --where 'memory >= 128G' --role client:2",
    )
    text = Path("job.sh").read_text()
    world.reach(old := int(run("qsub", "job.sh", 50, 0)), "done")
    write_script(body="false")
    world.image_store.add("debian")
    world.image_store.add("db")
    world.reach(new := int(run("resubmit", old)), "done")

    first, second = (json.loads(run("history", jobid, "--record")) for jobid in (old, new))
    assert {key for key in first if first[key] != second[key]} - {"nodes"} == {"ids", "times"}
    assert second["script"] == {
        "path": os.path.abspath("job.sh"),
        "sha256": sha256(text.encode()).hexdigest(),
        "text": text,
    }
    assert [role["image"] for role in second["roles"]] == [
        {"name": label, "digest": world.image_store.images[label].digest}
        for label in ("db@1", "debian@1")
    ]
    assert (second["arguments"], second["kernel_options"]) == (["50", "0"], "quiet")
    assert (second["environment"]["SIZE"], second["outcome"]["outcome"]) == ("9", "completed")
    server = second["nodes"][0]
    assert (server["role"], server["attributes"]) == ("server", {"cpu": "xeon", "memory": "128G"})
    task = world.forker.started[-1]
    assert (task.env["ID"], os.path.basename(task.stdout)) == (str(new), f"out-{new}.output")
    assert "server:1 --where 'memory >= 128G' --image db@1 (n4)" in run("history", new)


def test_flags_belong_to_the_role_before_them_but_not_across_the_command_line(world, run):
    write_script(
        "-h --where 'cpu = xeon' --role a:1 --where 'memory > 32G'",
        "--where 'name != n4' --role b:2 --image db",
    )
    jobid = run("qsub", "--image=debian", "--where=memory > 1G", "--alike=cpu", "job.sh")
    keys = "nodes", "kernel", "where", "alike"
    assert shown(world, jobid, *keys) == [3, "debian@1", "memory > 1G", ["cpu"]]
    assert roles(world, jobid) == [
        ("a", 1, "(memory > 32G) and (name != n4)", None),
        ("b", 2, "", "db@1"),
    ]
    assert "b:2 --image db@1" in run("qstat", "-fl", jobid)
    jobid = run("qsub", "--role=c:4", "job.sh")
    assert shown(world, jobid, "where", "nodes", "kernel") == ["cpu = xeon", 4, "default"]


def test_networks_add_up_for_the_job_and_for_each_role(run, monkeypatch):
    specs = []
    monkeypatch.setattr(qsub, "_submit", lambda _, spec, __: specs.append(spec) or {"jobid": 1})
    write_script("--network a --role r:1 --network b --network c,d")
    run("qsub", "--network=e", "job.sh")
    assert (specs[0]["networks"], specs[0]["roles"][0]["networks"]) == (["a", "e"], ["b", "c", "d"])


def test_qalter_replaces_roles_and_pins_their_images_as_the_owner(world, run):
    world.image_store.add("secret", owner="bob")
    jobid = run("qsub", "-h", "--role=a:1", "--image=db", "job.sh")
    assert "roles add up to 1 node, not 2" in run("qalter", "-n2", jobid, status=1)
    assert "its own image" in run("qalter", "--image=debian", jobid, status=1)
    assert "does not exist" in run("qalter", "--role=a:1", "--image=secret@1", jobid, status=1)
    run("qalter", "--role=a:2", "--image=debian", "--role=b:1", "--image=db", jobid)
    world.image_store.add("db")
    run("qalter", "--where", "cpu = xeon", jobid)
    assert roles(world, jobid) == [("a", 2, "", "debian@1"), ("b", 1, "", "db@1")]
    digest = world.image_store.images["debian@1"].digest
    assert shown(world, jobid, "nodes", "kernel", "image_digest") == [3, "debian@1", digest]
    assert world.queue_manager.jobs_with_image("db@1") == [int(jobid)]
    run("qalter", "--role=", "--where=", "-n1", jobid)
    assert shown(world, jobid, "nodes", "roles", "where") == [1, [], None]
    assert world.queue_manager.jobs_with_image("db@1") == []


def test_the_queues_image_is_for_the_roles_that_name_none(world, run):
    world.queue_manager.set_queues([{"name": "default"}], {"kernel": "debian"})
    some = run("qsub", "-h", "--role=a:1", "--image=db", "--role=b:1", "job.sh")
    world.queue_manager.set_queues([{"name": "default"}], {"kernel": "experimental"})
    every = run("qsub", "-h", "--role=a:1", "--image=db", "job.sh")
    assert [shown(world, jobid, "kernel") for jobid in (some, every)] == [["debian@1"], ["db@1"]]


def test_begin_takes_the_times_of_setres(world, run, monkeypatch):
    now = world.clock.seconds()
    monkeypatch.setattr(time, "time", lambda: now)
    jobid = run("qsub", "-h", "--begin", "now+1h", "job.sh")
    assert shown(world, jobid, "begin") == [now + 3600]
    run("qalter", "--begin", "2030-01-01 00:00+00:00", jobid)
    assert shown(world, jobid, "begin") == [1893456000]
    assert "'soon' is not a time" in run("qsub", "--begin=soon", "job.sh", status=2)


def test_an_interactive_shell_gets_the_roles():
    job = {"jobid": 1, "resid": None, "procs": 2, "starttime": "0", "walltime": 1}
    job |= {"location": ["a", "b"], "roles": [{"name": "client", "location": ["a", "b"]}]}
    assert _interactive._variables(job)["COBALT_ROLE_CLIENT"] == "a b"


def test_why_and_qrls_know_all_kinds_of_dependency(world, run):
    a, b = (run("qsub", "-h", "job.sh") for _ in "ab")
    jobid = run("qsub", "--after-any", a, "--after-failure", b, "-i", "made-later", "job.sh")
    assert run("why", jobid) == "Job 1002 waits for job 1000 to end, job 1001 to fail."
    run("qrls", "--dependencies", jobid)
    assert shown(world, jobid, "dependencies") == [""]


def test_export_passes_on_what_makes_sense_on_a_node(world, run, monkeypatch):
    local = {"COBALTLIKE_TOKEN": "t", "COBALT_JOBID": "1", "SSH_AUTH_SOCK": "/s", "HOME": "/h"}
    odd = {"BASH_FUNC_f%%": "() { :; }", "COLOUR": "\x1b[0m"}
    monkeypatch.setattr(os, "environ", {"A": "1", "B": "2", "HOMER": "3", **local, **odd})

    def sent(*flags):
        return shown(world, run("qsub", "-h", *flags, "job.sh"), "envs")[0]

    assert sent() == {}
    assert sent("--export=A,HOME") == {"A": "1", "HOME": "/h"}
    write_script("--export ALL")
    assert sent("--env=B=mine") == {"A": "1", "B": "mine", "HOMER": "3"}
    assert sent("--export=NONE") == {}
    assert "C is not set here" in run("qsub", "--export=C", "job.sh", status=1)
    assert "use --env NAME=VALUE" in run("qsub", "--export=ALL,C=1", "job.sh", status=2)


@pytest.mark.parametrize("time", ["60", "+30"])
def test_qalter_names_extend_for_a_running_job(world, run, time):
    world.reach(jobid := world.submit(), "running")
    assert f"'cobaltlike extend {jobid} TIME'" in run("qalter", "-t", time, jobid, status=1)


def test_an_arrays_history_shows_the_index(world, run):
    name = run("qsub", "-h", "--array=0,7", "job.sh")
    run("qdel", name)
    header, _, *rows = (line.split()[:2] for line in run("history", name).splitlines())
    assert [header, *rows] == [["JobID", "Index"], ["1000", "0"], ["1001", "7"]]
    assert "1000[], index 7" in run("history", 1001)
    assert run("resubmit", name) == "1002[]"
    records = json.loads(run("history", "--record", "1002[]"))
    assert [record["request"]["array_index"] for record in records] == [0, 7]


def test_test_only_and_the_scheduler_heed_what_the_flags_ask(world, run, monkeypatch):
    now = world.clock.seconds()
    monkeypatch.setattr(time, "time", lambda: now)
    flags = "--begin=+10", "--role=a:1", "--role=b:1", "--where=memory = 32G", "job.sh"
    assert "should start now" not in run("qsub", "--test-only", *flags)
    job = world.reach(int(run("qsub", *flags, 5, 0)), "done")
    assert job["location"][1] == "n1"
    assert float(job["starttime"]) >= now + 600
