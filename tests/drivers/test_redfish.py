"""The Redfish driver against sushy-tools, with a login and TLS."""

import ipaddress
import ssl
import subprocess
import urllib.request
from base64 import b64encode
from json import load
from types import SimpleNamespace

import pytest
from cryptography import x509
from support.certificates import write_certificate
from support.lab import eventually
from support.reactor import free_port, is_bound

from cobaltlike.drivers.power import PowerError
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import together

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("sushy")]

PASSWORD = "opensesame"
SYSTEMS = [f"00000000-0000-0000-0000-00000000000{number}" for number in range(2)]
LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


@pytest.fixture
def make_bmc(program, serve, tmp_path):
    import bcrypt  # Comes with sushy-tools.

    def make(systems=1, subject=LOOPBACK):
        port, certificate = free_port(), write_certificate(tmp_path / "bmc.pem", subject)
        digest = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        (tmp_path / "users").write_text(f"tester:{digest}\n")
        config = {
            "FAKE_SYSTEMS": [
                {"uuid": uuid, "name": f"s{uuid[-1]}", "power_state": "Off", "nics": []}
                for uuid in SYSTEMS[:systems]
            ],
            "STATE_DIR": str(tmp_path / "state"),
            "AUTH_FILE": str(tmp_path / "users"),
            "SSL_CERT": str(certificate),
            "SSL_KEY": str(certificate),
        }
        lines = [f"SUSHY_EMULATOR_{key} = {value!r}\n" for key, value in config.items()]
        (tmp_path / "sushy.conf").write_text("".join(lines))
        options = [
            "--fake",
            "-i",
            "127.0.0.1",
            "-p",
            str(port),
            "--config",
            tmp_path / "sushy.conf",
        ]
        serve(program("sushy-emulator"), *options, stderr=subprocess.DEVNULL)
        eventually(lambda: is_bound(port))
        return SimpleNamespace(port=port, certificate=certificate)

    return make


@pytest.fixture
def redfish(switchboard, secret):
    def make(password=PASSWORD, **settings):
        login = {"user": "tester", "password_file": secret(password)}
        return switchboard(driver="redfish", poll_interval=0.3, **login, **settings)

    return make


def node(bmc, system=None):
    return Node("n", {"power": f"c:127.0.0.1:{bmc.port}" + (f"/{system}" if system else "")})


def state(bmc, system, name="PowerState"):
    """Asked without the driver."""
    login = b64encode(f"tester:{PASSWORD}".encode()).decode()
    url = f"https://127.0.0.1:{bmc.port}/redfish/v1/Systems/{system}"
    request = urllib.request.Request(url, headers={"Authorization": f"Basic {login}"})
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=bmc.certificate))
    with urllib.request.build_opener(https, urllib.request.ProxyHandler({})).open(request) as reply:
        return load(reply)[name]


def test_off_that_is_asked_for_while_on_is_pending_comes_after_it(runner, make_bmc, redfish):
    board, seen = redfish(ca_file=(bmc := make_bmc()).certificate), []

    async def switch(on):
        await board.set(node(bmc), on)
        seen.append(state(bmc, SYSTEMS[0]))

    runner.run(together([switch(True), switch(False)]))
    assert seen == ["On", "Off"]


def test_the_boot_device_is_set_and_the_mode_follows_the_attribute(runner, make_bmc, redfish):
    board = redfish(ca_file=(bmc := make_bmc(systems=2)).certificate)
    nodes = [node(bmc, system) for system in SYSTEMS]
    nodes[1].attributes["firmware"] = "bios"
    assert state(bmc, SYSTEMS[0], "Boot")["BootSourceOverrideTarget"] == "Hdd"
    runner.run(together(board.set(each, True) for each in nodes))
    boots = [state(bmc, system, "Boot") for system in SYSTEMS]
    assert [boot["BootSourceOverrideTarget"] for boot in boots] == ["Pxe", "Pxe"]
    assert [boot["BootSourceOverrideMode"] for boot in boots] == ["UEFI", "Legacy"]


def test_one_of_several_systems_must_be_named(runner, make_bmc, redfish):
    board = redfish(ca_file=(bmc := make_bmc(systems=2)).certificate)
    with pytest.raises(PowerError, match=f"add /ID .*{SYSTEMS[1]}"):
        runner.run(board.set(node(bmc), True))
    runner.run(board.set(node(bmc, SYSTEMS[1]), True))
    assert [state(bmc, system) for system in SYSTEMS] == ["Off", "On"]


def test_an_unknown_authority_is_refused_unless_checking_is_turned_off(runner, make_bmc, redfish):
    bmc = make_bmc()
    with pytest.raises(PowerError, match="not trusted; name its authority in 'ca_file'"):
        runner.run(redfish().read(node(bmc)))
    assert runner.run(redfish(verify_tls=False).read(node(bmc))) is False


def test_a_certificate_for_another_name_is_refused(runner, make_bmc, redfish):
    bmc = make_bmc(subject=x509.DNSName("other.invalid"))
    with pytest.raises(PowerError, match=r"certificate that is not for 127\.0\.0\.1"):
        runner.run(redfish(ca_file=bmc.certificate).read(node(bmc)))


def test_a_wrong_password_is_explained_and_not_shown(runner, make_bmc, redfish):
    board = redfish("not-the-word", ca_file=(bmc := make_bmc()).certificate)
    with pytest.raises(PowerError, match="HTTP 401: check 'user' and 'password_file'") as caught:
        runner.run(board.read(node(bmc)))
    assert "not-the-word" not in str(caught.value)
