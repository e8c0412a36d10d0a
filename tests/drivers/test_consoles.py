"""The console drivers, against ipmi_sim, real programs, and servers on loopback."""

import json
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from support.ipmi_bmc import NodeBusy, OpenBmc, OutOfSessions
from support.lab import eventually, is_alive
from support.reactor import free_port, is_bound
from support.serial_over_lan import PASSWORD, bmc_options
from twisted.internet.defer import Deferred

from cobaltlike.config.settings import parse_settings
from cobaltlike.console.wiring import Wiring
from cobaltlike.drivers.console import ConsoleError
from cobaltlike.drivers.console.telnet import TelnetCodec
from cobaltlike.timing.waiting import sleep


class Session:
    def __init__(self, runner, driver, given):
        self.runner, self.line, self.text, self.failure = runner, None, b"", None
        self.running = Deferred.fromCoroutine(driver.run(driver.target("n1", given), self))
        self.running.addErrback(lambda failure: setattr(self, "failure", failure.value))

    def opened(self, line):
        self.line = line

    def received(self, data):
        self.text += data

    def until(self, condition):
        async def turn():
            await sleep(self.runner.reactor, 0.01)

        return eventually(lambda: self.runner.run(turn()) or condition())

    def problem(self):
        assert isinstance(self.until(lambda: self.failure), ConsoleError), self.failure
        return str(self.failure)


@pytest.fixture
def connect(runner, tmp_path):
    sessions = []

    def start(given="", **settings):
        text = f"console: {{servers: {{c: {json.dumps(settings, default=str)}}}}}"
        wiring = Wiring.from_settings(parse_settings(text, tmp_path / "test.yaml"), runner.reactor)
        sessions.append(Session(runner, wiring.drivers["c"], str(given)))
        return sessions[-1]

    yield start
    for session in sessions:
        session.running.cancel()
        session.until(lambda: True)


