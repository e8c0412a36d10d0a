"""What every switch driver must do, against its counterpart. Then what only one of them does."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial

import pytest
from support.lab import eventually, is_alive
from support.real_switches import KINDS, make_switch

from cobaltlike.config.settings import parse_settings
from cobaltlike.drivers.switch import Rejected, SwitchDown
from cobaltlike.drivers.switch.switches import switches_from


class Driven:
    """A switch from its settings, whose calls block."""

    def __init__(self, runner, folder, real, **more):
        settings = json.dumps({"ports": real.ports, **real.settings, **more}, default=str)
        text = f"system: {{networks: {{vlans: 100-101, switches: {{sw: {settings}}}}}}}"
        networks = parse_settings(text, folder / "test.yaml").system.networks
        self._switch, self._run = switches_from(networks, runner.reactor)["sw"], runner.run

    def read(self):
        return self._run(self._switch.read())

    def set(self, wanted):
        return self._run(self._switch.set(wanted))


@pytest.fixture
def drive(runner, tmp_path):
    return partial(Driven, runner, tmp_path)


@pytest.fixture
def start():
    with ExitStack() as switches:
        yield lambda kind: switches.enter_context(closing(make_switch(kind)))


@pytest.fixture(params=KINDS)
def real(request, start):
    return start(request.param)


def test_ports_are_moved_read_back_and_isolated(real, drive):
    switch, (a, b, c, d) = drive(real), real.ports
    wanted = {a: 100, b: 101, c: "none"}
    assert switch.set(wanted) == wanted
    assert real.states() == wanted | {d: "other"}
    wanted = {a: "none", b: 101, c: 100}
    assert switch.set(wanted) == wanted
    assert real.states() == wanted | {d: "other"}
    real.make_trunk(b)
    assert switch.read() == {a: "none", b: "other", c: 100, d: "other"}


def test_a_rejected_command_says_so_and_harms_no_other_port(real, drive):
    switch, (a, b, c, d) = drive(real), real.ports
    real.remove(b)
    with pytest.raises(Rejected, match=f"rejected a command: .*{b}"):
        switch.set({a: 100, b: "none"})
    assert switch.read() in ({a: state, c: "other", d: "other"} for state in (100, "other"))


def test_a_switch_that_is_down_is_told_from_a_rejection(real, drive):
    switch, port = drive(real), real.ports[0]
    real.down()
    with pytest.raises(SwitchDown, match="does not answer: "):
        switch.set({port: 100})
    real.up()
    assert switch.set({port: 100}) == {port: 100}


def test_what_is_not_listed_is_never_sent(start, drive):
    real = start("command")
    switch = drive(real, ports=["p1"])
    for wanted in ({"p1": 100, "p2": 100}, {"p1": 102}):
        with pytest.raises(Rejected, match="the settings"):
            switch.set(wanted)
    assert set(real.states().values()) == {"other"}


@pytest.mark.real
def test_frames_on_open_vswitch_stay_in_their_vlan_and_isolated_ports_get_none(start, drive):
    real = start("ovs")
    switch = drive(real)
    switch.set({"p1": 100, "p2": 100, "p3": "none", "p4": "none"})
    expected = {"p1": ["p2"], "p2": ["p1"], "p3": [], "p4": []}
    assert real.reach(expected) == expected
    switch.set({"p1": "none", "p3": 101, "p4": 101})
    expected = {"p1": [], "p2": [], "p3": ["p4"], "p4": ["p3"]}
    assert real.reach(expected) == expected


@pytest.mark.real
def test_a_change_that_ovs_vswitchd_has_not_made_is_not_read_back(start, drive):
    real = start("ovs")
    real.daemon.kill()
    real.daemon.wait()
    real.vsctl("--no-wait", "set", "Port", "p1", "tag=100", "--", "set", "Open", ".", "next_cfg=99")
    with pytest.raises(SwitchDown, match="ovs-vswitchd has not applied its database"):
        drive(real).read()


@pytest.mark.real
def test_netmiko_checks_the_host_key(start, drive):
    real = start("netmiko")
    real.settings["known_hosts"].write_text("")
    with pytest.raises(SwitchDown, match="not found in known_hosts"):
        drive(real).set({real.ports[0]: 100})
    assert real.states()[real.ports[0]] == "other"


@pytest.mark.real
def test_netmiko_types_a_sites_own_commands(start, drive):
    real, port = start("netmiko"), "FastEthernet0/1"
    commands = {"make_vlan": ["vlan 9{vlan}"]}
    with pytest.raises(Rejected, match="'vlan 9100': Command rejected: Bad VLAN list"):
        drive(real, commands=commands, check_host_key=False).set({port: 100})


def scripted(start, body):
    real = start("command")
    real.settings["program"].write_text(f"#!/bin/sh\n{body}\n")
    return real


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("echo p1 up", Rejected, "must print PORT STATE, not 'p1 up'"),
        ('echo "bad $SWITCH_PASSWORD" >&2; exit 1', Rejected, r"rejected a command: bad \*\*\*$"),
        ('echo "bad $SWITCH_PASSWORD" >&2; exit 69', SwitchDown, r"not answer: bad \*\*\*$"),
    ],
)
def test_a_site_command_that_fails(start, drive, secret, body, error, words):
    with pytest.raises(error, match=words):
        drive(scripted(start, body), password_file=secret("hunter2")).read()


def test_a_site_command_that_hangs_or_is_missing(start, drive):
    real = scripted(start, "sleep 1000")
    with pytest.raises(SwitchDown, match="did not answer within 1 s"):
        drive(real, timeout="1s").read()
    real.settings["program"].unlink()
    with pytest.raises(SwitchDown, match="is not installed"):
        drive(real).read()


def test_a_command_dies_with_the_daemon(tmp_path):
    caller = f"""
from twisted.internet import defer, reactor
from cobaltlike.drivers.switch.programs import call
script = "echo $$ >{tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 1000"
reactor.callLater(0, lambda: defer.ensureDeferred(call(reactor, ["sh", "-c", script], 1000)))
reactor.run()
"""
    with subprocess.Popen([sys.executable, "-c", caller]) as daemon:
        try:
            eventually((tmp_path / "pid").exists)
        finally:
            os.kill(daemon.pid, signal.SIGKILL)
    eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))
