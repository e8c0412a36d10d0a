"""The settings, and nodes' attributes."""

import pytest

from cobaltlike.config.reader import SettingsError
from cobaltlike.config.settings import parse_settings
from cobaltlike.console.wiring import Wiring
from cobaltlike.model.nodes import Node

POWER = """
system:
  power:
    bmc: {driver: ipmi, address: "{node}-bmc", user: a, password_file: password, stagger: 1s}
    old: {driver: ipmi, user: a, password_file: password, interface: lan}
    pm: {driver: powerman}
"""
SERVERS = """
  from_power: bmc
  servers:
    ts: {driver: telnet, host: ts1}
    own: {driver: tcp, port: 23}
    con: {driver: command, command: [console, "{target}"]}
"""


@pytest.fixture
def wiring(tmp_path):
    (tmp_path / "password").write_text("secret\n")
    file = tmp_path / "test.yaml"
    return lambda text: Wiring.from_settings(parse_settings(f"{POWER}console: {text}", file), None)


@pytest.mark.parametrize(
    ("attributes", "target"),
    [
        ({"power": "bmc"}, ("bmc", "n1-bmc")),
        ({"power": "pm, bmc:10.0.1.7:6230"}, ("bmc", "10.0.1.7:6230")),
        ({"power": "bmc", "console": "ts:7003"}, ("ts", "ts1:7003")),
        ({"console": "own:N1-con"}, ("own", "n1-con:23")),
        ({"console": "con"}, ("con", "n1")),
        ({"power": "bmc", "console": "none"}, None),
        ({"power": "pm"}, None),
    ],
)
def test_a_nodes_console(wiring, attributes, target):
    assert wiring(SERVERS).target(Node("n1", attributes)) == target


@pytest.mark.parametrize(
    ("console", "problem"),
    [
        ("tz:1", "no console server 'tz'"),
        ("ts", "is not HOST:PORT"),
        ("ts:99999", "is not HOST:PORT"),
        ("own:7", "is not HOST:PORT"),
        ("con:-oProxyCommand=x", "is not a target"),
        ("bmc:root:secret@host", "takes no login"),
    ],
)
def test_a_bad_attribute(wiring, console, problem):
    with pytest.raises(ValueError, match=problem):
        wiring(SERVERS).target(Node("n1", {"console": console}))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{from_power: bnc}", "did you mean 'bmc'"),
        ("{from_power: pm}", "its driver is not ipmi"),
        ("{from_power: old}", "needs the interface lanplus"),
        ("{default: ts}", "there is no server 'ts'"),
        ("{size: 8}", "from 64K to 1G"),
        ("{servers: {c: {driver: command, command: console}}}", "with {target} in"),
    ],
)
def test_bad_settings(wiring, text, problem):
    with pytest.raises(SettingsError, match=problem):
        wiring(text)