class Port:
    """The node's end of a serial line."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setblocking(False)
        self.number, self.peer, self.heard = self.listener.getsockname()[1], None, b""

    def accepts(self):
        with suppress(BlockingIOError):
            self.peer = self.peer or self.listener.accept()[0]
        return self.peer

    def hears(self, ending):
        with suppress(BlockingIOError):
            self.heard += self.peer.recv(65536, socket.MSG_DONTWAIT)
        return self.heard.endswith(ending)


@pytest.fixture
def port():
    yield (port := Port())
    for end in filter(None, (port.peer, port.listener)):
        end.close()


def exchange(session, port, written, keys):
    """What each end gets of what the other sends."""
    session.until(lambda: port.accepts() and session.line)
    port.peer.sendall(written + b"END")
    session.until(lambda: session.text.endswith(b"END"))
    session.line.write(keys + b"END")
    session.until(lambda: port.hears(b"END"))
    return session.text[:-3], port.heard[:-3]


def test_tcp_carries_every_byte_until_the_server_hangs_up(connect, port):
    session = connect(port.number, driver="tcp", host="127.0.0.1")
    every = bytes(range(256))
    assert exchange(session, port, every, every) == (every, every)
    port.peer.close()
    assert session.problem() == "the other end closed the connection"


def test_a_closed_port_and_a_missing_socket_are_problems(connect, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        session = connect(f"127.0.0.1:{unused.getsockname()[1]}", driver="tcp")
        assert "refused" in session.problem()
    assert "No such file" in connect(driver="unix", folder=tmp_path).problem()


def test_a_server_that_takes_no_keys_fills_the_line(connect, port):
    session = connect(port.number, driver="tcp", host="127.0.0.1")
    session.until(lambda: session.line)
    assert not session.line.is_full
    session.line.write(bytes(1 << 20))
    assert session.line.is_full


def test_telnet_negotiates_and_keys_are_never_commands(connect, port):
    session = connect(port.number, driver="telnet", host="127.0.0.1")
    offers = b"\xff\xfb\x01\xff\xfd\x18\xff\xfb\x01\xff\xfa\x18\x01\xff\xf0\xff\xf1"
    text, heard = exchange(session, port, b"a" + offers + b"\xff\xffb", b"\xff\xf3\r")
    assert (text, heard) == (b"a\xffb", b"\xff\xfd\x01\xff\xfc\x18" + b"\xff\xff\xf3\r\0")


def test_telnet_commands_may_be_split_anywhere():
    codec = TelnetCodec()
    parts = [codec.decode(bytes([byte])) for byte in b"a\xff\xfd\x00\xff\xfax\xff\xf0\xff\xffb"]
    assert [b"".join(side) for side in zip(*parts, strict=True)] == [b"a\xffb", b"\xff\xfb\x00"]
    assert codec.encode(b"\r") == b"\r"


def shell(connect, script, **settings):
    command = ["sh", "-c", script, "sh", "{target}"]
    return connect(driver="command", command=command, connect_time=0, **settings)


def test_a_command_gets_its_target_and_no_escape_even_in_two_writes(connect):
    session = shell(connect, 'printf "%s:" "$1"; cat')
    session.until(lambda: session.line)
    for keys in (b"~.a~\r", b"~~C\n~\x05", b"c\x1c\x1b(\x1b[A", b"END"):
        session.line.write(keys)
    session.until(lambda: session.text.endswith(b"END"))
    assert session.text == b"n1:.a~\rC\n\x05\x1b\x1b[AEND"


def test_a_commands_errors_are_its_problem_without_the_password(connect, secret):
    script = 'echo "bad $CONSOLE_PASSWORD" >&2; exit 3'
    session = shell(connect, script, password_file=secret(PASSWORD))
    assert (session.problem(), session.text) == ("sh ended: bad ***", b"")
    assert (
        "is not installed" in connect(driver="command", command=["no-such", "{target}"]).problem()
    )


def test_closing_a_command_ends_all_that_it_started(connect):
    session = shell(connect, "sleep 1000 & echo $!; wait")
    session.until(lambda: session.text.endswith(b"\n"))
    child = int(session.text)
    assert is_alive(child)
    session.running.cancel()
    session.until(lambda: not is_alive(child))


@pytest.fixture
def sol(program, serve, connect, port, secret, tmp_path):
    program("ipmitool")
    number = free_port(socket.SOCK_DGRAM)
    serve(program("ipmi_sim"), *bmc_options(tmp_path, number, port.number))
    eventually(lambda: is_bound(number, "udp"))
    address = f"127.0.0.1:{number}"
    return lambda password=PASSWORD: connect(
        address, driver="ipmi", user="tester", password_file=secret(password), timeout=10
    )


def test_serial_over_lan_works_both_ways_and_has_no_escape(sol, port):
    session = sol()
    text, heard = exchange(session, port, b"login: ", b"~.\r~.\r\x1d.\r\x1d?")
    assert (text, heard) == (b"login: ", b"~.\r~.\r.\r?")
    arguments = Path(f"/proc/{session.line._transport.pid}/cmdline").read_text()
    assert ("activate" in arguments, PASSWORD in arguments) == (True, False)


@pytest.mark.parametrize(
    ("vendor", "words"),
    [(OpenBmc, ""), (NodeBusy, "Node busy"), (OutOfSessions, "insufficient resources")],
)
def test_serial_over_lan_finds_the_cipher_suite_and_opens_once_the_bmc_is_free(
    connect, program, secret, vendor, words
):
    login = {"user": "tester", "password_file": secret(PASSWORD), "program": program("ipmitool")}
    with vendor() as bmc:
        if words:  # The console daemon tries again after each such error.
            bmc.busy_s = 1000
            assert words in connect(bmc.address, driver="ipmi", **login).problem()
        bmc.busy_s = 0
        session = connect(bmc.address, driver="ipmi", **login)
        session.until(lambda: session.line).write(b"echo")
        session.until(lambda: session.text == b"echo")


def test_serial_over_lan_takes_the_place_of_a_killed_session(sol, port):
    first = sol()
    first.until(lambda: first.line)
    first.running.cancel()
    assert exchange(sol(), port, b"again", b"yes") == (b"again", b"yes")
