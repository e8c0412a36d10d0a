"""Another scheduler in place of ours. test_bgsched.py runs the real one."""

import configparser
import signal
import ssl
import subprocess
import xmlrpc.client
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from support.lab import PROGRAMS, eventually

from cobaltlike.faults import Fault
from cobaltlike.scheduler.delegation import LAPSE_S

ASKED = dict.fromkeys(["jobid", "nodes", "walltime", "queue", "user", "attrs"], "*")


def test_our_scheduler_starts_nothing_until_the_delegation_ends(world):
    assert world.scheduler.delegate_scheduling("a") is True
    jobid = world.submit()
    world.wait(LAPSE_S - 1)
    with pytest.raises(Fault, match="already delegated"):
        world.scheduler.delegate_scheduling("b")
    world.scheduler.end_delegation("b")
    assert world.job(jobid)["state"] == "queued" and world.scheduler.sched_status()
    assert "another scheduler" in world.scheduler.explain_job(jobid)["reason"]
    world.scheduler.end_delegation("a")
    world.reach(jobid, "starting", within_s=1)


def test_a_delegation_outlasts_a_restart_and_lapses_when_it_is_not_renewed(world):
    world.scheduler.delegate_scheduling("a")
    jobid = world.submit()
    world.restart("scheduler", after_s=10 * LAPSE_S)
    for _ in range(3):
        world.wait(LAPSE_S - 5)
        world.scheduler.delegate_scheduling("a")
    world.wait(LAPSE_S - 1)
    assert world.job(jobid)["state"] == "queued"
    world.reach(jobid, "starting", within_s=12)
    assert world.scheduler.delegate_scheduling("b")


def test_scheduling_that_was_stopped_stays_so(world):
    world.scheduler.disable("root")
    assert world.scheduler.delegate_scheduling("a") is False
    world.scheduler.end_delegation("a")
    assert not world.scheduler.sched_status()


def located(world, *jobs):
    wishes = [{"jobid": str(n), "nodes": 1, "user": "alice"} | job for n, job in enumerate(jobs)]
    placed = world.system.find_job_location(wishes, [])
    for jobid, nodes in placed.items():
        world.system.reserve_resources_until(nodes, None, jobid)
    return placed


@pytest.mark.real
def test_another_scheduler_s_jobs_keep_to_our_reservations(world):
    world.scheduler.disable("root")
    start = world.clock.seconds() + 7200
    spec = {"name": "r", "start": start, "duration": 7200, "partitions": "n1:n2", "users": "alice"}
    world.scheduler.add_reservations([spec], "root")
    assert located(world, {"nodes": 4, "walltime": 10})
    assert not located(world, {"nodes": 3, "walltime": 130})
    assert not located(world, {"queue": "R.r", "walltime": 10})
    world.wait(7200)
    inside = {"queue": "R.r", "nodes": 2, "walltime": 10}
    assert located(world, {"nodes": 2}, inside, {}) == {"0": ["n3", "n4"], "1": ["n1", "n2"]}
    assert not located(world, inside | {"walltime": 130}, inside | {"user": "bob"}, {"nodes": 3})


@contextmanager
def delegated(lab):
    """Yields proxies that are set up from the files, as Cobalt's are."""
    program = ["sh", "-c", "echo $COBALT_CONFIG_FILES >config; exec sleep 600"]
    (named := lab.work / "config").write_text("")
    command = [PROGRAMS / "cobaltlike", "delegate", *program]
    with subprocess.Popen(command, env=lab.env, cwd=lab.work, stdout=subprocess.PIPE) as process:
        try:
            config = configparser.ConfigParser()
            config.read(eventually(named.read_text).strip().split(":"))
            context = ssl.create_default_context(cafile=config["communication"]["ca"])

            def proxy(name, password=config["communication"]["password"]):
                url = config["components"][name].replace("//", f"//root:{password}@")
                return xmlrpc.client.ServerProxy(url, allow_none=True, context=context)

            yield SimpleNamespace(
                proxy=proxy, system=proxy("system"), queue_manager=proxy("queue-manager")
            )
        finally:
            process.send_signal(signal.SIGTERM)
        assert b"has taken over again" in process.stdout.read()
    assert process.returncode == 0


