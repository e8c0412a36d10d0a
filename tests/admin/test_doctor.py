"""`cobaltlike doctor`, on real labs with one thing wrong."""

import json
import os
import socketserver
import subprocess
import threading
from contextlib import closing
from functools import partial

import pytest
from support.lab import PROGRAMS, Lab

from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor.entries import files_named
from cobaltlike.admin.doctor.nodes import _check_queues
from cobaltlike.admin.doctor.permissions import check_secret
from cobaltlike.config.secrets import Secret
from cobaltlike.config.settings import Settings
from cobaltlike.model.jobs import Queue, QueueState
from cobaltlike.model.nodes import Node
from cobaltlike.model.reservations import Booking

ENTRIES = "tftpboot/pxelinux.cfg"
#: The tests' labs have no network, and so no agent.
NO_ERASE = "--set=system.pools.default.erase=never"


@pytest.fixture
def make_lab(make_lab):
    return partial(make_lab, NO_ERASE)


@pytest.fixture(scope="module")
def lab():
    with closing(Lab(NO_ERASE)) as lab:
        lab.start()
        yield lab


def findings(config):
    command = [PROGRAMS / "cobaltlike", "doctor", "--json", "--config", config]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == ""
    found = [one for one in json.loads(done.stdout) if one["area"] != "trust"]
    assert done.returncode == bool(found)
    return found


def examine(lab):
    return findings(lab.folder / "cobaltlike.yaml")


def problems(lab):
    return "\n".join(finding["problem"] for finding in examine(lab))


def sh(command, folder):
    subprocess.run(command, shell=True, cwd=folder, check=True, umask=0o022)


def test_a_fresh_lab_is_in_order_and_nothing_is_switched(make_lab):
    lab = make_lab()
    done = lab.run("cobaltlike", "doctor", "--config", lab.folder / "cobaltlike.yaml")
    *warnings, verdict = done.stdout.splitlines()[::2]
    assert verdict == "no problems found"
    assert all(line.startswith("trust: warning: ") for line in warnings)
    assert "forker.allow_root is true" in warnings[0]
    assert (lab.folder / "rack.log").read_text() == ""


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("chmod 644 pdu.community", "every user can get at the secret"),
        ("chmod 644 state/system.db", "others can get at"),
        ("chmod 777 run", "every user can write to"),
        ("chmod 700 state", "users cannot enter"),
        (f"chmod 757 {ENTRIES}", "every user can write to"),
        (f"chmod 600 {ENTRIES}/boot-default", "a TFTP server cannot read"),
        ("chmod 700 tftpboot", "a TFTP server cannot enter"),
        (f"ln -s boot-gone {ENTRIES}/01-aa", "points to boot-gone, which does not exist"),
        (f"touch {ENTRIES}/build-half", "has build-half, but no boot-half"),
        (f"touch {ENTRIES}/boot-half", "has boot-half, but no build-half"),
    ],
)
@pytest.mark.real
def test_the_command_that_a_finding_gives_mends_it(lab, damage, problem):
    sh(damage, lab.folder)
    (finding,) = examine(lab)
    sh(finding["remedy"].rpartition("or: ")[2], lab.folder)
    assert problem in finding["problem"]
    assert examine(lab) == []


def test_kernels_and_initrds_must_be_there_and_readable(make_lab):
    lab = make_lab()
    (lab.folder / ENTRIES / "boot-default").write_text("KERNEL k\nAPPEND initrd=a,b quiet\n")
    sh("touch a b; chmod 600 b", lab.folder / "tftpboot")
    root = lab.folder / "tftpboot"
    assert problems(lab).splitlines() == [
        f"{root}/pxelinux.cfg/boot-default names {root}/k, which is missing",
        f"a TFTP server cannot read {root}/b",
    ]


@pytest.mark.parametrize(
    ("loader", "text", "files"),
    [
        ("pxelinux", "label a\r\n linux /k\r\n initrd a,b\r\n# kernel old\r\n", "k a b"),
        ("pxelinux", "COM32 chain.c32\nAPPEND hd0\nLOCALBOOT 0", "chain.c32"),
        ("pxelinux", "KERNEL http://head/k\nTEXT HELP\nLinux for all\nENDTEXT\n", ""),
        ("grub", "menuentry a {\n linuxefi '/k' a-b c\n initrd /u /i\n}\nlinux $x/k", "k u i"),
        ("ipxe", "#!ipxe\nkernel --name n k initrd=i\ninitrd /i name\nboot", "entries/k i"),
        ("ipxe", "kernel ${base}/k", ""),
        ("pxelinux", "KERNEL k\nAPPEND lab.build=default", "k"),
    ],
)
def test_the_files_of_each_loaders_entries_are_found(tmp_path, loader, text, files):
    (entry := tmp_path / "entries/boot-x").parent.mkdir()
    entry.write_text(text)
    assert files_named(entry, loader) == [tmp_path / name for name in files.split()]


def test_queues_of_leases_and_reservations_need_no_nodes_of_their_own():
    booking = Booking("class", 0, 0, 9, queue="teaching")
    node = Node("n1", booking=booking)
    far = {"provider": "oar", "maxleased": 1}
    queues = [
        *(Queue(name, QueueState.RUNNING) for name in ("R.later", "teaching")),
        Queue("leased", QueueState.RUNNING, **far),
        Queue("overflowing", QueueState.RUNNING, overflow_s=60, **far),
    ]
    found = [one.problem for one in _check_queues(queues, [node])]
    assert found == ["no node serves the queue overflowing"]


