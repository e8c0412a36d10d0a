"""A head node, set up from a wheel as `cobaltlike setup` advises. No directive is overridden."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from admin.container import PYTHON, Container
from support.lab import eventually
from support.serial_over_lan import PASSWORD, bmc_options

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("systemd"), pytest.mark.timeout(600)]

UNITS = [f"cobaltlike-{name}" for name in ("forker", "system", "queue-manager", "scheduler")]
TARGET = "cobaltlike.target"
SETTINGS = "/etc/cobaltlike/cobaltlike.yaml"

# Stands in for ping, to try in the system daemon's sandbox what drivers and hooks do there.
PROBE = """#!/bin/sh
cd ~ || exit
env >env
getent passwd ann >getent 2>&1
ssh -o BatchMode=yes -p 9 127.0.0.1 true >ssh 2>&1
pm -h 127.0.0.1:9 -q >pm 2>&1
ipmitool -I lanplus -H 127.0.0.1 -p 9 -U u -P p -C 3 -N 1 -R 1 power status >ipmitool 2>&1
exec ping "$@"
"""
# A node's serial port, for a BMC to connect to.
SERIAL_PORT = """
import socket, time
server = socket.create_server(("127.0.0.1", 9700))
while True:
    try:
        with server.accept()[0] as bmc:
            while not bmc.sendall(b"login:\\r\\n"):
                time.sleep(0.2)
    except OSError:
        pass