def schedule(daemons):
    """One pass, with no more of each job than bgsched passes on."""
    queues = [queue["name"] for queue in daemons.queue_manager.get_queues([{"name": "*"}])]
    wanted = ASKED | {"score": "*", "submittime": "*", "is_runnable": True}
    jobs = daemons.queue_manager.get_jobs([wanted])
    for group in daemons.system.find_queue_equivalence_classes({}, queues, []):
        wishes = [
            {key: job[key] for key in ASKED} | {"utility_score": job["score"]}
            for job in jobs
            if job["queue"] in group["queues"]
        ]
        for jobid, nodes in daemons.system.find_job_location(wishes, []).items():
            daemons.queue_manager.run_jobs([{"jobid": int(jobid)}], nodes, None, None, 5)


def test_a_delegated_scheduler_heeds_needs_limits_reservations_and_schedctl(lab):
    lab.run("setres", "-n", "r", "-s", "now", "-d", "60", "node01")
    lab.run("cqadm", "--setq", "maxrunning=2", "default")
    with delegated(lab) as daemons:
        picky = lab.submit("sleep 600", where="name = node04")
        second, over_limit = lab.submit("sleep 600"), lab.submit()
        reserved = lab.submit("echo $COBALT_RESID", queue="R.r")
        lab.run("schedctl", "--stop")
        schedule(daemons)
        lab.run("schedctl", "--start")
        assert {job["state"] for job in lab.queue_manager.get_jobs([{"state": "*"}])} == {"queued"}
        schedule(daemons)
        assert lab.reach(picky, "running")["location"] == ["node04"]
        assert lab.reach(reserved)["location"] == ["node01"]
        assert (lab.work / f"{reserved}.output").read_text() == "1\n"
        assert lab.queue_manager.get_jobs([{"jobid": over_limit, "state": "maxrun_hold"}])
        assert not lab.system.get_resources([{"jobid": over_limit}])
        lab.queue_manager.del_jobs([{"jobid": picky}, {"jobid": second}])
    assert lab.reach(over_limit)["outcome"] == "completed"
    lab.run("releaseres", "r")


def test_a_start_that_is_refused_frees_its_nodes_and_does_not_end_the_pass(lab):
    lab.settle()
    with delegated(lab) as daemons:
        jobid = lab.submit()
        (nodes,) = daemons.system.find_job_location([{"jobid": jobid, "nodes": 2}], []).values()
        assert len(lab.system.get_resources([{"jobid": jobid}])) == 2
        assert daemons.queue_manager.run_jobs([{"jobid": jobid}], nodes) == []
        assert not lab.system.get_resources([{"jobid": jobid}])
    assert lab.reach(jobid)["outcome"] == "completed"


def test_a_delegated_scheduler_may_only_schedule(lab):
    with delegated(lab) as daemons:
        locator = daemons.proxy("service-location")
        locator.register("scheduler", "https://localhost:1")
        assert locator.locate("scheduler") == ""
        with pytest.raises(xmlrpc.client.Fault, match="may not call queue-manager's del_jobs"):
            daemons.queue_manager.del_jobs([{}])
        with pytest.raises(xmlrpc.client.Fault, match="not as in Cobalt"):
            daemons.system.find_job_location()
        with pytest.raises(xmlrpc.client.ProtocolError, match="401"):
            daemons.proxy("system", "wrong").ping()
        second = lab.run("cobaltlike", "delegate", "true", check=False)
        assert second.returncode == 1 and "already delegated" in second.stderr


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [(["sh", "-c", "exit 3"], 3, "sh has ended with status 3"), (["./no"], 1, "No such file")],
)
def test_ours_takes_over_from_a_program_that_fails(lab, words, status, complaint):
    done = lab.run("cobaltlike", "delegate", *words, check=False)
    assert done.returncode == status and complaint in done.stderr
    jobid = lab.submit()
    eventually(lambda: lab.job(jobid)["state"] == "done", LAPSE_S / 2)
