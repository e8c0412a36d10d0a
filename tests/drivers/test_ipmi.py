"""The IPMI driver against OpenIPMI's ipmi_sim."""

import signal
import socket
from types import SimpleNamespace

import pytest
from support.lab import eventually
from support.reactor import free_port, is_bound

from cobaltlike.config.reader import SettingsError
from cobaltlike.config.settings import load_settings
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.model.nodes import Node

PASSWORD = "opensesame"
CONFIG = """\
name "bmc"
set_working_mc 0x20
startlan 1
  addr {host} {port}
  priv_limit admin
  allowed_auths_callback md5
  allowed_auths_user md5
  allowed_auths_operator md5
  allowed_auths_admin md5
  guid 0123456789abcdef0123456789abcdef
endlan
chassis_control "{folder}/chassis"
user 2 true "tester" "{password}" admin 10 md5
"""
COMMANDS = """\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 1 1 1 0x80 1 1
sel_enable 0x20 10 0x0a
mc_enable 0x20
"""
# The state is the last line of `story`.
CHASSIS = """\
#!/bin/sh
cd "$(dirname "$0")"
case "$1 $2" in
"get power") echo "power:$(tail -n 1 story)" ;;
"set power") [ ! -e refuse ] || exit 1; [ -e ignore ] || echo "$3" >>story ;;
"get boot") echo "boot:$(cat boot 2>/dev/null || echo none)" ;;
"set boot") [ ! -e refuse-boot ] || exit 1; [ -e ignore-boot ] || echo "$3" >boot ;;
esac
"""


@pytest.fixture
def make_bmc(program, serve, tmp_path):
    program("ipmitool")

    def make(host="127.0.0.1"):
        port = free_port(socket.SOCK_DGRAM)
        (folder := tmp_path / str(port)).mkdir()
        config = CONFIG.format(host=host, port=port, folder=folder, password=PASSWORD)
        files = {"lan.conf": config, "commands": COMMANDS, "chassis": CHASSIS, "story": "0\n"}
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "chassis").chmod(0o755)
        options = ["-c", folder / "lan.conf", "-f", folder / "commands", "-s", folder, "-n"]
        process = serve(program("ipmi_sim"), *options)
        eventually(lambda: is_bound(port, "udp6" if ":" in host else "udp"))
        return SimpleNamespace(
            folder=folder,
            process=process,
            address=f"[{host}]:{port}",
            node=Node("n", {"power": f"c:[{host}]:{port}"}),
            story=lambda: (folder / "story").read_text().split()[1:],
        )

    return make


@pytest.fixture
def bmc(make_bmc):
    return make_bmc()


@pytest.fixture
def ipmi(switchboard, secret):
    def make(password=PASSWORD, **settings):
        return switchboard(driver="ipmi", user="tester", password_file=secret(password), **settings)

    return make


@pytest.mark.parametrize("settings", [{}, {"interface": "lan"}, {"privilege": "operator"}])
def test_on_and_off(runner, bmc, ipmi, settings):
    board = ipmi(**settings)
    for on in (True, False):
        runner.run(board.set(bmc.node, on))
        assert (bmc.story()[-1], runner.run(board.read(bmc.node))) == (str(int(on)), on)


def with_firmware(node, firmware):
    return Node(node.name, node.attributes | {"firmware": firmware})


@pytest.mark.parametrize(("firmware", "options"), [("bios", "0xc0"), ("uefi", "0xe0")])
def test_the_boot_device_is_set_before_power_on(
    runner, bmc, ipmi, tmp_path, logged, firmware, options
):
    """The simulator keeps the device alone, so the other flags are seen on their way to it."""
    (spy := tmp_path / "spy").write_text('#!/bin/sh\necho "$@" >>"$0.log"\nexec ipmitool "$@"\n')
    spy.chmod(0o755)
    runner.run(ipmi(program=spy).set(with_firmware(bmc.node, firmware), True))
    calls = spy.with_suffix(".log").read_text().splitlines()
    assert [call.partition("-R 2 ")[2] for call in calls[:4]] == [
        "raw 0x00 0x08 0x03 0x1f",
        f"raw 0x00 0x08 0x05 {options} 0x04 0x00 0x00 0x00",
        "raw 0x00 0x09 0x05 0x00 0x00",
        "chassis power on",
    ]
    assert (bmc.folder / "boot").read_text() == "pxe\n"
    assert not [line for line in logged if "may boot from its disk" in line]


