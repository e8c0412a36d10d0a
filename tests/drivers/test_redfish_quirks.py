"""The Redfish driver against answers that sushy-tools never gives."""

import json
import socket
import threading
from base64 import b64encode
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from support.certificates import with_tls, write_certificate
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.config.reader import SettingsError
from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.redfish import Redfish
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import sleep

STALL = object()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.answer(*self.server.pages.get(self.path, (404, {})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posted.append((self.path, body["ResetType"]))
        if self.path not in self.server.pages:
            self.server.system["PowerState"] = "On" if "On" in body["ResetType"] else "Off"
        self.answer(*self.server.pages.get(self.path, (200, {})))

    def answer(self, code, content):
        body = b"{}" if content is STALL else json.dumps(content).encode()
        self.send_response(code)
        if code == 308:
            self.send_header("Location", content)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            if content is STALL:
                self.server.stalled.set()
                self.rfile.read()
            else:
                self.wfile.write(body)
        self.server.hung_up.set()

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.node = Node("n", {"power": f"c:{self.address}"})
        self.asked, self.posted = [], []
        self.stalled, self.hung_up = threading.Event(), threading.Event()
        self.reset = {"target": "/odd/button"}
        self.system = {"PowerState": "Off", "Actions": {"#ComputerSystem.Reset": self.reset}}
        self.pages = {"/redfish/v1/": (200, {"Systems": {"@odata.id": "/odd/all"}})}
        self.place("/odd/one")

    def place(self, path):
        self.pages["/odd/all"] = 200, {"Members": [{"@odata.id": path}]}
        self.pages[path] = 200, self.system


@pytest.fixture
def make_service():
    with ExitStack() as services:

        def make(certificate=None):
            service = services.enter_context(Service())
            if certificate:
                service.socket = with_tls(service.socket, certificate)
            threading.Thread(target=service.serve_forever, args=[0.01]).start()
            services.callback(service.shutdown)
            return service

        yield make


@pytest.fixture
def service(make_service):
    return make_service()


@pytest.fixture
def redfish(switchboard, secret):
    def make(**settings):
        login = {"user": "root", "password_file": secret("hunter2"), "scheme": "http"}
        return switchboard(driver="redfish", **login | settings)

    return make


def test_paths_and_reset_types_come_from_the_service(runner, service, redfish):
    board = redfish()
    runner.run(board.set(service.node, True))
    runner.run(board.set(service.node, False))
    service.reset["ResetType@Redfish.AllowableValues"] = ["ForceOn", "ForceOff"]
    runner.run(board.set(service.node, True))
    assert service.posted == [("/odd/button", kind) for kind in ("On", "ForceOff", "ForceOn")]
    assert service.asked.count("/odd/all") == 1


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (None, "has no subjectAltName"),
        (x509.RFC822Name("bmc@example.org"), "has no subjectAltName"),
        (x509.DNSName("10.0.0.7"), "has a subjectAltName that is not valid"),
        (x509.DNSName("*"), "has a subjectAltName that is not valid"),
        (x509.DNSName("other.invalid"), "is not for 127.0.0.1"),
    ],
)
def test_the_password_goes_to_no_bmc_whose_certificate_does_not_name_it(
    runner, make_service, redfish, tmp_path, errors, subject, words
):
    service = make_service(certificate := write_certificate(tmp_path / "bmc.pem", subject))
    with pytest.raises(PowerError, match=f"has a certificate that {words}"):
        runner.run(redfish(scheme="https", ca_file=certificate).read(service.node))
    assert service.asked == []


def test_a_certificate_that_names_the_bmc_must_also_be_trusted(
    runner, make_service, redfish, tmp_path
):
    subject = x509.IPAddress(ip_address("127.0.0.1"))
    own, other = (write_certificate(tmp_path / name, subject) for name in ("own", "other"))
    service = make_service(own)
    with pytest.raises(PowerError, match="is not trusted"):
        runner.run(redfish(scheme="https", ca_file=other).read(service.node))
    assert service.asked == []
    assert runner.run(redfish(scheme="https", ca_file=own).read(service.node)) is False


