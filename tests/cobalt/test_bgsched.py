"""Cobalt's own bgsched schedules a lab, while an ordinary user runs Cobalt's own clients.

COBALTLIKE_TEST_COBALT names a checkout of Cobalt 1.0.33, and COBALTLIKE_TEST_PYTHON2 a Python 2.7.
Every user must be able to read both. bgsched listens on every interface, so it gets a namespace.
"""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.lab import DAEMONS, PROGRAMS, Lab, eventually
from support.namespace import Namespace

SOURCE = os.environ.get("COBALTLIKE_TEST_COBALT")
PYTHON = os.environ.get("COBALTLIKE_TEST_PYTHON2")
USER = "daemon"
DURATION_S = 300

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (SOURCE and PYTHON), reason="needs COBALTLIKE_TEST_COBALT and COBALTLIKE_TEST_PYTHON2"
    ),
]


class Site:
    """A lab, Cobalt's programs with a site's cobalt.conf, and a user who has a token."""

    def __init__(self, lab, namespace):
        self.lab, self.namespace, self.home = lab, namespace, lab.root / "home"
        self.home.mkdir()
        shutil.chown(self.home, USER)
        (lab.root / "Cobalt").symlink_to(f"{SOURCE}/src/lib")
        (config := lab.root / "cobalt.conf").write_text("[cqm]\n[logger]\nto_syslog=false\n")
        self.env = lab.env | {"PYTHONPATH": str(lab.root), "PYTHONDONTWRITEBYTECODE": "1"}
        self.env |= {"COBALT_CONFIG_FILES": str(config), "XDG_CONFIG_HOME": str(self.home)}
        self.as_user(PROGRAMS / "cobaltlike", "token", "new", "--save")

    def as_user(self, *command):
        files = f"{self.env['COBALT_CONFIG_FILES']}:{self.home}/cobaltlike/cobalt.conf"
        done = subprocess.run(
            [*self.namespace.enter(USER, self.home), *map(str, command)],
            env=self.env | {"COBALT_CONFIG_FILES": files},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def original(self, name, *arguments):
        (program,) = Path(SOURCE, "src/clients").rglob(f"{name}.py")
        return self.as_user(PYTHON, program, *arguments)

    def submit(self, *flags):
        return int(self.original("qsub", "-t", "5", *flags, "--mode", "script", "/bin/true"))

    def check_listings(self, held):
        assert str(held) in self.original("qstat")
        for run in (self.original, lambda name: self.as_user(PROGRAMS / name)):
            assert re.search(r"mine +R\.mine", run("showres"))
            assert re.search(r"node01 +default:R\.mine", run("nodelist"))


@pytest.fixture
def site():
    namespace = Namespace()
    lab = Lab(tls=True, beside=SimpleNamespace(namespace=namespace, user=None, env={}))
    try:
        lab.start()
        yield Site(lab, namespace)
    finally:
        try:
            lab.close()
        finally:
            namespace.close()


@pytest.mark.timeout(900)
def test_bgsched_schedules_for_five_minutes_and_through_a_restart(site):
    lab, log = site.lab, site.lab.root / "bgsched.log"
    lab.run("setres", "-n", "mine", "-s", "now", "-d", "60", "-u", USER, "node01")
    held = site.submit("-n", "1", "-h")
    command = [PROGRAMS / "cobaltlike", "delegate", PYTHON, f"{SOURCE}/src/components/bgsched.py"]
    with log.open("w") as output:
        announced = ["sh", "-c", 'echo $$; exec "$@" >&2', "sh", *command]
        delegate = site.namespace.start(
            *announced, env=site.env, stdout=subprocess.PIPE, stderr=output
        )
    pid = site.namespace.outer_pid(int(delegate.stdout.readline()))
    eventually(lambda: "serving scheduler" in log.read_text())
    began, jobs, has_restarted = time.monotonic(), [], False
    while time.monotonic() - began < DURATION_S:
        wide, reserved = site.submit("-n", "3"), site.submit("-n", "1", "-q", "R.mine")
        jobs += [wide, reserved]
        if not has_restarted and time.monotonic() - began > DURATION_S / 3:
            lab.stop()
            time.sleep(15)  # So that a pass of bgsched finds no daemon.
            lab.start()
            for name in DAEMONS:
                lab.kill(name)
            has_restarted = True
        for jobid in (wide, reserved):
            eventually(lambda jobid=jobid: lab.job(jobid)["state"] == "done", 120)
        assert lab.job(wide)["location"] == ["node02", "node03", "node04"]
        assert lab.job(reserved)["location"] == ["node01"]
        site.check_listings(held)
    assert has_restarted and {lab.job(jobid)["outcome"] for jobid in jobs} == {"completed"}
    assert set(re.findall(r"trying to start job (\d+)", log.read_text())) == set(map(str, jobs))
    assert "started job" not in (lab.folder / "log/scheduler.log").read_text()
    print(f"bgsched started {len(jobs)} jobs in {time.monotonic() - began:.0f} s")

    os.kill(pid, signal.SIGTERM)
    delegate.communicate(timeout=60)
    assert delegate.returncode == 0
    site.original("qrls", held)
    assert lab.reach(held)["outcome"] == "completed"
    assert f"started job {held}" in (lab.folder / "log/scheduler.log").read_text()


def test_cobalts_qsub_prints_the_id_alone_and_its_cqadm_preempts(site):
    lab = site.lab
    assert site.submit("-n", "1", "--dependencies", "77") == 1000
    assert lab.job(1000)["state"] == "dep_fail"
    flags = "-n", "1", "-t", "5", "--mode", "script", "--preemptable"
    jobid = int(site.original("qsub", *flags, "/bin/sleep", "100"))
    lab.reach(jobid, "running")
    env = site.env | {"XDG_CONFIG_HOME": str(lab.work)}
    lab.run("cobaltlike", "token", "new", "--save", env=env)
    env["COBALT_CONFIG_FILES"] += f":{lab.work}/cobaltlike/cobalt.conf"
    (cqadm,) = Path(SOURCE, "src/clients").rglob("cqadm.py")
    lab.run(PYTHON, cqadm, "--preempt", jobid, env=env)
    spec = {"jobid": jobid, "preemptions": 1, "state": "running"}
    eventually(lambda: lab.queue_manager.get_jobs([spec]))