@pytest.mark.parametrize(
    ("fault", "firmware", "words"),
    [
        ("refuse-boot", "uefi", "refused: Unable to send RAW command"),
        ("ignore-boot", "uefi", "does not report PXE"),
        ("none", "2.1", "set the node's 'firmware' attribute"),
    ],
)
def test_a_node_whose_boot_device_is_not_set_comes_on_with_a_warning(
    runner, bmc, ipmi, logged, fault, firmware, words
):
    (bmc.folder / fault).touch()
    runner.run(ipmi().set(with_firmware(bmc.node, firmware), True))
    assert (bmc.story()[-1], (bmc.folder / "boot").exists()) == ("1", False)
    assert any(words in line for line in logged)


def test_network_boot_can_be_turned_off(runner, bmc, ipmi):
    runner.run(ipmi(network_boot=False).set(with_firmware(bmc.node, "uefi"), True))
    assert (bmc.story()[-1], (bmc.folder / "boot").exists()) == ("1", False)


def test_over_ipv6(runner, make_bmc, ipmi):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    runner.run(ipmi().set((bmc := make_bmc("::1")).node, True))
    assert bmc.story()[-1] == "1"


def test_power_on_that_is_accepted_and_does_nothing_is_reported(runner, bmc, ipmi):
    (bmc.folder / "ignore").touch()
    with pytest.raises(PowerError, match="took the command, but was not on"):
        runner.run(ipmi(confirm_timeout=0.1).set(bmc.node, True))


def test_a_refusal_is_told_from_silence(runner, bmc, ipmi):
    (bmc.folder / "refuse").touch()
    with pytest.raises(PowerError, match=r"refused: .*Unspecified error"):
        runner.run(ipmi().set(bmc.node, True))


def test_a_wrong_password_is_explained_and_not_shown(runner, bmc, ipmi):
    with pytest.raises(PowerError, match="a wrong user, password") as caught:
        runner.run(ipmi("not-the-word").set(bmc.node, True))
    assert "not-the-word" not in str(caught.value)
    assert bmc.story() == []


def test_the_password_is_in_no_argument_list(runner, bmc, ipmi, tmp_path, monkeypatch):
    monkeypatch.setenv("IPMITOOL_PASSWORD", "inherited")
    (spy := tmp_path / "spy").write_text('#!/bin/sh\necho "$@" >>"$0.log"\nexec ipmitool "$@"\n')
    spy.chmod(0o755)
    runner.run(ipmi(program=spy).set(bmc.node, True))
    assert "chassis power on" in (seen := spy.with_suffix(".log").read_text())
    assert PASSWORD not in seen


def test_a_password_that_ipmi_cannot_carry_is_refused_at_the_start(ipmi):
    with pytest.raises(SettingsError, match="longer than the 20 bytes"):
        ipmi("x" * 21)


@pytest.mark.real
def test_a_frozen_bmc_gives_way_to_the_next_route(runner, make_bmc, ipmi):
    frozen, spare = make_bmc(), make_bmc()
    frozen.process.send_signal(signal.SIGSTOP)
    node = Node("n", {"power": f"c:{frozen.address},c:{spare.address}"})
    runner.run(ipmi(timeout=1).set(node, True))
    assert (frozen.story(), spare.story()[-1]) == ([], "1")


@pytest.mark.real
def test_a_job_runs_on_a_node_that_is_switched_over_ipmi(runner, bmc, make_lab, secret):
    settings = {"driver": "ipmi", "user": "tester", "password_file": secret(PASSWORD)}
    settings |= {"pause": 0, "settle_time": 0, "off_time": 0, "poll_interval": 0.1}
    lab = make_lab(*(f"--set=system.power.c.{k}={v}" for k, v in settings.items()), nodes=1)
    lab.system.set_attributes([{"name": "node01"}], {"attributes": bmc.node.attributes})
    sections = load_settings(lab.folder / "cobaltlike.yaml").system.power
    rack, relayed = PowerManager.from_settings(sections, runner.reactor), []

    def relay():
        """The wire from the simulated BMC to the lab's node."""
        for state in bmc.story()[len(relayed) :]:
            runner.run(rack.set(Node("node01", {"power": "pdu1:1"}), state == "1"))
            relayed.append(state)

    jobid = lab.submit()
    eventually(lambda: relay() or lab.job(jobid)["state"] == "done")
    eventually(lambda: relay() or lab.story("node01")[-1:] == ["off"])
    assert lab.job(jobid)["exit_status"] == 0
    assert lab.story("node01") == ["on", "build-default", "boot-default", "off"]
    assert PASSWORD not in "".join(path.read_text() for path in lab.folder.glob("log/*"))
