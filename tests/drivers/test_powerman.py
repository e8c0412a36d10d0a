"""The powerman driver against powermand and its simulated plugs."""

import socket
import subprocess

import pytest
from support.lab import eventually
from support.reactor import free_port, is_bound

from cobaltlike.config.settings import load_settings
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import together

CONFIG = """\
listen "127.0.0.1:{port}"
include "/etc/powerman/vpc.dev"
device "good" "vpc" "{vpcd} |&"
device "mute" "vpc" "127.0.0.1:{mute}"
node "n[01-04]" "good" "[0-3]"
node "m[1-2]" "mute" "[0-1]"
"""
# Takes the options of src/powerman/powerman.c in 2.4.4, and leaves the work to the installed pm.
PM_2_4 = """\
#!/bin/sh
getopt -Q -o '01crfubqtldTxgh:VLR:H' -- "$@" || { echo 'pm: Unknown option.' >&2; exit 1; }
exec pm "$@"
"""


@pytest.fixture
def port(program, serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        port, config = free_port(), tmp_path / "powerman.conf"
        config.write_text(
            CONFIG.format(port=port, vpcd=program("vpcd"), mute=mute.getsockname()[1])
        )
        serve(program("powermand"), "-f", "-c", config)
        eventually(lambda: is_bound(port))
        yield port


@pytest.fixture
def pm_2_4(tmp_path):
    (pm := tmp_path / "pm").write_text(PM_2_4)
    pm.chmod(0o755)
    return pm


@pytest.fixture
def board(switchboard, port, pm_2_4):
    return switchboard(driver="powerman", address="127.0.0.1", port=port, program=pm_2_4)


@pytest.fixture
def live(program, port):
    def ask():
        command = [program("pm"), "-h", f"127.0.0.1:{port}", "-q", "n[01-04]"]
        return subprocess.check_output(command, text=True).splitlines()[0].split()[1:]

    return ask


def node(name):
    return Node(name, {"power": "c"})


async def outcome(work):
    try:
        return await work
    except PowerError as error:
        return str(error)


def switch_on(runner, board, *names):
    return runner.run(together(outcome(board.set(node(name), True)) for name in names))


def test_on_and_off(runner, board, live):
    switch_on(runner, board, "n01", "n02", "n04")
    assert live() == ["n[01-02,04]"]
    runner.run(board.set(Node("other", {"power": "c:n02"}), False))
    assert live() == ["n[01,04]"]
    assert runner.run(together(board.read(node(name)) for name in ("n01", "n02"))) == [True, False]


def test_an_unknown_node_fails_alone(runner, board, live, port):
    unknown = f"c:n1 is not a node in the powerman.conf of 127.0.0.1:{port}"
    assert switch_on(runner, board, "n01", "n1", "n03") == [None, unknown, None]
    assert live() == ["n[01,03]"]


@pytest.mark.real
def test_a_dead_device_fails_only_its_own_nodes(runner, board, live):
    good, dead = switch_on(runner, board, "n01", "m1")
    assert (good, live()) == (None, ["n01"])
    assert dead.startswith("c:m1 has no state")
    assert switch_on(runner, board, "m2")[0].startswith("c:m2 failed in powermand: mute: ")


@pytest.mark.real
def test_a_job_runs_on_a_node_that_powerman_switches(runner, make_lab, live, port, pm_2_4):
    settings = {"driver": "powerman", "address": "127.0.0.1", "port": port, "program": pm_2_4}
    settings |= {"off_time": 0, "poll_interval": 0.1}
    lab = make_lab(*(f"--set=system.power.c.{k}={v}" for k, v in settings.items()), nodes=1)
    lab.system.set_attributes([{"name": "node01"}], {"attributes": {"power": "c:n01"}})
    sections = load_settings(lab.folder / "cobaltlike.yaml").system.power
    rack, jobid = PowerManager.from_settings(sections, runner.reactor), lab.submit()
    for on in (True, False):  # The wire from the simulated plug to the lab's node.
        eventually(lambda on=on: live() == ["n01"] * on)
        runner.run(rack.set(Node("node01", {"power": "pdu1:1"}), on))
    assert lab.reach(jobid)["exit_status"] == 0
    lab.settle()


def test_a_daemon_that_is_down_is_named(runner, program, switchboard):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        board = switchboard(
            driver="powerman", address="127.0.0.1", port=port, program=program("pm")
        )
        with pytest.raises(PowerError, match=f"is powermand running at 127.0.0.1:{port}"):
            runner.run(board.read(node("n01")))


@pytest.mark.parametrize("outlet", ["n[01-04]", "-0", "n01 n02"])
def test_an_outlet_is_one_node(switchboard, outlet):
    with pytest.raises(ValueError, match="not the name of one node"):
        switchboard(driver="powerman").routes(Node("n", {"power": f"c:{outlet}"}))
