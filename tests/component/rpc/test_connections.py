"""Slow, idle, many and unproven callers, on a fake clock."""

from base64 import b64encode

import pytest
from support.lines import PING, Line, head
from support.world import ADMIN, user
from twisted.internet.defer import Deferred

from cobaltlike.component.auth.identity import Accounts, Caller
from cobaltlike.component.auth.tokens import MAX_FAILURES, WINDOW_S, TokenChecker
from cobaltlike.component.rpc import connection_limits
from cobaltlike.component.rpc.http_server import (
    BODY_TIMEOUT_S,
    HEAD_TIMEOUT_S,
    IDLE_TIMEOUT_S,
    MAX_HEAD,
    RpcServer,
)
from cobaltlike.host.tokens import digest_of

LOCATOR = "service-location"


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
    logins = TokenChecker(world.clock, Accounts(), daemons, world.called_by(ADMIN, LOCATOR))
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


@pytest.mark.limit(
    "From connecting to the end of the headers", "component.rpc.http_server.HEAD_TIMEOUT_S"
)
@pytest.mark.limit("From there to the end of the body", "component.rpc.http_server.BODY_TIMEOUT_S")
def test_a_trickle_buys_no_time(local):
    assert hangs_up_after(local(), HEAD_TIMEOUT_S, b"P")
    (line := local()).send(head(1000))
    assert hangs_up_after(line, BODY_TIMEOUT_S, b" ")


@pytest.mark.limit(
    "To take a reply and send the next headers", "component.rpc.http_server.IDLE_TIMEOUT_S"
)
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


@pytest.mark.limit("A request's headers", "component.rpc.http_server.MAX_HEAD")
def test_headers_are_allowed_up_to_16_kib(local):
    def with_padding(size):
        lines = head(len(PING)).partition(b"\r\n")[2]
        padding = b"X: " + b"x" * (size - len(lines) - len(b"X: ")) + b"\r\n"
        return b"POST /RPC2 HTTP/1.1\r\n" + padding + lines + PING

    assert "pong" in local().send(with_padding(MAX_HEAD))
    assert "the limit is 16 KiB" in local().send(with_padding(MAX_HEAD + 1))
    assert "the limit is 16 KiB" in local().send(b"POST /" + b"x" * MAX_HEAD)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01 hello", "400"),
        (b"POST /RPC2 HTTP/1.1\r\nContent-Length: -1\r\n\r\n", "400"),
        (b"POST /RPC2 HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", "400"),
        (b"GET /RPC2 HTTP/1.1\r\n\r\n", "405"),
        (b"POST /other HTTP/1.1\r\n\r\n", "404"),
    ],
)
def test_what_is_no_call_gets_a_status_and_is_hung_up_on(local, request_, status):
    assert (line := local()).send(request_)[9:12] == status
    assert line.disconnecting


def test_a_client_that_asks_before_it_sends_its_body_is_told_to_go_on(local):
    asking = head(len(PING)).replace(b"\r\n", b"\r\nExpect: 100-continue\r\n", 1)
    assert (line := local()).send(asking) == "HTTP/1.1 100 Continue\r\n\r\n"
    assert "pong" in line.send(PING)


def test_an_offer_of_http_2_is_refused_in_words(local):
    offer = b"\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n"
    assert "no upgrade" in local().send(head(len(PING)).replace(b"\r\n", offer, 1) + PING)


@pytest.mark.limit("Requests under way on one connection")
def test_calls_do_not_pile_up_behind_an_answer_that_is_due_or_unread(local):
    write = b'{"jsonrpc": "2.0", "id": 1, "method": "add_resources", "params": [[]]}'
    replies = (line := local()).send(head(len(write)) + write + head(len(PING)) + PING)
    assert (replies.count("200 OK"), "pong" in replies, line.disconnecting) == (1, False, True)
    (line := local()).producer.pauseProducing()
    line.ping()
    line.producer.resumeProducing()
    assert b"take each reply before the next call" in line.value()


@pytest.mark.limit(
    "Connections of one user or address", "component.rpc.connection_limits.MAX_PER_CALLER"
)
def test_one_user_cannot_take_every_connection(local):
    lines = [local(user("ann")) for _ in range(connection_limits.MAX_PER_CALLER)]
    assert "pong" in lines[-1].ping()
    assert b"ann has the limit of 256 connections" in local(user("ann")).value()
    assert "pong" in local(user("bob")).ping()
    lines[0].close()
    assert "pong" in local(user("ann")).ping()


def test_an_admin_gets_in_when_the_daemon_is_full(local, monkeypatch):
    monkeypatch.setattr(connection_limits, "MAX_IN_ALL", 3)
    assert all("pong" in local(user(name)).ping() for name in "abc")
    assert b"the daemon has the limit" in local(user("d")).value()
    assert "pong" in local().ping()


def test_a_connection_counts_against_its_address_until_it_shows_a_token(remote, token):
    secret = token()
    assert all("pong" in remote().ping(secret) for _ in range(connection_limits.MAX_PER_CALLER))
    assert "nobody has the limit" in (extra := remote("192.0.2.2")).ping(secret)
    assert extra.disconnecting
    assert not any(remote().disconnected for _ in range(connection_limits.MAX_PER_CALLER))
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


@pytest.mark.limit(
    "Failed logins from one address in a minute", "component.auth.tokens.MAX_FAILURES"
)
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
    monkeypatch.setattr(connection_limits, "MAX_PER_CALLER", 2)
    secret, lines = token(), [remote(), remote()]
    assert all("pong" in line.ping(secret) for line in lines * 2)
    for _ in range(2):
        assert "nobody has the limit" in remote().send(head(1000, f"Bearer {secret}"))
    assert remote().disconnected


def test_failed_logins_that_come_at_once_are_limited_too(world, remote, token, monkeypatch):
    fresh, gate, check = token(), Deferred(), TokenChecker._verdict

    async def slowly(*arguments):
        gate.addCallback(lambda _: turn.callback(None))
        await (turn := Deferred())
        return await check(*arguments)

    monkeypatch.setattr(TokenChecker, "_verdict", slowly)
    lines = [remote() for _ in range(MAX_FAILURES + 3)]
    for number, line in enumerate(lines[:-1]):
        line.ping(f"guess{number}")
    lines[-1].ping(fresh)
    gate.callback(None)
    world.wait(0)
    assert [line.value()[9:12] for line in lines] == [b"401"] * MAX_FAILURES + [b"429"] * 3
