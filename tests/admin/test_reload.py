"""Readiness, the watchdog and reloading, without systemd."""

import os
import re
import signal
import socket
import subprocess

import pytest
import yaml
from support.lab import DAEMONS, PROGRAMS, eventually

ALL = ("forker", *DAEMONS)


def reload(lab, name):
    config = lab.folder / "cobaltlike.yaml"
    return lab.run("cobaltlike", "serve", name, "--reload", "--config", config, check=False)


@pytest.fixture
def edit(lab):
    text = (file := lab.folder / "cobaltlike.yaml").read_text()
    yield lambda old, new: file.write_text(text.replace(old, new, 1))
    file.write_text(text)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.real
def test_a_daemon_says_that_it_is_ready_alive_and_reloading(tmp_path, name):
    (config := tmp_path / "settings").write_text("run_dir: run\nstate_dir: state\n")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    config.write_text(config.read_text() + f"system: {{callback: {{port: {port}}}}}\n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(60)
        address = f"@{manager.getsockname()[1:].decode()}"
        env = os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}
        command = [PROGRAMS / "cobaltlike", "serve", name, "--config", config]
        with subprocess.Popen(command, env=env) as daemon:
            try:
                assert manager.recv(99) == b"READY=1"
                assert (tmp_path / f"run/{name}.sock").is_socket()
                assert [manager.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
                daemon.send_signal(signal.SIGHUP)
                eventually(lambda: manager.recv(99).startswith(b"RELOADING=1"))
                daemon.send_signal(signal.SIGHUP)  # Too early for a handler, and not fatal.
                assert manager.recv(99) == b"READY=1"
                assert manager.recv(99) == b"WATCHDOG=1"
            finally:
                daemon.kill()


@pytest.mark.real
def test_new_settings_hold_once_a_reload_returns_and_a_job_goes_on(make_lab):
    lab = make_lab()
    jobid = lab.submit("echo >>ran; until [ -e go ]; do sleep 0.05; done; exit 7")
    lab.reach(jobid, "running")
    pids = [*map(lab.pid, ALL)]
    file = lab.folder / "cobaltlike.yaml"
    file.write_text(file.read_text().replace("min_walltime: 0", "min_walltime: 2h"))
    assert [reload(lab, name).stderr for name in ALL] == [""] * 4
    assert "120" in lab.run("qsub", "-t5", "/bin/true", check=False).stderr
    (lab.work / "go").touch()
    assert (lab.reach(jobid)["exit_status"], (lab.work / "ran").read_text()) == (7, "\n")
    assert [*map(lab.pid, ALL)] == pids


@pytest.mark.parametrize("name", ALL)
def test_a_hangup_with_bad_settings_is_logged_and_changes_nothing(lab, edit, name):
    sock = lab.folder / f"run/{name}.sock"
    before = lab.pid(name), sock.stat().st_mtime_ns
    edit("run_dir", "run_dri")
    os.kill(lab.pid(name), signal.SIGHUP)
    log = lab.folder / f"log/{name}.log"
    eventually(lambda: re.search("not reloaded: .*'run_dri'", log.read_text()))
    assert lab.reach(lab.submit())["exit_status"] == 0
    assert (lab.pid(name), sock.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("apc-rpdu", "apc-rdpu", "is not a known model"),
        ("pdu.community", "nothing", "cannot read the file"),
        ("state_dir: state", "state_dir: other", "cannot change run_dir or state_dir"),
        ("run_dir: run", "run_dir: other", "cannot change run_dir or state_dir"),
        ("address: 127.", "address: 240.", "cannot listen on 240."),
    ],
)
def test_settings_that_would_stop_the_system_daemon_are_refused(lab, edit, old, new, complaint):
    edit(old, new)
    pid, done = lab.pid("system"), reload(lab, "system")
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr
    assert (lab.system.ping(1), lab.pid("system")) == ([1], pid)


def test_a_callback_port_that_another_program_has_is_refused(lab, edit):
    port = (lab.folder / "run/system.port").read_text().strip()
    with socket.create_server(("127.0.0.1", 0)) as other:
        edit("callback:\n    address: ", "callback:\n    address: 127.0.0.1 # ")
        file = lab.folder / "cobaltlike.yaml"
        taken = other.getsockname()[1]
        file.write_text(file.read_text().replace(f"port: {port}", f"port: {taken}", 1))
        assert "Address already in use" in reload(lab, "system").stderr


@pytest.mark.real
def test_a_command_that_is_under_way_is_ended_and_its_step_repeated(make_lab, tmp_path):
    (probe := tmp_path / "probe").write_text(
        f"#!/bin/sh\ncd {tmp_path}\n[ -e pid ] && exit\necho $$ >new; mv new pid; exec sleep 100\n"
    )
    probe.chmod(0o755)
    lab = make_lab(f"--set=system.pools.default.probe={{driver: ping, program: {probe}}}")
    jobid = lab.submit()
    eventually((tmp_path / "pid").exists)
    assert reload(lab, "system").returncode == 0
    assert not os.path.exists(f"/proc/{int((tmp_path / 'pid').read_text())}")
    assert lab.reach(jobid)["exit_status"] == 0


@pytest.mark.real
def test_a_pool_that_has_nodes_is_renamed_only_by_moving_them(make_lab):
    lab = make_lab(nodes=1)
    file = lab.folder / "cobaltlike.yaml"
    settings = yaml.safe_load(file.read_text())
    default = settings["system"]["pools"]["default"]

    def define(*names):
        never = dict.fromkeys(names, default | {"rebuild": "never"})
        settings["system"]["pools"] = {"default": default, **never}
        file.write_text(yaml.safe_dump(settings))

    define("keep")
    assert reload(lab, "system").stderr == ""
    lab.run("radm", "--setattr", "pool:keep", "node01")
    define("kept")
    for command in (["serve", "system", "--check"], ["serve", "system", "--reload"], ["doctor"]):
        done = lab.run("cobaltlike", *command, "--config", file, check=False)
        assert done.returncode == 1
        assert "no pool 'keep', which is the pool of node01" in done.stdout + done.stderr

    define("keep", "kept")
    assert reload(lab, "system").stderr == ""
    lab.run("radm", "--setattr", "pool:kept", "node01")
    define("kept")
    assert reload(lab, "system").stderr == ""
    assert lab.reach(lab.submit())["exit_status"] == 0
    assert "build-default" not in lab.story("node01")
