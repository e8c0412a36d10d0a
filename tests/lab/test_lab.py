import json
import os
import signal
import subprocess
import sys
import xmlrpc.client
from http.client import HTTPConnection
from pathlib import Path

import pytest
from support.lab import DAEMONS, eventually, is_alive

EXAMPLES = Path(__file__).parents[2] / "examples"
PROCESSES = (*DAEMONS, "forker", "rack")


def test_the_main_job(make_lab):
    lab = make_lab()
    lab.script('env | grep -E "^(COBALT|HOME|USER)" | sort; cat "$COBALT_NODEFILE" >&2')
    assert (
        lab.run("qsub", "-n", 2, "-t", 5, "--kernel", "experimental", "job.sh").stdout == "1000\n"
    )
    lab.run("cqwait", 1000)
    lab.settle()
    for node in ("node01", "node02"):
        assert lab.story(node) == ["on", "build-experimental", "boot-experimental", "off"]
    env = dict(line.split("=") for line in (lab.work / "1000.output").read_text().splitlines())
    assert int(env.pop("COBALT_ENDTIME")) - int(env.pop("COBALT_STARTTIME")) == 300
    assert all(map(env.pop, ["HOME", "USER", "COBALT_NODEFILE", "COBALTLIKE_SERVER"]))
    sizes = {"COBALT_JOBSIZE": "2", "COBALT_PARTSIZE": "2"}
    assert env == {
        "COBALT_JOBID": "1000",
        "COBALT_PARTNAME": "node01",
        "COBALT_RESTARTS": "0",
        **sizes,
    }
    assert (lab.work / "1000.error").read_text() == "node01\nnode02\n"
    assert "exited with status 0" in (lab.work / "1000.cobaltlog").read_text()


def test_stock_xmlrpc_drives_every_method_of_the_system_daemon(make_lab):
    lab = make_lab()
    system, extra = lab.system, [{"name": "extra", "attributes": "*"}]
    assert system.add_resources([{"name": "extra"}]) == [{"name": "extra"}]
    assert system.set_attributes(extra, {"attributes": {"a": 1}})[0]["attributes"] == {"a": 1}
    assert system.remove_attributes(extra, ["a"]) == system.get_resources(extra)
    assert system.verify_locations(["extra", "*"]) == ["extra"]
    assert system.remove_resources([{"name": "extra"}]) == [{"name": "extra"}]
    assert system.validate_job({"nodecount": "2", "time": "5"})["nodecount"] == 2
    classes = system.find_queue_equivalence_classes({"r": "node01"}, ["default"])
    assert classes == [{"queues": ["default"], "reservations": ["r"]}]
    placed = system.find_job_location([{"jobid": "7", "nodes": 1, "utility_score": 1.0}], [])
    assert placed == {"7": ["node01"]}
    user = lab.queue_manager.add_jobs([lab.spec(user_hold=True, user="*")])[0]["user"]
    spec = {"id": "*", "jobid": 7, "user": user, "location": ["node01"], "kernel": "broken"}
    number = system.add_process_groups([spec | {"executable": "/bin/true"}])[0]["id"]
    eventually(lambda: "build-broken" in lab.story("node01"))
    assert system.node_done_building("node01") is None
    assert os.readlink(next(lab.folder.glob("tftpboot/pxelinux.cfg/01-*"))) == "boot-broken"
    group = [{"id": number, "state": "*", "exit_status": "*"}]
    assert system.get_process_groups(group)[0]["state"] == "running"
    assert system.wait_process_groups(group) == []
    system.signal_process_groups(group, "SIGKILL")
    assert system.wait_process_groups(group) == [
        {"id": number, "state": "terminated", "exit_status": 137}
    ]
    lab.settle()