def test_a_system_that_has_moved_is_found_again(runner, service, redfish):
    runner.run((board := redfish(attempts=2)).read(service.node))
    del service.pages["/odd/one"]
    service.place("/odd/two")
    runner.run(board.set(service.node, True))
    assert service.system["PowerState"] == "On"


@pytest.mark.parametrize("state", ["PoweringOn", "PoweringOff", None])
def test_a_state_in_between_is_unknown(runner, service, redfish, state):
    service.system["PowerState"] = state
    assert runner.run(redfish().read(service.node)) is None


def test_pages_of_systems_without_end_are_given_up(runner, service, redfish):
    service.pages["/odd/all"] = 200, {"Members": [], "Members@odata.nextLink": "/odd/all"}
    with pytest.raises(PowerError, match="limit of 100 pages"):
        runner.run(redfish().read(service.node))


def test_a_redirect_within_the_service_is_followed(runner, service, redfish):
    service.pages |= {"/odd/one": (308, "/odd/one/"), "/odd/one/": (200, service.system)}
    assert runner.run(redfish().read(service.node)) is False


def test_the_login_follows_no_link_to_another_address(runner, service, make_service, redfish):
    other = make_service()
    service.reset["target"] = f"//{other.address}/odd/button"
    with pytest.raises(PowerError, match="points away from itself"):
        runner.run(redfish().set(service.node, True))
    service.pages["/odd/one"] = 308, f"http://{other.address}/odd/one"
    with pytest.raises(PowerError, match="points away from itself"):
        runner.run(redfish().read(service.node))
    assert other.asked == other.posted == []


def test_a_refusal_is_quoted_without_the_login(runner, service, redfish):
    words = f"Locked for hunter2 ({b64encode(b'root:hunter2').decode()})"
    error = {"message": "See details", "@Message.ExtendedInfo": [{"Message": words}]}
    service.pages["/odd/button"] = 409, {"error": error}
    with pytest.raises(PowerError, match=r"HTTP 409: Locked for \*\*\* \(\*\*\*\)$"):
        runner.run(redfish(confirm_timeout=0.01).set(service.node, True))


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ((200, "<html>"), "does not speak Redfish as expected at /odd/one"),
        ((200, {"PowerState": 1}), "Expected `str | null`"),
        ((200, "x" * 2**21), "more than the limit of 1 MiB"),
        ((308, "/odd/one"), "HTTP 308"),
        ((500, []), "HTTP 500: no reason given"),
    ],
)
def test_nonsense_is_an_error_and_not_off(runner, service, redfish, page, message):
    service.pages["/odd/one"] = page
    with pytest.raises(PowerError, match=message):
        runner.run(redfish().read(service.node))


def test_a_bmc_that_stalls_in_its_answer_is_hung_up_on(runner, service, secret, tmp_path):
    service.pages["/redfish/v1/"] = 200, STALL
    settings = Redfish.Settings("root", Secret(str(secret("x")), tmp_path), scheme="http")

    async def until(event):
        while not event.is_set():
            await sleep(runner.reactor, 0.01)

    async def give_up():
        reading = Deferred.fromCoroutine(Redfish(settings, runner.reactor).read([service.address]))
        await until(service.stalled)
        reading.cancel()
        await until(service.hung_up)
        await reading

    with pytest.raises(CancelledError):
        runner.run(give_up())


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_bmc_that_says_nothing_is_given_up(runner, redfish, scheme):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        node = Node("n", {"power": f"c:127.0.0.1:{mute.getsockname()[1]}"})
        with pytest.raises(PowerError, match="gave no answer"):
            runner.run(redfish(scheme=scheme, command_timeout=0.2).read(node))


def test_a_closed_port_is_named(runner, redfish):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(PowerError, match=f"cannot be asked at http://{address}: .*refused"):
            runner.run(redfish().read(Node("n", {"power": f"c:{address}"})))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ca_file": "gone"}, "cannot read .*gone"),
        ({"ca_file": "password"}, "holds no certificate"),
        ({"ca_file": "password", "verify_tls": False}, "has no use"),
    ],
)
def test_a_useless_ca_file_is_found_at_the_start(redfish, settings, message):
    with pytest.raises(SettingsError, match=message):
        redfish(scheme="https", **settings)
