"""Slow, idle, many and unproven callers, on a fake clock."""

from base64 import b64encode

import pytest
from support.world import ADMIN, user
from twisted.internet.defer import Deferred
from twisted.internet.error import ConnectionDone
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure

from cobaltlike.component import seats
from cobaltlike.component.identity import Accounts, Caller
from cobaltlike.component.logins import MAX_FAILURES, WINDOW_S, Logins
from cobaltlike.component.server import BODY_TIMEOUT_S, HEAD_TIMEOUT_S, IDLE_TIMEOUT_S, RpcServer
from cobaltlike.core.tokens import digest_of

LOCATOR = "service-location"
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": ["pong"]}'


def head(length, authorization=""):
    lines = ["POST /RPC2 HTTP/1.1", "Content-Type: application/json", f"Content-Length: {length}"]
    lines += [f"Authorization: {authorization}"] * bool(authorization)
    return "\r\n".join([*lines, "", ""]).encode()


class Line(StringTransport):
    def __init__(self, world, server, caller):
        super().__init__()
        self.world, self.caller = world, caller
        self.protocol = server.buildProtocol(None)
        self.protocol.makeConnection(self)

    def send(self, data):
        self.clear()
        self.protocol.dataReceived(data)
        self.world.wait(0)
        return self.value().decode()

    def ping(self, token=""):
        return self.send(head(len(PING), token and f"Bearer {token}") + PING)

    def close(self):
        self.protocol.connectionLost(Failure(ConnectionDone()))


@pytest.fixture
def world(make_world):
    return make_world(nodes=0, daemons=["system", LOCATOR])


@pytest.fixture
def local(world):
    server = RpcServer(world.clock, world.lives["system"].dispatcher, lambda line: line.caller)
    return lambda caller=ADMIN: Line(world, server, caller)


@pytest.fixture
def remote(world):
    daemons = {digest_of("ours"): "scheduler"}
    logins = Logins(world.clock, Accounts(), daemons, world.called_by(ADMIN, LOCATOR))
    server = RpcServer(world.clock, world.lives["system"].dispatcher, lambda t: t.caller, logins)
    return lambda address="192.0.2.1": Line(world, server, Caller(address, frozenset()))


@pytest.fixture
def token(world):
    return lambda name="nobody": world.called_by(name, LOCATOR).add_token()["token"]


def hangs_up_after(line, seconds, trickle=b""):
    for _ in range(seconds - 1):
        line.world.wait(1)
        line.send(trickle)
    was_open = not line.disconnected
    line.world.wait(1)
    return was_open and line.disconnected


def test_a_trickle_buys_no_time(local):
    assert hangs_up_after(local(), HEAD_TIMEOUT_S, b"P")
    (line := local()).send(head(1000))
    assert hangs_up_after(line, BODY_TIMEOUT_S, b" ")


def test_an_idle_connection_is_closed_but_not_one_that_waits_for_its_answer(world, local):
    line = local()
    cursor = world.system.get_changes()["cursor"]
    poll = f'{{"jsonrpc": "2.0", "id": 1, "method": "get_changes", "params": ["{cursor}", 60]}}'
    line.send(head(len(poll)))
    world.wait(BODY_TIMEOUT_S - 1)
    assert line.send(poll.encode()) == ""
    world.wait(60)
    assert b'"changes"' in line.value()
    assert hangs_up_after(line, IDLE_TIMEOUT_S)


def test_one_user_cannot_take_every_connection(local):
    lines = [local(user("ann")) for _ in range(seats.MAX_PER_CALLER)]
    assert "pong" in lines[-1].ping()
    assert b"ann has the limit of 256 connections" in local(user("ann")).value()
    assert "pong" in local(user("bob")).ping()
    lines[0].close()
    assert "pong" in local(user("ann")).ping()


def test_an_admin_gets_in_when_the_daemon_is_full(local, monkeypatch):
    monkeypatch.setattr(seats, "MAX_IN_ALL", 3)
    assert all("pong" in local(user(name)).ping() for name in "abc")
    assert b"the daemon has the limit" in local(user("d")).value()
    assert "pong" in local().ping()


