"""Logging in to Redfish services, and the kinds of TLS that old ones have."""

import os
import signal
import ssl
import threading
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from support.certificates import with_tls, write_certificate
from support.lab import eventually
from support.redfish_bmc import PASSWORD, SESSIONS, USER, Bmc, error
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.power import PowerError, redfish_login
from cobaltlike.drivers.power.redfish import Redfish
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import sleep


@pytest.fixture
def bmc():
    with Bmc() as bmc:
        yield bmc


@pytest.fixture
def reader(runner, switchboard, secret):
    """Makes a function that reads a BMC's power."""

    def make(bmc, password=PASSWORD, **settings):
        login = {"user": USER, "password_file": secret(password), "scheme": "http"}
        board = switchboard(driver="redfish", **login | settings)
        return lambda: runner.run(board.read(Node("n", {"power": f"c:{bmc.address}"})))

    return make


@pytest.fixture
def until(runner):
    async def turn():
        await sleep(runner.reactor, 0.01)

    return lambda condition: eventually(lambda: runner.run(turn()) or condition())


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(redfish_login, "_IDLE_S", 0.05)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_request_leaves_nothing_in_the_log(reader, logged, tmp_path, scheme):
    bmc = Bmc()
    if scheme == "https":
        bmc.socket = with_tls(bmc.socket, write_certificate(tmp_path / "bmc.pem", None))
    with bmc:
        assert reader(bmc, scheme=scheme, verify_tls=False)() is False
    assert logged == []


def test_one_session_serves_many_requests(bmc, reader):
    read = reader(bmc)
    assert [read(), read()] == [False, False]
    assert (bmc.logins, bmc.basic_logins) == (1, 0)


@pytest.mark.parametrize("code", [401, 403])
def test_an_expired_session_is_replaced(bmc, reader, code):
    (read := reader(bmc))()
    bmc.sessions.clear()
    bmc.expired_code = code
    assert (read(), bmc.logins, len(bmc.sessions)) == (False, 2, 1)


def test_an_idle_session_is_closed_even_if_the_bmc_is_busy_at_first(bmc, reader, until, impatient):
    bmc.quirk = lambda method, *_: method == "DELETE" and bmc.refusals < 2 and error(500, "Busy")
    (read := reader(bmc))()
    until(lambda: not bmc.sessions)
    assert (read(), bmc.logins, bmc.refusals) == (False, 2, 2)


def test_a_session_that_cannot_be_closed_stays_the_only_one(bmc, reader, until, impatient):
    bmc.quirk = lambda method, *_: method == "DELETE" and error(403, "Never")
    (read := reader(bmc))()
    until(lambda: bmc.refusals)
    assert (read(), bmc.logins) == (False, 1)


def test_a_session_that_comes_after_we_gave_up_is_closed(bmc, runner, secret, until, impatient):
    asked, given_up = threading.Event(), threading.Event()
    bmc.quirk = lambda method, path, _: path == SESSIONS and (asked.set() or not given_up.wait())
    settings = Redfish.Settings(USER, Secret(str(secret(PASSWORD)), Path()), scheme="http")
    reading = Deferred.fromCoroutine(Redfish(settings, runner.reactor).read([bmc.address]))
    until(asked.is_set)
    reading.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
    given_up.set()
    until(lambda: bmc.logins == 1 and not bmc.sessions)


def test_a_failed_discovery_opens_no_further_session(bmc, reader):
    bmc.quirk = lambda method, path, _: path.endswith("/Systems") and error(404, "None")
    read = reader(bmc)
    for _ in range(3):
        with pytest.raises(PowerError, match="HTTP 404"):
            read()
    assert bmc.logins == 1


@pytest.mark.parametrize("fault", ["none", "full", "not-implemented", "not-wanted"])
def test_without_a_session_each_request_has_the_login(bmc, reader, fault):
    bmc.has_sessions, bmc.most_sessions = fault != "none", 4 * (fault != "full")
    if fault == "not-implemented":
        bmc.quirk = lambda method, path, _: path == SESSIONS and error(501, "No")
    assert reader(bmc, auth="basic" if fault == "not-wanted" else "auto")() is False
    assert bmc.logins == 0


def test_a_full_bmc_that_needs_a_session_says_so(bmc, reader):
    bmc.most_sessions, bmc.takes_basic = 0, False
    with pytest.raises(PowerError, match="SessionLimitExceeded"):
        (read := reader(bmc))()
    bmc.most_sessions = 1
    assert read() is False


@pytest.mark.parametrize(("auth", "basic_logins"), [("auto", 1), ("session", 0)])
def test_a_wrong_password_is_not_tried_over_and_over(bmc, reader, auth, basic_logins):
    with pytest.raises(PowerError, match="HTTP 401: check 'user'"):
        reader(bmc, "wrong", auth=auth)()
    assert bmc.basic_logins == basic_logins


def test_a_missing_right_is_named_and_costs_no_sessions(bmc, reader):
    bmc.quirk = lambda method, path, _: path.endswith("/Systems") and error(403, "NoRight")
    read = reader(bmc)
    for _ in range(3):
        with pytest.raises(PowerError, match="HTTP 403: give the user the right"):
            read()
    assert len(bmc.sessions) == 1


def test_the_token_is_in_no_message(bmc, reader):
    (read := reader(bmc))()
    bmc.quirk = lambda *_: error(400, "Bad", MessageArgs=list(bmc.sessions.values()))
    with pytest.raises(PowerError, match=r"Bad \*\*\*$"):
        read()


@pytest.mark.real
@pytest.mark.slow
def test_a_reload_and_the_doctor_leave_no_session(bmc, make_lab, secret):
    settings = {"driver": "redfish", "user": USER, "password_file": secret(PASSWORD)}
    settings |= {"scheme": "http"}
    lab = make_lab(*(f"--set=system.power.c.{k}={v}" for k, v in settings.items()), nodes=1)
    lab.system.set_attributes([{"name": "node01"}], {"attributes": {"power": f"c:{bmc.address}"}})
    lab.run("cobaltlike", "doctor", "--config", lab.folder / "cobaltlike.yaml", check=False)
    assert (bmc.logins, bmc.sessions) == (1, {})
    lab.run("cobaltlike", "power", "status", "node01")
    assert len(bmc.sessions) == 1
    os.kill(lab.pid("system"), signal.SIGHUP)
    eventually(lambda: not bmc.sessions)


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1 is deprecated")
@pytest.mark.parametrize("verify", [True, False])
def test_tls_1_0_needs_old_tls_which_still_checks_the_certificate(reader, tmp_path, verify):
    subject = x509.IPAddress(ip_address("127.0.0.1"))
    own, other = (write_certificate(tmp_path / name, subject) for name in ("own", "other"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_cert_chain(own)
    bmc = Bmc()
    bmc.socket = context.wrap_socket(bmc.socket, server_side=True)
    trust = {"scheme": "https"} | ({"ca_file": own} if verify else {"verify_tls": False})
    with bmc:
        with pytest.raises(PowerError, match="set 'old_tls: true'"):
            reader(bmc, **trust)()
        assert reader(bmc, **trust, old_tls=True)() is False
        with pytest.raises(PowerError, match="is not trusted"):
            reader(bmc, scheme="https", ca_file=other, old_tls=True)()
