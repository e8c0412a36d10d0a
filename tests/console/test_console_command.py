"""The commands in a simulated lab, through terminals, as different users."""

import json
import os
import signal

import pytest
from support.consoles import Terminal
from support.lab import PROGRAMS, Lab, eventually
from support.namespace import Namespace

ANN, BOB, GUEST = "daemon", "nobody", "bin"

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users"),
]


@pytest.fixture(scope="module")
def lab():
    lab = Lab(nodes=1, boot_seconds=0.3, tls=True, console=True)
    lab.work.chmod(0o1777)
    lab.users = Namespace(own_pids=False)  # In which they can reach our Python.
    try:
        lab.start()
        yield lab
    finally:
        lab.users.close()
        lab.close()


def await_console(lab):
    """The daemon learns of the nodes from the feed, a moment after it or `system` has started."""
    eventually(lambda: any(one["connected"] for one in lab.proxy("console").get_consoles()))


@pytest.fixture(autouse=True)
def connected(lab):
    await_console(lab)


def argv(lab, user, *words):
    return [*lab.users.enter(user, lab.work), PROGRAMS / "cobaltlike", *map(str, words)]


def say(lab, user, *words):
    done = lab.run("/usr/bin/env", *argv(lab, user, *words), check=False)
    return done.stdout + done.stderr


def attach(lab, user, *options):
    return Terminal(argv(lab, user, "console", *options, "node01"), lab.env)


def run(lab, user, **fields):
    lab.reach(jobid := lab.submit("sleep 1000", user=user, **fields), "running")
    eventually(lambda: f"job {jobid} of" in lab.proxy("console").get_console_log("node01"))
    return jobid


def end(lab, jobid):
    lab.queue_manager.del_jobs([{"jobid": jobid}])
    lab.reach(jobid)


def test_an_owner_and_a_guest_share_a_console_that_the_next_user_cannot_read(lab):
    first = run(lab, ANN)
    lab.system.invite_to_job(first, [GUEST])
    assert "no job of yours has node01" in say(lab, BOB, "console", "node01")
    with attach(lab, ANN) as owner:
        owner.expect("attached to node01")
        owner.type("a secret\r")
        owner.expect("node01 heard: a secret")
        with attach(lab, GUEST) as guest:
            guest.expect(f"{ANN} is typing")
            guest.expect("heard: a secret")
            guest.type("unheard\r")
            guest.expect("you are only watching")
            guest.type("\x1dtmine\x1b]0;title\x07\r")
            owner.expect("heard: mine\r\n")
            guest.type("\x1d.")
            assert guest.ends() == 0
        end(lab, first)
        assert (owner.ends(), owner.shows("node01 was released")) == (1, True)
        assert not (owner.shows("unheard") or owner.shows("title"))
    assert "heard: a secret" in say(lab, ANN, "console", "--log", "--job", first, "node01")
    second = run(lab, BOB)
    assert "that you may read" in say(lab, BOB, "console", "--log", "--job", first, "node01")
    with attach(lab, BOB) as next_user:
        next_user.expect("attached to node01")
        next_user.type("hello\r")
        next_user.expect("heard: hello")
        next_user.process.send_signal(signal.SIGTERM)
        assert (next_user.ends(), next_user.shows("secret")) == (143, False)
    end(lab, second)


def test_a_terminal_over_tls_outlasts_a_killed_daemon(lab):
    jobid = run(lab, ANN)
    home = lab.env | {"XDG_CONFIG_HOME": str(lab.root / "config")}
    saved = json.loads(lab.run("cobaltlike", "token", "new", "--save", "--json", env=home).stdout)
    remote = home | {"COBALTLIKE_SERVER": saved["server"]}
    with Terminal([PROGRAMS / "cobaltlike", "console", "node01"], remote) as terminal:
        terminal.expect("attached to node01")
        terminal.type("before\r")
        terminal.expect("heard: before")
        eventually(lambda: "heard: before" in lab.proxy("console").get_console_log("node01", jobid))
        lab.kill("console")
        terminal.expect("attached again")

        def is_heard():
            terminal.type("\rafter\r")
            return "heard: after" in lab.proxy("console").get_console_log("node01", jobid)

        eventually(is_heard)
        terminal.expect("heard: after")
        terminal.type("\x1dq")
        assert terminal.ends() == 0
    assert "heard: before" in say(lab, ANN, "console", "--log", "node01")
    assert "1 console (1 connected)" in lab.run("cobaltlike", "status", env=remote).stdout
    end(lab, jobid)


def test_a_panic_is_in_the_log_and_the_history_of_its_job_alone(lab):
    lab.run(
        "cobaltlike", "serve", "console", "--reload", "--config", lab.folder / "cobaltlike.yaml"
    )
    await_console(lab)
    jobid = run(lab, ANN, kerneloptions="lab.panic", attrs={"on_boot_failure": "keep"})
    # On a busy host, the first panic may have come before the job's part began.
    lab.system.set_job_power(jobid, ["node01"], "cycle")
    log = lab.work / f"{jobid}.cobaltlog"
    eventually(lambda: log.exists() and "Kernel panic - not syncing" in log.read_text())
    end(lab, jobid)
    assert "\n    Kernel panic - not syncing" in say(lab, ANN, "history", jobid)
    others = say(lab, BOB, "history", jobid)
    assert (f"{jobid} of {ANN}" in others, "not syncing" in others) == (True, False)
    settings = "--config", lab.folder / "cobaltlike.yaml"
    lab.run("cobaltlike", "backup", *settings, "backup")
    lab.stop()
    for path in lab.folder.glob("state/console.db*"):
        path.unlink()
    lab.run("cobaltlike", "restore", *settings, "backup")
    lab.start()
    assert "\n    Kernel panic - not syncing" in say(lab, ANN, "history", jobid)


def test_the_doctor_and_the_status_name_a_console_that_is_set_up_wrongly(lab):
    def wire(console):
        lab.system.set_attributes([{"name": "node01"}], {"attributes": {"console": console}})

    wire("rck")
    eventually(lambda: any("rck" in one["problem"] for one in lab.proxy("console").get_consoles()))
    doctor = say(lab, None, "doctor", "--config", lab.folder / "cobaltlike.yaml")
    assert "consoles: warning: node01: the settings have no console server 'rck'" in doctor
    assert "no console on node01" in say(lab, ANN, "status")
    wire("rack")
    await_console(lab)