def test_nodes_and_queues_that_could_take_no_job_are_named(make_lab):
    lab = make_lab()
    lab.system.add_resources([{"name": "bare", "attributes": {"address": "192.0.2.7"}}])
    lab.queue_manager.add_queues([{"name": "empty", "state": "running"}])
    lab.scheduler.disable()
    assert [line.partition(" 127.")[0] for line in problems(lab).splitlines()] == [
        "scheduling is disabled, so no job starts",
        "bare cannot reach",
        "no 'mac' attribute on bare",
        "no 'power' attribute on bare",
        "no node serves the queue empty",
    ]
    lab.queue_manager.set_queues([{"name": "*"}], {"state": "stopped"})
    lab.system.nodes_down([*lab.phases()])
    assert {"no queue starts jobs", "no node is in service"} < {*problems(lab).splitlines()}


def test_a_prologue_that_cannot_be_run_is_found(make_lab):
    lab = make_lab(
        "--set=system.pools.default.prologue=/bin/true -x", "--set=system.hooks.release=true"
    )
    assert problems(lab) == "system.pools.default.prologue: the daemon cannot run /bin/true -x"


def test_a_fallback_outlet_that_does_not_exist_is_found(make_lab):
    lab = make_lab()
    lab.system.set_attributes([{"name": "node01"}], {"attributes": {"power": "pdu1:1,pdu1:99"}})
    (finding,) = examine(lab)
    assert finding["problem"].startswith("pdu1, for node01: ")


def test_a_forker_that_takes_calls_and_does_not_answer_is_found(tmp_path):
    (tmp_path / "settings").write_text("run_dir: .\nstate_dir: state\n")

    class HangUp(socketserver.BaseRequestHandler):
        pass

    with socketserver.UnixStreamServer(str(tmp_path / "forker.sock"), HangUp) as forker:
        threading.Thread(target=forker.serve_forever, daemon=True).start()
        found = findings(tmp_path / "settings")
        forker.shutdown()
    assert "forker does not answer" in str(found)


def test_with_everything_down_the_books_are_still_read_and_a_dead_pdu_is_one_finding(make_lab):
    lab = make_lab()
    lab.stop()
    file = lab.folder / "cobaltlike.yaml"
    file.write_text(file.read_text().replace("driver: snmp", "driver: snmp\n      timeout: 0.1s"))
    found = examine(lab)
    assert [finding["area"] for finding in found] == ["daemons"] * 5 + ["power"]
    assert found[-1]["problem"].startswith("pdu1, for node[01-04]: ")
    for path in lab.folder.glob("state/system.db*"):
        path.write_bytes(b"junk" * 1024)
    assert "system.db is damaged" in problems(lab)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "No such file"),
        ("log_levl: info", "line 1: unknown key 'log_levl'"),
        ("account: nemo", "there is no user 'nemo'"),
        ("system: {power: {p: {driver: smnp}}}", "did you mean 'snmp'"),
        ("system: {callback: {address: 240.0.0.1}}", "cannot listen on 240.0.0.1"),
        ("system: {boot: {folder: gone}}", "there is no boot folder"),
        ("system: {boot: {folder: .}}", "there is no system.agent"),
    ],
)
@pytest.mark.real
def test_a_mistake_in_the_settings_is_a_finding(tmp_path, text, problem):
    if text:
        (tmp_path / "settings").write_text(f"{text}\nrun_dir: run\nstate_dir: state\n")
    assert problem in str(findings(tmp_path / "settings"))
    assert len([*tmp_path.iterdir()]) == bool(text)


def test_rights_are_judged_for_the_daemons_account_and_not_for_root(open_folder):
    pdu = "{driver: snmp, model: apc-rpdu, address: 127.0.0.1, community_file: secret}"
    (config := open_folder / "settings").write_text(
        "account: daemon\nrun_dir: run\nstate_dir: state\n"
        f"system: {{boot: {{folder: boot}}, power: {{p: {pdu}}}}}"
    )
    sh("mkdir run state boot; echo x >secret; touch state/system.lock", open_folder)
    sh("chmod 600 secret; chown daemon state settings", open_folder)
    found = [each for each in findings(config) if str(open_folder) in each["problem"]]
    assert [each["problem"].replace(f"{open_folder}{os.sep}", "") for each in found] == [
        "daemon cannot read the secret in secret",
        "daemon cannot write to run",
        "the forker refuses state: state belongs to uid 1",
        "state/system.lock does not belong to daemon",
        "the forker, which is root, relies on settings, but settings belongs to uid 1",
        "daemon cannot write to boot",
        "boot is empty, so it is taken for a file system that is not mounted",
    ]
    for index in (1, 2, 3, 5):
        sh(found[index]["remedy"], open_folder)
    assert [each for each in findings(config) if each in found] == [found[i] for i in (0, 4, 6)]


def test_a_secret_that_has_changed_since_the_daemon_got_it_is_found(tmp_path):
    (original := tmp_path / "secrets/bmc").parent.mkdir()
    original.write_text("new\n")
    secret, account = Secret("credential:bmc", tmp_path), Account.of(Settings())
    restart = "systemctl try-restart cobaltlike-system cobaltlike-console"
    for held, remedies in (("old\n", [restart]), ("new\n", [])):
        (tmp_path / "secrets_bmc").write_text(held)
        assert [one.remedy for one in check_secret(secret, account, tmp_path)] == remedies
