"""The real daemons and the real agent, on the simulated rack's disk files."""

import os
import socket
from contextlib import closing

import pytest
from support import tiny_images
from support.agent_lab import MIB, AgentLab
from support.lab import eventually

from cobaltlike.agent.connection import PinnedConnection
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.simulated_agent import DISK_SIZE
from cobaltlike.model.managed_images import damage_of

ANN, BOB = "daemon", "nobody"
MARK = b"a mark of ann's"
ERASE = ["on", "agent", "erase", "off"]
NO_STANDBY = "--set=system.pools.default.standby=0"

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def at_rest(lab, node="node01"):
    """After the erase that follows a job."""
    eventually(lambda: lab.story(node)[-4:] == ERASE)
    lab.settle()


def leave_marks(lab):
    with lab.disk("node01").open("r+b") as disk:
        for offset in (0, 5 * MIB + 7, DISK_SIZE // 3, DISK_SIZE - len(MARK)):
            os.pwrite(disk.fileno(), MARK, offset)
    assert lab.used_bytes("node01").count(MARK) == 4


@as_root
@pytest.mark.parametrize("rebuild", ["always", "user-change"])
def test_the_next_user_finds_nothing_after_either_kind_of_image(rebuild):
    with AgentLab(f"--rebuild={rebuild}", nodes=1) as lab:
        private = lab.add_image("anns", ANN)
        lab.add_image("bobs", BOB)
        for first, second, fault in [
            ("default", "bobs", "none"),
            ("anns", "default", "discard-ignored"),
        ]:
            lab.fault("node01", fault)
            for user, image in ((ANN, first), (BOB, second)):
                lab.reach(jobid := lab.submit_as(user, "sleep 100", kernel=image), "running")
                found = lab.used_bytes("node01")
                assert (MARK in found, private[:4096] in found) == (False, image == "anns")
                if user == ANN:
                    leave_marks(lab)
                lab.queue_manager.del_jobs([{"jobid": jobid}])
                lab.reach(jobid)


@as_root
def test_a_disk_that_is_missing_during_the_erase_is_erased_when_it_is_back():
    with AgentLab("--set=system.pools.default.retest_after=1", nodes=1) as lab:
        lab.reach(jobid := lab.submit_as(ANN, "sleep 100"), "running")
        leave_marks(lab)
        lab.fault("node01", "no-disk")
        lab.queue_manager.del_jobs([{"jobid": jobid}])
        eventually(lab.quarantined)
        lab.fault("node01", "none")
        lab.reach(lab.submit_as(BOB, "sleep 100"), "running")
        assert MARK not in lab.used_bytes("node01")


def test_a_raw_image_is_in_the_disk_file_until_its_job_has_ended(tmp_path, program):
    program("sfdisk")
    source = tiny_images.disk(tiny_images.root_folder(tmp_path / "root"), tmp_path / "raw")
    with AgentLab(NO_STANDBY, nodes=2) as lab:
        assert lab.run("cobaltlike", "images", "add", "raw", source).stdout == "raw@1\n"
        jobid = int(lab.run("qsub", "-n1", "-t5", "--image", "raw", "sleep", 100).stdout)
        lab.reach(jobid, "running")
        assert lab.story("node01") == ["on", "agent", "erase", "kexec"]
        with lab.disk("node01").open("rb") as disk:
            assert disk.read(17 * MIB)[MIB:] == source.read_bytes()[MIB : 17 * MIB]
        assert not lab.disk("node02").exists()
        lab.run("qdel", jobid)
        at_rest(lab)
        assert not lab.used_bytes("node01").strip(b"\0")
        status = lab.disk("node01").stat()
        assert (status.st_size, status.st_mode & 0o777) == (DISK_SIZE, 0o600)


def test_a_node_falls_back_to_a_reboot_and_its_link_returns_to_the_agent():
    with AgentLab(NO_STANDBY, nodes=1) as lab:
        lab.add_image("tiny")
        lab.reach(jobid := lab.submit(kernel="tiny", kerneloptions="lab.no_kexec"))
        assert lab.story("node01")[:4] == ["on", "agent", "erase", "disk"]
        assert "operation not permitted; trying a reboot instead" in lab.reasons(jobid)
        assert lab.job(jobid)["exit_status"] == 0
        lab.settle()
        assert not list(lab.folder.rglob("*.disk"))


def test_an_entry_image_is_built_between_two_erases():
    with AgentLab(nodes=1) as lab:
        assert lab.reach(lab.submit(kernel="experimental"))["exit_status"] == 0
        at_rest(lab)
        job = ["on", "build-experimental", "boot-experimental", "off"]
        assert lab.story("node01") == [*ERASE, *job, *ERASE]


def test_a_damaged_file_holds_its_job_and_a_small_disk_fails_it_and_no_node_is_blamed():
    with AgentLab(NO_STANDBY, nodes=1) as lab:
        lab.add_image("damaged")
        (stored,) = lab.folder.glob("state/images/damaged@1.*")
        stored.chmod(0o600)
        whole = stored.read_bytes()
        with stored.open("r+b") as file:
            os.pwrite(file.fileno(), b"rot", MIB)
        job = lab.reach(lab.submit(kernel="damaged"), "admin_hold")
        assert job["reason"] == damage_of("damaged@1")
        stored.write_bytes(whole)
        assert lab.reach(job["jobid"])["outcome"] == "completed"
        lab.add_image("sound")
        at_rest(lab)
        os.truncate(lab.disk("node01"), 4 * MIB)
        job = lab.reach(lab.submit(kernel="sound"))
        assert job["outcome"] == "failed"
        assert "node01 cannot write image sound@1: disk sda is too small" in job["reason"]
        assert lab.reach(lab.submit())["exit_status"] == 0
        assert (lab.quarantined(), lab.disk("node01").stat().st_size) == (set(), 4 * MIB)


@pytest.mark.real
def test_a_node_with_a_bad_disk_is_replaced_and_comes_back_when_repaired():
    causes = {"no-disk": "has no disk", "read-only": "read-only", "io-error": "input/output error"}
    with AgentLab(NO_STANDBY, "--set=system.pools.default.retest_after=1", nodes=5) as lab:
        lab.add_image("sound")
        for number, (ailment, cause) in enumerate(causes.items(), 1):
            lab.fault(node := f"node{number:02}", ailment)
            jobid = lab.submit(kernel="sound", attrs={"location": f"{node},node04,node05"})
            assert lab.reach(jobid)["exit_status"] == 0
            (line,) = [line for line in lab.reasons(jobid).splitlines() if "its place" in line]
            assert line.startswith(node) and cause in line.lower()
            assert lab.quarantined() == {node}
            lab.fault(node, "none")
            eventually(lambda: not lab.quarantined())


@pytest.mark.real
@pytest.mark.parametrize("victim", ["system", "image-store", "rack"])
def test_a_kill_in_each_step_costs_not_even_a_boot(victim):
    with AgentLab(nodes=1) as lab:
        data = lab.add_image("sound")
        lab.pause_at("erase")
        jobid = lab.submit("until [ -e go ]; do sleep 0.02; done", kernel="sound")
        eventually(lambda: lab.phases()["node01"] == "building" and "agent" in lab.story("node01"))
        lab.kill(victim)
        for step in ("erase", "write", "configure", "start"):
            lab.pause_at(step)
            lab.await_pause(step)
            lab.kill(victim)
        lab.pause_at(None)
        lab.reach(jobid, "running")
        lab.kill(victim)
        (slot,) = (wiring := Folder(lab.folder).read_wiring()).slots()
        eventually(lambda: answers(slot.address, wiring.port))
        assert data in lab.used_bytes("node01")
        story = lab.story("node01")
        assert [event for event in story if event != "erase"] == ["on", "agent", "kexec"]
        (lab.work / "go").touch()
        assert lab.reach(jobid)["exit_status"] == 0


def answers(*address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_a_node_that_loses_power_in_a_write_writes_no_more():
    with AgentLab("--rebuild=image-change", nodes=1) as lab:
        data = lab.add_image("sound")
        lab.pause_at("write")
        jobid = lab.submit(kernel="sound")
        lab.await_pause("write")
        lab.queue_manager.del_jobs([{"jobid": jobid}])
        eventually(lambda: lab.story("node01")[-1] == "off")
        # The kernel may list a thread for a moment after Python has joined it.
        eventually(lambda: len(os.listdir(f"/proc/{lab.pid('rack')}/task")) == 1)
        assert data not in lab.used_bytes("node01")


@as_root
def test_only_the_node_that_writes_a_private_image_may_fetch_it():
    with AgentLab(nodes=2) as lab:
        lab.add_image("anns", ANN)
        lab.add_image("bobs", BOB)
        lab.pause_at("write")
        jobids = [lab.submit_as(ANN, kernel="anns"), lab.submit_as(BOB, kernel="bobs")]
        lab.await_pause("write", agents=2)
        folder = Folder(lab.folder)
        wiring = folder.read_wiring()
        slots = {slot.name: slot for slot in wiring.slots()}
        anns, bobs = (slots[lab.job(jobid)["location"][0]] for jobid in jobids)
        pin = (folder.entries / "agent").read_text().partition("cobaltlike.pin=")[2].split()[0]

        tokens = {name: (folder.agent_tokens / name).read_text() for name in slots}

        def status(token_of, caller):
            token = tokens[token_of.name]
            server, path = f"{wiring.head}:{wiring.port + 8}", lab.images()["anns"]["digest"]
            with closing(PinnedConnection(server, pin, 60, caller.address)) as store:
                store.request("GET", f"/images/{path}", None, {"Authorization": f"Bearer {token}"})
                return store.getresponse().status

        assert [status(anns, anns), status(bobs, bobs), status(anns, bobs)] == [200, 403, 403]
        lab.pause_at(None)
        assert [lab.reach(jobid)["exit_status"] for jobid in jobids] == [0, 0]
        assert status(anns, anns) == 403


def test_inspection_reads_the_hardware_and_writes_nothing():
    with AgentLab(nodes=2) as lab:
        lab.disk("node01").parent.mkdir()
        lab.disk("node01").write_bytes(MARK * 1000)
        said = lab.run("cobaltlike", "nodes", "inspect", "node[01-02]").stdout
        assert "Simulated processor" in said and "node02" in said
        lab.settle()
        assert lab.story("node01") == ["on", "agent", "off"]
        assert lab.disk("node01").read_bytes() == MARK * 1000
        assert (
            lab.run("cobaltlike", "nodes", "allow-erase").stdout == "no node lacks this consent\n"
        )
