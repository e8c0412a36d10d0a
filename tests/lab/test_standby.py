"""Standby and write-ahead, with the real daemons and the real agent on disk files."""

import os

import pytest
from support.agent_lab import AgentLab
from support.lab import eventually

ANN, BOB = "daemon", "nobody"

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def await_image_ahead(lab):
    wanted = {"name": "node01", "phase": "standby", "reason": "*"}

    def is_written():
        return any("written ahead" in n["reason"] for n in lab.system.get_resources([wanted]))

    eventually(is_written)


def start(lab, user, image):
    """The job, and what its node went through while it waited."""
    before = len(lab.story("node01"))
    lab.reach(jobid := lab.submit_as(user, "sleep 100", kernel=image), "running")
    return jobid, lab.story("node01")[before:]


def end(lab, jobid):
    lab.queue_manager.del_jobs([{"jobid": jobid}])
    lab.reach(jobid)


def test_no_firmware_in_the_wait_and_no_private_guess_on_the_next_users_disk():
    with AgentLab(nodes=1) as lab:
        private, own = lab.add_image("anns", ANN)[:4096], lab.add_image("bobs", BOB)[:4096]
        end(lab, start(lab, ANN, "anns")[0])
        await_image_ahead(lab)
        jobid, story = start(lab, ANN, "anns")
        assert (story, private in lab.used_bytes("node01")) == (["kexec"], True)
        end(lab, jobid)
        await_image_ahead(lab)
        assert private in lab.used_bytes("node01")
        assert "anns" not in lab.run("nodelist", "--json").stdout
        _, story = start(lab, BOB, "bobs")
        found = lab.used_bytes("node01")
        assert (story, private in found, own in found) == (["erase", "kexec"], False, True)


@pytest.mark.slow
@pytest.mark.parametrize("withdrawal", [(), ("share", "anns", "--all", "--revoke"), ("rm", "anns")])
def test_a_public_guess_is_erased_only_once_it_has_been_withdrawn(withdrawal):
    with AgentLab(nodes=1) as lab:
        tail = lab.add_image("anns", ANN)[-4096:]
        lab.add_image("bobs", BOB, size=4096)
        lab.run("cobaltlike", "images", "share", "anns", "--all")
        end(lab, start(lab, ANN, "anns")[0])
        await_image_ahead(lab)
        if withdrawal:
            lab.run("cobaltlike", "images", *withdrawal)
        _, story = start(lab, BOB, "bobs")
        expected = (["erase", "kexec"], False) if withdrawal else (["kexec"], True)
        assert (story, tail in lab.used_bytes("node01")) == expected