def test_the_node_listener_offers_one_method_and_believes_one_address(make_lab):
    lab = make_lab()
    wiring = json.loads((lab.folder / "rack.json").read_text())
    nodes = lab.system.get_resources([{"name": "*", "attributes": "*"}])

    def call(source, method, *arguments):
        head, address = wiring["network"][:-1] + "1", nodes[source]["attributes"]["address"]
        connection = HTTPConnection(head, wiring["port"], source_address=(address, 0))
        connection.request("POST", "/RPC2", xmlrpc.client.dumps(arguments, method))
        return xmlrpc.client.loads(connection.getresponse().read())

    lab.submit(kernel="broken")
    eventually(lambda: lab.phases()["node01"] == "building")
    for method in ("get_resources", "listMethods", "ping"):
        with pytest.raises(xmlrpc.client.Fault, match="has no method"):
            call(0, method)
    with pytest.raises(xmlrpc.client.Fault, match="is not the address of"):
        call(1, "node_done_building", "node01")
    call(1, "node_done_building", "node02")
    assert list(lab.phases().values())[:2] == ["building", "off"]
    call(0, "node_done_building", "node01")
    assert lab.phases()["node01"] == "booting"


def test_the_broken_image_fails_its_job_with_a_reason(make_lab):
    lab = make_lab("--set", "system.pools.default.build_timeout=2s")
    job = lab.reach(lab.submit(kernel="broken"))
    assert (job["outcome"], job["exit_status"]) == ("failed", 255)
    assert "build-broken" in job["reason"]
    lab.settle()
    eventually(lambda: [path for path in lab.work.iterdir() if job["reason"] in path.read_text()])


def test_a_script_that_ignores_term_is_killed_at_its_walltime(make_lab):
    lab = make_lab()
    job = lab.reach(lab.submit("trap 'echo term' TERM; while :; do sleep .1; done", walltime="2s"))
    assert (job["outcome"], job["exit_status"]) == ("timeout", 137)
    assert (lab.work / "1000.output").read_text() == "term\n"


def test_the_example_scheduler_starts_the_example_job(make_lab):
    lab = make_lab()
    lab.scheduler.disable()
    jobids = [lab.submit(nodes=4), int(lab.run("qsub", EXAMPLES / "job.sh").stdout)]
    said = subprocess.check_output(
        [sys.executable, EXAMPLES / "own_scheduler.py"], env=lab.env, text=True
    )
    assert [int(line.split()[1]) for line in said.splitlines()] == jobids[::-1]
    assert [lab.reach(jobid)["exit_status"] for jobid in jobids] == [0, 0]
    assert lab.scheduler.sched_status() is False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.real
def test_a_lab_stops_everything_and_carries_on_when_run_again(make_lab, number):
    lab = make_lab("--rebuild", "image-change")
    running, waiting = lab.submit("echo $$ >pid; sleep 100", nodes=4), lab.submit()
    script = int(eventually(lambda: (lab.work / "pid").exists() and (lab.work / "pid").read_text()))
    pids = [script, *map(lab.pid, PROCESSES)]
    assert lab.stop(number) == 0
    assert not any(map(is_alive, pids))
    down = lab.run("qstat", check=False)
    assert (down.returncode, down.stderr.count("\n")) == (1, 1)
    assert down.stderr.startswith("qstat: queue-manager is not running")
    lab.arguments = ["--nodes=30"]
    lab.start()
    assert "the lab was stopped" in lab.reach(running)["reason"]
    assert lab.reach(waiting)["exit_status"] == 0
    assert lab.story("node01") == ["on", "build-default", "boot-default"]
    assert lab.reach(lab.submit(nodes=30))["exit_status"] == 0


@pytest.mark.real
def test_a_lab_that_cannot_start_says_why_in_one_line(lab, tmp_path):
    for folder, arguments, message in [
        (lab.folder, [], "is already running"),
        (tmp_path / "a", ["--set", "system.kil_grace=1"], "did you mean 'kill_grace'?"),
        (tmp_path / "b", ["--set", "system.power.pdu1.modle=x"], "did you mean 'model'?"),
        (tmp_path / "c", ["--set", "nonsense"], "expected KEY=VALUE"),
    ]:
        done = lab.run("cobaltlike", "lab", "up", folder, *arguments, check=False)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert message in done.stderr


def test_the_demo_runs_even_where_paths_are_too_long_for_a_socket(lab, tmp_path):
    (deep := tmp_path / ("deep " * 25)).mkdir()
    said = lab.run("cobaltlike", "demo", env={**os.environ, "TMPDIR": str(deep)}).stdout
    images = "building experimental", "1001.output: job 1001 has 2"
    for words in (*images, "my-system@1 for job 1001", "job 1002 has 8 node(s)", "lab up"):
        assert words in said
    assert "\x1b" not in said
    assert not list(deep.iterdir())
