"""What a shutdown or a loss of the head does to the tasks that run on it."""

import os
import signal
from contextlib import suppress

import pytest
from support.lab import eventually, is_alive
from support.sshd import needs_root

PLACEHOLDER = {"argv": ["sh", "-c", "echo $PPID $$; exec sleep 1000"], "resumable": True}
SHUT_DOWN = (255, "head", "the head node was shut down while the script ran")
#: Runs a command where systemd has begun to shut down. Its first word is a folder for that.
STOPPING = """
mount -t tmpfs none /run && touch /run/nologin && mkdir "$0" || exit
printf '#!/bin/sh\\necho stopping\\n' >"$0/systemctl" && chmod +x "$0/systemctl"
PATH=$0:$PATH exec "$@"
"""


def pids(forker):
    """Of the script that has printed them last, after its parent's."""
    return [int(word) for word in forker.read("stdout").split()[-2:]]


def family(forker):
    """The shepherd, the starter and the script."""
    starter, script = pids(forker)
    return [forker.shepherd_of(starter), starter, script]


def signal_each(victims, number):
    for pid in victims:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@pytest.mark.parametrize("order", [1, -1], ids=["shepherd first", "script first"])
def test_a_script_that_a_shutdown_ends_did_not_end_by_itself(forker, order):
    forker.run("echo $PPID $$; exec sleep 1000")
    signal_each(family(forker)[::order], signal.SIGTERM)
    assert forker.ending() == SHUT_DOWN
    assert len(forker.read("log").splitlines()) == 1


def test_nor_did_one_that_answers_it_with_status_0(forker):
    forker.run("trap 'exit 0' TERM; echo $PPID $$; while :; do sleep 1; done")
    signal_each(family(forker), signal.SIGTERM)
    assert forker.ending() == SHUT_DOWN


@needs_root
@pytest.mark.parametrize(("status", "cause"), [(0, None), (1, "head")])
def test_a_failure_while_systemd_stops_the_services_is_the_heads(forker, tmp_path, status, cause):
    forker.kill()
    forker.start(within=["unshare", "--mount", "sh", "-c", STOPPING, tmp_path / "bin"])
    forker.run(f"exit {status}")
    assert forker.result()["cause"] == cause


def test_a_script_on_a_head_that_lost_power_has_the_cause_head(forker):
    forker.run("echo $PPID $$; exec sleep 1000")
    pids(forker)
    forker.reboot()
    assert forker.ending() == (255, "head", "the head node was restarted while the script ran")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("order", [1, -1], ids=["shepherd first", "script first"])
def test_a_placeholder_goes_on_after_a_shutdown(forker, number, order):
    forker.run("", **PLACEHOLDER)
    old, started = pids(forker), forker.report()["started"]
    signal_each(old[::order], number)
    eventually(lambda: forker.report()["is_interrupted"])
    eventually(lambda: not any(map(is_alive, old)))
    forker.run("", **PLACEHOLDER)
    eventually(lambda: pids(forker)[0] != old[0])
    forker.ask("signal", "t", signal.SIGTERM, "deleted")
    assert forker.ending() == (143, None, "deleted; the script was killed by SIGTERM")
    assert (forker.result()["started"], forker.read("log").count("starting")) == (started, 1)


def test_the_time_that_the_head_was_away_counts_against_a_placeholder(forker):
    forker.run("", **PLACEHOLDER)
    pids(forker)
    forker.reboot(away_s=1000)
    forker.run("", **PLACEHOLDER)
    assert forker.ending()[:2] == (143, "walltime")


def test_an_interrupted_placeholder_can_be_forgotten(forker):
    forker.run("", **PLACEHOLDER)
    pids(forker)
    forker.reboot()
    forker.ask("forget", "t")
    assert forker.ask("names") == []


def test_a_plain_relay_is_told_of_its_walltime_and_can_complain(forker):
    relay = 'read -r number <&5; echo "node got $number" >&3; exit 1'
    forker.run("", argv=["sh", "-s", "--", "name"], relay=relay, walltime_s=0.1)
    assert forker.ending() == (1, "node", "got 15")