"""
GET = """
import sys, urllib.request as r
print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())
"""
AS_ANN = ("setpriv", "--reuid=ann", "--regid=ann", "--init-groups", "env", "-C/home/ann")
GENERATE_CONFIG = """
from pathlib import Path
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
folder = Folder(Path("/srv/lab"))
folder.run.mkdir(parents=True)
generate_config(folder, LabOptions(2, 0.1, assignments=["system.agent=", "system.networks="]))
"""
STOCK = """
from pathlib import Path
from cobaltlike.client._connection import Connection
from cobaltlike.lab.layout import Folder
Connection("system").call("add_resources", [
    {"name": slot.name, "functional": True, "scheduled": True, "attributes": {
        "mac": slot.mac, "address": slot.address, "power": f"{slot.pdu}:{slot.outlet}"}}
    for slot in Folder(Path("/srv/lab")).read_wiring().slots()
])
Connection("queue-manager").call("add_queues", [{"name": "default", "state": "running"}])
"""


@pytest.fixture(scope="module")
def head(wheel, tmp_path_factory):
    head = Container(tmp_path_factory.mktemp("container"))
    try:
        head.boot()
        install(head, wheel)
        head.run("systemctl", "enable", "--now", TARGET)  # With the settings as shipped.
        assert {head.show(unit, "ActiveState") for unit in UNITS} == {"active"}, head.journal()
        wire_to_a_rack(head)
        yield head
    finally:
        head.close()


def install_package(head, wheel):
    head.run(PYTHON, "-m", "venv", "--without-pip", "/opt/venv")
    (packages,) = head.path("/opt/venv/lib").glob("python*/site-packages")
    (packages / "dependencies.pth").write_text("/opt/dependencies\n")
    shutil.copy(wheel, head.path("/tmp"))
    pip = ("python", "-m", "pip", "install", "--no-index", "--no-deps", "--ignore-installed")
    head.run(*pip, f"/tmp/{wheel.name}")


def install(head, wheel):
    install_package(head, wheel)
    advice = head.run("cobaltlike", "setup").stdout.partition("Next, as root:\n")[2]
    for step in advice.partition("  systemctl enable")[0].splitlines():
        head.run("env", "EDITOR=true", "sh", "-c", step)
    head.run("useradd", "--create-home", "ann")


def wire_to_a_rack(head):
    head.run("python", "-c", GENERATE_CONFIG)
    head.run("install", "-m600", "/srv/lab/pdu.community", "/etc/cobaltlike/secrets/pdu1")
    head.run("install", "-d", "-g", "cobaltlike", "-m", "775", "/srv/lab/tftpboot/pxelinux.cfg")
    head.path("/srv/probe").write_text(PROBE)
    head.path("/srv/probe").chmod(0o755)
    system = yaml.safe_load(head.path("/srv/lab/cobaltlike.yaml").read_text())["system"]
    system["boot"] = {"folder": "/srv/lab/tftpboot/pxelinux.cfg"}
    system["power"]["pdu1"] |= {"community_file": "credential:pdu1", "confirm_timeout": "60s"}
    # Loopback always answers ping, so each node is cycled after half of its boot_timeout.
    probe = {"driver": "ping", "program": "/srv/probe"}
    system["pools"] = {"default": {"probe": probe, "boot_timeout": "2s", "erase": "never"}}
    head.path(SETTINGS).write_text(yaml.dump({"account": "cobaltlike", "system": system}))
    head.run("rm", "-r", "/etc/cobaltlike/network")  # These settings have none.
    head.run("systemd-run", "/opt/venv/bin/python", "-m", "cobaltlike.lab.rack", "/srv/lab")
    eventually(head.path("/srv/lab/run/rack.pid").exists)
    head.run("systemctl", "restart", TARGET, *UNITS)
    head.run("python", "-c", STOCK)


class Job:
    """Runs `body` as ann, then waits until it is told to finish."""

    def __init__(self, head, body=":"):
        self._head = head
        script = "#!/bin/sh\necho >>$COBALT_JOBID.ran\n{}\necho >$COBALT_JOBID.waits\n"
        script += "until [ -e $COBALT_JOBID.go ]; do sleep 0.1; done; exit 7\n"
        head.path("/home/ann/job.sh").write_text(script.format(body))
        head.path("/home/ann/job.sh").chmod(0o755)
        self.id = int(head.run(*AS_ANN, "qsub", "-n1", "-t30", "./job.sh").stdout)
        eventually(lambda: self.file("waits").exists() and self._record()["state"] == "running")

    def file(self, suffix):
        return self._head.path(f"/home/ann/{self.id}.{suffix}")

    def finish(self):
        """It must have run once, and to its own end."""
        self.file("go").touch()
        eventually(lambda: self._record()["state"] == "done")
        assert (self._record()["exit_status"], self.file("ran").read_text()) == (7, "\n")

    def _record(self):
        return json.loads(self._head.run("cobaltlike", "history", self.id, "--json").stdout)


def pids(head):
    return [head.show(unit, "MainPID") for unit in UNITS]


@pytest.fixture
def settings(head):
    text = head.path(SETTINGS).read_text()
    yield head.path(SETTINGS)
    head.path(SETTINGS).write_text(text)
    head.run("systemctl", "reload", "cobaltlike-*")


def test_the_dashboard_runs_in_its_sandbox(head):
    eventually(lambda: head.show("cobaltlike-dashboard", "ActiveState") == "active")
    url = head.path("/run/cobaltlike/dashboard.url").read_text().strip()
    assert "export function patch" in head.run("python", "-c", GET, f"{url}dom.js").stdout
    ups = [f'up{{daemon="{unit.removeprefix("cobaltlike-")}"}} 1.0' for unit in UNITS]

    def sees_them_all():
        metrics = head.run("python", "-c", GET, f"{url}metrics").stdout
        return all(up in metrics for up in ups)

    eventually(sees_them_all)


def test_only_the_forker_is_root_and_only_system_of_these_has_the_secrets(head):
    users = [head.run("stat", "-c%U", f"/proc/{pid}").stdout.strip() for pid in pids(head)]
    assert users == ["root", "cobaltlike", "cobaltlike", "cobaltlike"]
    secrets = "/run/credentials/cobaltlike-system.service/secrets_pdu1", "/etc/cobaltlike/secrets"
    for unit, pid in list(zip(UNITS, pids(head), strict=True))[1:]:
        as_daemon = ("nsenter", "-m", "-t", pid, "setpriv", "--reuid=cobaltlike", "test", "-r")
        readable = [head.run(*as_daemon, path, check=False).returncode == 0 for path in secrets]
        assert readable == [unit == "cobaltlike-system", False]


def test_a_job_survives_a_restart_of_each_unit_and_of_the_target(head):
    job = Job(head)
    for unit in UNITS:
        before = head.show(unit, "MainPID")
        head.run("systemctl", "restart", unit)
        assert head.show(unit, "MainPID") not in (before, "0")
    before = pids(head)
    head.run("systemctl", "restart", TARGET)
    assert not {"0", *before} & {*pids(head)}
    head.run("systemctl", "stop", TARGET)
    eventually(lambda: {*pids(head)} == {"0"})
    head.run("systemctl", "start", TARGET)
    job.finish()


def test_a_job_has_no_sandbox_and_nothing_of_systemd(head):
    job = Job(head, "env; cat /proc/self/status; readlink /proc/self/ns/mnt")
    job.finish()
    output = job.file("output").read_text()
    assert "NoNewPrivs:\t0\nSeccomp:\t0\n" in output
    assert head.run("readlink", "/proc/1/ns/mnt").stdout in output
    assert not [word for word in ("NOTIFY_SOCKET", "WATCHDOG", "INVOCATION") if word in output]


def test_each_script_has_a_scope_with_the_limits_of_the_settings(head, settings):
    settings.write_text(f"{settings.read_text()}forker: {{script_memory: 1G, script_tasks: 99}}\n")
    head.run("systemctl", "reload", "cobaltlike-forker")
    jobs = [Job(head, "cat /proc/self/cgroup") for _ in range(2)]
    paths = [job.file("output").read_text().partition("0::")[2].strip() for job in jobs]
    first, second = (path.removeprefix("/cobalt_scripts.slice/") for path in paths)
    assert first != second
    assert [head.show(first, key) for key in ("MemoryMax", "TasksMax")] == [str(2**30), "99"]
    assert head.show("cobalt_scripts.slice", "MemorySwapMax") == "0"
    for unit in (first, "cobalt_scripts.slice"):  # A shutdown leaves the script to its shepherd.
        assert head.show(unit, "Conflicts") == ""
    head.run("systemctl", "stop", "cobaltlike*")
    head.run("systemctl", "start", TARGET, *UNITS)
    for job in jobs:
        job.finish()
    eventually(lambda: {head.show(one, "ActiveState") for one in (first, second)} == {"inactive"})


def test_the_system_daemons_commands_work_in_its_sandbox(head, program):
    for name in ("ping", "ssh", "pm", "ipmitool"):
        program(name)
    Job(head).finish()  # Its node was linked, and answered the real ping.
    said = {path.name: path.read_text() for path in head.path("/var/lib/cobaltlike/home").iterdir()}
    assert said["getent"].startswith("ann:")
    assert "Connection refused" in said["ssh"]
    assert "connect" in said["pm"]
    assert "Unable to establish IPMI" in said["ipmitool"]
    assert "USER=cobaltlike" in said["env"]
    assert not [word for word in ("NOTIFY", "WATCHDOG", "CREDENTIALS") if word in said["env"]]


def test_serial_over_lan_works_in_the_console_daemons_sandbox(head, program, settings):
    eventually(lambda: head.show("cobaltlike-console", "ActiveState") == "active")
    assert "0 consoles" in head.run("cobaltlike", "status", check=False).stdout
    (folder := head.path("/srv/bmc")).mkdir()
    options = [
        str(word).replace(str(folder), "/srv/bmc") for word in bmc_options(folder, 9623, 9700)
    ]
    head.run("systemd-run", "--unit=serial", "/opt/venv/bin/python", "-c", SERIAL_PORT)
    head.run("systemd-run", "--unit=bmc", program("ipmi_sim"), *options)
    head.path("/etc/cobaltlike/secrets/bmc").write_text(PASSWORD)
    bmc = "{driver: ipmi, user: tester, password_file: 'credential:bmc', timeout: 10}"
    settings.write_text(f"{settings.read_text()}console: {{servers: {{bmc: {bmc}}}}}\n")
    head.run("systemctl", "restart", "cobaltlike-console", "cobaltlike-dashboard")
    wiring = json.dumps({"attributes": {"console": "bmc:127.0.0.1:9623"}})
    head.run("cobaltlike", "call", "system", "set_attributes", '[{"name": "node01"}]', wiring)
    log = "cobaltlike", "console", "--log", "node01"
    eventually(lambda: "login:" in head.run(*log, check=False).stdout, 120)
    url = head.path("/run/cobaltlike/dashboard.url").read_text().strip() + "metrics"
    eventually(lambda: 'up{daemon="console"} 1.0' in head.run("python", "-c", GET, url).stdout)
    head.run("systemctl", "stop", "bmc", "serial")


def test_a_reload_of_the_target_reaches_every_daemon_and_spares_the_job(head, settings):
    def births():
        return {path.stat().st_mtime_ns for path in head.path("/run/cobaltlike").glob("*.sock")}

    job, before, sockets = Job(head), pids(head), births()
    settings.write_text(settings.read_text().replace("min_walltime: 0", "min_walltime: 2h"))
    head.run("systemctl", "reload", TARGET)
    assert not births() & sockets
    assert "120" in head.run(*AS_ANN, "qsub", "-n1", "-t30", "/bin/true", check=False).stderr
    assert pids(head) == before
    job.finish()


@pytest.mark.parametrize("unit", UNITS)
def test_a_reload_with_bad_settings_fails_and_leaves_the_daemon_running(head, settings, unit):
    before = pids(head)
    settings.write_text(settings.read_text() + "log_levl: debug\n")
    assert head.run("systemctl", "reload", unit, check=False).returncode != 0
    eventually(lambda: "unknown key 'log_levl'" in head.journal("-t", unit))
    assert (pids(head), head.show(unit, "ActiveState")) == (before, "active")


def test_a_new_secret_needs_a_restart_and_a_reload_says_so(head, settings):
    unit = "cobaltlike-system"
    head.run("cp", "/etc/cobaltlike/secrets/pdu1", "/etc/cobaltlike/secrets/new")
    settings.write_text(settings.read_text().replace("credential:pdu1", "credential:new"))
    assert head.run("systemctl", "reload", unit, check=False).returncode != 0
    eventually(lambda: "a reload brings no new credentials" in head.journal("-t", unit))
    head.run("systemctl", "restart", unit)
    head.run("systemctl", "reload", unit)


def test_frozen_daemons_are_restarted_by_the_watchdog_and_idle_ones_are_not(head):
    job = Job(head)
    for frozen in (UNITS[:2], UNITS[2:]):
        # The others have been up for longer than the watchdog's time when this is over.
        before = dict(zip(UNITS, pids(head), strict=True))
        head.run("sh", "-c", 'kill -STOP "$@"', "sh", *(before[unit] for unit in frozen))
        for unit in frozen:
            eventually(lambda u=unit, old=before[unit]: has_started_anew(head, u, old), 120)
            eventually(lambda u=unit: "Fatal Python error: Aborted" in head.journal("-t", u))
        assert all(head.show(unit, "MainPID") == before[unit] for unit in {*UNITS} - {*frozen})
    job.finish()


def has_started_anew(head, unit, old_pid):
    return head.show(unit, "MainPID") != old_pid and head.show(unit, "ActiveState") == "active"


def test_the_daemons_account_cannot_replace_what_the_forker_uses(head):
    state, run = Path("/var/lib/cobaltlike"), Path("/run/cobaltlike")
    as_account = ("setpriv", "--reuid=cobaltlike", "--regid=cobaltlike", "--init-groups")
    for path in (state / "spool", state / "forker.lock", run / "forker.pid", SETTINGS, state, run):
        moved = head.run(*as_account, "mv", path, f"{path}.old", check=False)
        assert "not permitted" in moved.stderr or "Permission denied" in moved.stderr
    for path in (state / "spool", state / "forker.lock", run / "forker.pid", SETTINGS):
        assert head.run(*as_account, "test", "-w", path, check=False).returncode == 1


def findings(head):
    found = json.loads(head.run("cobaltlike", "doctor", "--json", check=False).stdout)
    return [one for one in found if one["area"] != "trust"]  # This rack erases nothing.


def test_the_doctor_is_content(head):
    assert findings(head) == []
    assert head.run("cobaltlike", "doctor").stdout.endswith("no problems found\n")


def test_the_doctor_sees_a_boot_folder_that_the_sandbox_hides(head, settings):
    head.run("cp", "-a", "/srv/lab/tftpboot", "/home/tftpboot")
    settings.write_text(settings.read_text().replace("/srv/lab/tftpboot", "/home/tftpboot"))
    (finding,) = findings(head)
    assert "hidden or read-only" in finding["problem"]


def test_a_job_goes_on_through_a_backup_and_its_restoring(head):
    job = Job(head)
    head.run("cobaltlike", "backup", "/root/backup")
    head.run("systemctl", "stop", "cobaltlike*")
    assert f"Going on: {job.id}" in head.run("cobaltlike", "restore", "/root/backup").stdout
    head.run("systemctl", "start", TARGET)
    job.finish()
    head.run("cobaltlike", "doctor")


@pytest.mark.slow
def test_the_guides_step_for_login_nodes_lets_a_user_in_over_tls(head, pytestconfig):
    """Last, as it leaves the head on a network."""
    guide = (pytestconfig.rootpath / "docs/admin.rst").read_text()
    steps = guide.partition("6. Login nodes")[2].partition("::\n\n")[2].partition("\n\n")[0]
    *steps, doctor = steps.replace("head.example.org", "localhost").splitlines()
    assert head.show("cobaltlike-service-location", "ActiveState") == "inactive"
    head.run("bash", "-ec", "\n".join(steps))
    found = json.loads(head.run(*doctor.split(), "--json", check=False).stdout)
    assert [one for one in found if one["area"] in ("network", "daemons", "permissions")] == []
    remote = (*AS_ANN, "HOME=/home/ann", "COBALTLIKE_SERVER=https://localhost:8256")
    advice = head.run(*remote, "qstat", check=False).stderr.partition("run: ")[2].split()
    head.run(*remote, *advice)
    assert "default" in head.run(*remote, "qstat", "-Q").stdout
    head.run("cobaltlike", "token", "revoke", "--user", "ann")
    assert head.run(*remote, "qstat", check=False).stderr.split()[-len(advice) :] == advice
    head.run(*remote, *advice)
    head.run(*remote, "qstat")
