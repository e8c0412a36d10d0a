"""The SNMP driver against net-snmp's snmpd."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.lab import eventually
from support.reactor import free_port

from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.pdu_models import MODELS
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import together

pytestmark = pytest.mark.xdist_group("snmpd")

SECRETS = {
    "rw": "writers",
    "ro": "readers",
    "auth": "auth-key-1",
    "priv": "priv-key-1",
    "bad": "wrong-word",
}


@pytest.fixture(scope="module")
def agent(program, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("snmpd"), free_port(socket.SOCK_DGRAM)
    script = Path(__file__).with_name("pdu_agent.py")
    for name, secret in SECRETS.items():
        (folder / name).write_text(f"{secret}\n")
    (folder / "test.conf").write_text(
        f"agentaddress udp:127.0.0.1:{port}\n"
        "rwcommunity writers 127.0.0.1\nrocommunity readers 127.0.0.1\n"
        "createUser sha SHA auth-key-1 AES priv-key-1\nrwuser sha priv\n"
        "createUser sha256 SHA-256 auth-key-1 AES priv-key-1\nrwuser sha256 priv\n"
        "createUser sha512 SHA-512 auth-key-1 AES priv-key-1\nrwuser sha512 priv\n"
        "createUser des SHA auth-key-1 DES priv-key-1\nrwuser des priv\n"
        "createUser md5 MD5 auth-key-1\nrwuser md5 auth\n"
        + "".join(
            f"pass_persist .1.3.6.1.4.1.{vendor} {sys.executable} {script} {folder}\n"
            for vendor in (318, 534, 1718, 13742, 99999)
        )
    )
    log = folder / "log"
    command = [program("snmpd"), "-f", "-C", "-c", folder / "test.conf", "-I", "-smux", "-Lf", log]
    env = {**os.environ, "SNMP_PERSISTENT_DIR": str(folder / "state"), "MIBS": ""}
    with subprocess.Popen(command, env=env) as snmpd:
        try:
            eventually(lambda: log.exists() and "NET-SNMP version" in log.read_text())
            yield SimpleNamespace(folder=folder, port=port)
        finally:
            snmpd.terminate()


@pytest.fixture
def pdu(agent, switchboard):
    def make(community="rw", **settings):
        files = {key: str(agent.folder / name) for key, name in settings.items() if "_file" in key}
        fixed = {"driver": "snmp", "address": "127.0.0.1", "port": agent.port}
        return switchboard(
            **fixed, community_file=str(agent.folder / community), **settings | files
        )

    return make


def node(outlet):
    return Node("n", {"power": f"c:{outlet}"})


def switches(runner, board, flag):
    seen = []
    for on in (True, False):
        runner.run(board.set(node(3), on))
        seen.append(flag.exists())
    return seen == [True, False]


@pytest.mark.parametrize("model", MODELS)
def test_each_family(runner, agent, pdu, model):
    assert switches(runner, pdu(model=model), agent.folder / f"{model}-3")


def test_custom_oids(runner, agent, pdu):
    command, state = "1.3.6.1.4.1.99999.1", ".1.3.6.1.4.1.99999.2"
    oids = {"on_oid": command, "on_value": 10, "off_oid": command, "off_value": 20}
    oids |= {"state_oid": state, "state_on": 30, "state_off": 40}
    assert switches(runner, pdu(oids=oids), agent.folder / "custom-3")


def v3(auth, **files):
    return {"version": 3, "user": auth, "auth": auth, "auth_key_file": "auth", **files}


@pytest.mark.parametrize(
    "login",
    [
        {"version": 1},
        v3("md5"),
        v3("sha", user="des", privacy="des", privacy_key_file="priv"),
        *(v3(a, privacy_key_file="priv") for a in ("sha", "sha256", "sha512")),
    ],
)
def test_each_version(runner, agent, pdu, login):
    assert switches(runner, pdu(model="apc-rpdu", **login), agent.folder / "apc-rpdu-3")


def test_a_missing_outlet_fails_alone(runner, agent, pdu):
    board = pdu(model="sentry4")
    with pytest.raises(PowerError, match=r"c:1\.1\.9 refused"):
        runner.run(together(board.set(node(outlet), True) for outlet in (1, 9, 2)))
    assert (agent.folder / "sentry4-1").exists()
    assert (agent.folder / "sentry4-2").exists()


def test_a_missing_state_is_an_error_and_not_off(runner, pdu):
    command = "1.3.6.1.4.1.99999.1"
    oids = {"on_oid": command, "on_value": 10, "off_oid": command, "off_value": 20}
    oids |= {"state_oid": "1.3.6.1.4.1.99999.7", "state_on": 1, "state_off": 0}
    with pytest.raises(PowerError, match="has no state"):
        runner.run(pdu(oids=oids).set(node(1), False))


@pytest.mark.parametrize(
    ("login", "message"),
    [
        ({"community": "ro"}, "refused with noAccess"),
        ({"community": "bad", "timeout": 0.1}, "wrong community or key"),
        (v3("md5", auth_key_file="bad"), "wrong snmp pdu digest"),
    ],
)
def test_a_refusal_is_explained_without_the_secret(runner, pdu, login, message):
    with pytest.raises(PowerError, match=message) as caught:
        runner.run(pdu(model="apc-rpdu", **login).set(node(1), True))
    assert not any(secret in str(caught.value) for secret in SECRETS.values())


@pytest.fixture
def silent_pdu(switchboard, secret):
    """Makes a switchboard whose PDU never answers, and a function that counts its new requests."""
    with ExitStack() as sockets:

        def make(**settings):
            deaf = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            deaf.bind(("127.0.0.1", 0))

            def count():
                return sum(1 for _ in iter(lambda: _take(deaf), None))

            place = {"address": "127.0.0.1", "port": deaf.getsockname()[1]}
            login = {"model": "apc-rpdu", "community_file": secret("writers")}
            return switchboard(driver="snmp", **place, **login, **settings), count

        yield make


def _take(line):
    with suppress(BlockingIOError):
        return line.recv(2**16, socket.MSG_DONTWAIT)


def test_a_command_that_was_given_up_is_not_sent_again(runner, silent_pdu):
    hasty, count = silent_pdu(timeout=0.3, command_timeout=0.25)
    with pytest.raises(PowerError):
        runner.run(hasty.set(node(1), False))
    count()
    patient, _ = silent_pdu(timeout=0.3)
    with pytest.raises(PowerError):  # This outlasts every resend of the first.
        runner.run(patient.read(node(1)))
    assert count() == 0


def test_a_request_times_out_though_the_clock_was_set_back(runner, silent_pdu, monkeypatch):
    monkeypatch.setattr("pysnmp.carrier.asyncio.dispatch.time", lambda: 1.0)
    board, _ = silent_pdu(timeout=0.05, command_timeout=20)
    with pytest.raises(PowerError, match="no snmp response received before timeout"):
        runner.run(board.read(node(1)))