def test_a_connection_counts_against_its_address_until_it_shows_a_token(remote, token):
    secret = token()
    assert all("pong" in remote().ping(secret) for _ in range(seats.MAX_PER_CALLER))
    assert "nobody has the limit" in (extra := remote("192.0.2.2")).ping(secret)
    assert extra.disconnecting
    assert not any(remote().disconnected for _ in range(seats.MAX_PER_CALLER))
    assert remote().disconnected
    assert "pong" in remote("192.0.2.2").ping(token("daemon"))


def test_a_token_is_a_bearers_or_a_password_and_is_checked_on_every_call(world, remote, token):
    line, secret = remote(), token()
    basic = f"Basic {b64encode(f'root:{secret}'.encode()).decode()}"
    assert "pong" in line.ping(secret)
    assert "pong" in line.send(head(len(PING), basic) + PING)
    world.called_by("nobody", LOCATOR).revoke_tokens([{}])
    assert line.ping(secret).startswith("HTTP/1.1 401")
    assert line.disconnecting


@pytest.mark.parametrize("authorization", ["", "Basic !", "Basic cm9vdDo=", "Bearer", "é é"])
def test_a_stranger_is_refused_before_the_body_comes(remote, authorization):
    assert remote().send(head(2**20, authorization)).startswith("HTTP/1.1 401")


def test_guesses_are_slowed_but_whoever_was_let_in_before_still_is(world, remote, token):
    known, fresh = token(), token()
    assert "pong" in remote().ping(known)
    answers = [remote().ping(f"guess{number}")[9:12] for number in range(MAX_FAILURES + 2)]
    assert answers == ["401"] * MAX_FAILURES + ["429"] * 2
    assert "too many failed logins" in remote().ping(fresh)
    assert all("pong" in remote().ping(good) for good in (known, "ours"))
    assert "pong" in remote("192.0.2.2").ping(token())
    world.wait(WINDOW_S)
    assert "pong" in remote().ping(fresh)


def test_one_stale_token_in_a_loop_locks_out_nobody_else_on_its_host(remote, token):
    answers = [remote().ping("stale")[9:12] for _ in range(MAX_FAILURES + 1)]
    assert answers == ["401"] * MAX_FAILURES + ["429"]
    assert "pong" in remote().ping(token())


def test_without_service_location_users_wait_and_daemons_go_on(world, remote, token):
    secret = token()
    world.kill(LOCATOR)
    for _ in range(MAX_FAILURES + 1):
        assert '"code":20,"message":"cannot check your token' in remote().ping(secret)
    assert "pong" in remote().ping("ours")
    world.start(LOCATOR)
    assert "pong" in remote().ping(secret)


def test_a_connection_that_is_refused_at_its_users_limit_still_counts(remote, token, monkeypatch):
    monkeypatch.setattr(seats, "MAX_PER_CALLER", 2)
    secret, lines = token(), [remote(), remote()]
    assert all("pong" in line.ping(secret) for line in lines * 2)
    for _ in range(2):
        assert "nobody has the limit" in remote().send(head(1000, f"Bearer {secret}"))
    assert remote().disconnected


def test_failed_logins_that_come_at_once_are_limited_too(world, remote, token, monkeypatch):
    fresh, gate, check = token(), Deferred(), Logins._verdict

    async def slowly(*arguments):
        gate.addCallback(lambda _: turn.callback(None))
        await (turn := Deferred())
        return await check(*arguments)

    monkeypatch.setattr(Logins, "_verdict", slowly)
    lines = [remote() for _ in range(MAX_FAILURES + 3)]
    for number, line in enumerate(lines[:-1]):
        line.ping(f"guess{number}")
    lines[-1].ping(fresh)
    gate.callback(None)
    world.wait(0)
    assert [line.value()[9:12] for line in lines] == [b"401"] * MAX_FAILURES + [b"429"] * 3
